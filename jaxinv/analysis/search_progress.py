"""The progress of adaptive searches against their budgets."""

import pandas as pd

from jaxinv.analysis.result_index import ResultIndex
from jaxinv.store.search_state import SearchState, list_tune_phases

_COLUMNS = ["problem", "policy", "tuning", "phase", "points", "candidates", "runs", "budget", "best", "tolerance"]


def tabulate_search_progress(result_index: ResultIndex) -> pd.DataFrame:
    """Return a row for each phase of each search that has several phases and several points."""
    rows = []
    for store in result_index.stores:
        phases = list_tune_phases(store)
        state = SearchState(store)
        names = result_index.get_policy_names(store)
        budgets = {
            policy: sum(phase.count_runs(method) for phase in phases)
            for policy, method in state.methods.items()
            if method.point_count > 1 and (method.population or method.races or phases[0].rounds_left)
        }
        for phase in phases if budgets else ():
            for problem, policy, tuning in state.read_phase(phase):
                if policy in budgets:
                    progress = state.progress[problem, policy, tuning]
                    counts = progress.points, progress.candidates, progress.runs, budgets[policy]
                    rows.append((problem, names[policy], tuning, phase.name, *counts, progress.best_mean, progress.gap))
    categories = {"problem": list(result_index.problems), "policy": list(result_index.policies)}
    dtypes = {column: pd.CategoricalDtype(values) for column, values in categories.items()}
    table = pd.DataFrame(rows, columns=_COLUMNS).astype(dtypes | {"best": float, "tolerance": float})
    return table.sort_values(["problem", "policy", "tuning"], kind="stable", ignore_index=True)
