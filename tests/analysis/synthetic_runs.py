"""Tables of runs from arrays, so that tests of the statistics need no sweep."""

import numpy as np
import pandas as pd

from jaxinv.analysis.comparisons import compare_policies


def make_runs(policy_costs, baseline_costs, tuning_count=1):
    """Return the runs of "policy" and "baseline", from their costs as [problem, replication]."""
    costs = np.array(np.broadcast_arrays(*np.atleast_2d(policy_costs, baseline_costs)), float)
    policies, problems, replications = np.indices(costs.shape).reshape(3, -1)
    columns = {
        "problem": problems,
        "policy": pd.Categorical.from_codes(policies, ["policy", "baseline"]),
        "tuning": replications * tuning_count // costs.shape[2],
        "replication": replications,
        "cost": costs.ravel(),
    }
    return pd.DataFrame(columns)


def compare_runs(runs, **options):
    """Compare "policy" with "baseline" on each problem of `runs`."""
    summary = runs[["problem", "policy"]].drop_duplicates().assign(rank=1)
    return compare_policies(runs, summary, runs["tuning"].nunique(), [("policy", "baseline")], **options)
