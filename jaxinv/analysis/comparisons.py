"""Paired t-tests and equivalence tests on common random numbers, with Holm's correction."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr

from jaxinv.analysis.equivalence import DEFAULT_MARGIN, combine_one_sided_tests, run_one_sided_tests
from jaxinv.analysis.intervals import SIGNIFICANCE_LEVEL, estimate_row_means
from jaxinv.analysis.rare_events import compute_rare_event_bound
from jaxinv.analysis.units import average_by_unit, count_seeds, select_unit
from jaxinv.objective import Objective

POWER = 0.8

# Documented values of the columns `verdict` and `note`.
NOT_SIGNIFICANT = "open"
IDENTICAL = "identical"
UNRANKED = "unranked"
OUT_OF_BOUNDS = "out of bounds"
RARE_EVENT_NOTE = "too few runs met the costly event"

PolicyPair = tuple[str, str]  # policy, baseline
RareEventCost = tuple[str, float]  # the metric that the event is charged to, and the cost of one event

_DEFAULT_OBJECTIVE = Objective()


class _PairedTest(NamedTuple):
    """The result for one pair. The fields become columns, and the defaults describe an untested pair."""

    unit: str
    units: int = 0
    baseline_cost: float = np.nan
    difference: float = np.nan
    low: float = np.nan
    high: float = np.nan
    std: float = np.nan
    p: float = np.nan
    t_test_p: float = np.nan  # before the rare-event correction
    allowance: float = np.nan  # what the rare-event correction added to `high`, or to `low` if it is negative
    equivalence_p_values: np.ndarray | float = np.nan  # for each margin


_FLOAT_COLUMNS = _PairedTest._fields[2:-1]


def compare_policies(
    best_runs: pd.DataFrame,
    summary: pd.DataFrame,
    tuning_count: int,
    pairs: list[PolicyPair] | None = None,
    rare_event_costs: Mapping[str, RareEventCost] | None = None,
    objective: Objective = _DEFAULT_OBJECTIVE,
    margins: Sequence[float] = (DEFAULT_MARGIN,),
) -> pd.DataFrame:
    """Test policy minus baseline on each problem. All rows together form the family of Holm's correction.

    Args:
        best_runs: The runs of the best points.
        summary: Gives each policy's `rank`. A pair with an unranked policy is listed, but not tested.
        tuning_count: The spec's `tunings`; see `select_unit`.
        pairs: The (policy, baseline) pairs to test. By default every pair.
        rare_event_costs: By problem; see `jaxinv.analysis.rare_events`.
        objective: Names the metric to test. A pair with a policy that violates its bounds is not tested.
        margins: The equivalence margins, as fractions of the baseline's mean. The first decides `equivalent`.

    Returns:
        A row for each problem and pair, with the difference, its interval, p-values, a verdict and equivalence.
    """
    runs_by_problem = best_runs.groupby("problem", observed=True)
    untested = _PairedTest(select_unit(tuning_count).name)
    rows = []
    for problem, candidates in summary.groupby("problem", observed=True):
        policies = list(candidates["policy"])
        infeasible = set(candidates["policy"][candidates["bounds"] == "broken"]) if objective.bounds else set()
        testable = [policy for policy in candidates.dropna(subset="rank")["policy"] if policy not in infeasible]
        requested = pairs or [(policy, baseline) for baseline, policy in combinations(policies, 2)]
        requested = [pair for pair in requested if set(pair) <= set(policies)]
        tests: dict[PolicyPair, _PairedTest] = {}
        if len(testable) > 1:
            runs = runs_by_problem.get_group(problem)
            rare_event_cost = (rare_event_costs or {}).get(problem)
            tests = dict(
                _run_paired_tests(
                    runs, testable, requested, tuning_count, rare_event_cost, objective, np.array(margins)
                )
            )
        rows += [(problem, *pair, bool(infeasible & set(pair)), *tests.get(pair, untested)) for pair in requested]
    table = pd.DataFrame(rows, columns=["problem", "policy", "baseline", "is_infeasible", *_PairedTest._fields])
    table = table.astype(dict.fromkeys(_FLOAT_COLUMNS, float))
    table["unit"] = table.pop("unit")  # moves it behind the numbers
    return _add_equivalence(_add_verdicts(table, objective), margins)


def _apply_holm_correction(p_values: pd.Series) -> pd.Series:
    """Return Holm's adjusted p-values. A NaN is not part of the family."""
    sorted_p = p_values.dropna().sort_values()
    return (sorted_p * np.arange(len(sorted_p), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)


def _add_equivalence(table: pd.DataFrame, margins: Sequence[float]) -> pd.DataFrame:
    """Add the results of the equivalence tests. The tests at each margin are a separate family."""
    p_values = np.empty((len(table), len(margins)))
    for index, row in enumerate(table.pop("equivalence_p_values")):
        p_values[index] = row
    adjusted = pd.DataFrame(p_values).apply(_apply_holm_correction).to_numpy(float)
    is_equivalent = adjusted < SIGNIFICANCE_LEVEL
    return table.assign(
        p_equivalence=p_values[:, 0],
        p_equivalence_holm=adjusted[:, 0],
        equivalent=is_equivalent[:, 0],
        equivalent_within=np.fmin.reduce(np.where(is_equivalent, margins, np.nan), axis=1),
    )


def _add_verdicts(table: pd.DataFrame, objective: Objective) -> pd.DataFrame:
    """Add the Holm-corrected p-values and the columns that depend on them, and drop the internal columns."""
    table["p_holm"] = _apply_holm_correction(table["p"])
    baseline_scale = table.pop("baseline_cost").abs().replace(0, np.nan)
    table = table.assign(**{f"relative_{name}": table[name] / baseline_scale for name in ("difference", "low", "high")})
    table["relative_allowance"] = table.pop("allowance") / baseline_scale
    is_significant = table["p_holm"] < SIGNIFICANCE_LEVEL
    better, worse = objective.verdict_labels
    conditions = {
        OUT_OF_BOUNDS: table.pop("is_infeasible").astype(bool),
        UNRANKED: table["units"] == 0,
        better: is_significant & (objective.sign * table["difference"] < 0),
        worse: is_significant,
        IDENTICAL: (table["std"] == 0) & (table["difference"] == 0),
    }
    table["verdict"] = np.select(list(conditions.values()), list(conditions), NOT_SIGNIFICANT)
    is_inconclusive = table["verdict"] == NOT_SIGNIFICANT
    is_due_to_rare_events = (
        is_inconclusive & (table["p"] > table["t_test_p"]) & (table["t_test_p"] < SIGNIFICANCE_LEVEL)
    )
    sample_sizes = _compute_sample_size(table, table["p"].count())
    table["units_needed"] = sample_sizes.where(is_inconclusive & ~is_due_to_rare_events)
    return table.drop(columns=["std", "t_test_p"]).assign(note=np.where(is_due_to_rare_events, RARE_EVENT_NOTE, ""))


def _run_paired_tests(
    runs: pd.DataFrame,
    policies: list[str],
    pairs: list[PolicyPair],
    tuning_count: int,
    rare_event_cost: RareEventCost | None,
    objective: Objective,
    margins: np.ndarray,
) -> Iterator[tuple[PolicyPair, _PairedTest]]:
    """Test the `pairs` of `policies` on one problem, vectorised over pairs with the same baseline and unit."""
    runs_by_policy = {
        policy: rows.iloc[np.argsort(rows["replication"].to_numpy(), kind="stable")]
        for policy, rows in runs.groupby("policy", observed=True)
        if policy in policies
    }
    event_metric, event_cost = rare_event_cost or (objective.metric, 0)
    event_costs = {policy: objective.sign * rows[event_metric].to_numpy() for policy, rows in runs_by_policy.items()}
    values = {policy: rows[objective.metric].to_numpy() for policy, rows in runs_by_policy.items()}
    seed_counts = {policy: count_seeds(rows) for policy, rows in runs_by_policy.items()}
    batches: dict[tuple[str, int], list[str]] = {}
    for policy, baseline in pairs:
        if policy in runs_by_policy and baseline in runs_by_policy:
            batches.setdefault((baseline, seed_counts[policy]), []).append(policy)

    for (baseline, seed_count), batch in batches.items():
        unit = select_unit(tuning_count, [seed_counts[baseline], seed_count])
        baseline_runs = runs_by_policy[baseline]
        unit_indices = unit.assign_runs(baseline_runs["tuning"].to_numpy(), baseline_runs["replication"].to_numpy())
        baseline_means = average_by_unit(values[baseline], unit_indices)
        differences = np.array([average_by_unit(values[policy], unit_indices) for policy in batch]) - baseline_means
        t_tests = zip(*_run_t_tests(differences), strict=True)
        one_sided_tests = zip(*run_one_sided_tests(objective.sign * differences, baseline_means, margins), strict=True)
        for policy, t_test, (slacks, p_values) in zip(batch, t_tests, one_sided_tests, strict=True):
            excess_costs = event_costs[policy] - event_costs[baseline]
            test = _PairedTest(
                unit.name,
                len(baseline_means),
                baseline_means.mean(),
                *t_test,
                equivalence_p_values=combine_one_sided_tests(slacks, p_values, excess_costs, event_cost),
            )
            yield (policy, baseline), _correct_for_rare_events(test, objective.sign * excess_costs, event_cost)


def _correct_for_rare_events(test: _PairedTest, event_differences: np.ndarray, event_cost: float) -> _PairedTest:
    """Raise `p` and widen the interval. `event_differences` is policy minus baseline in the event's metric, by run."""
    mean = test.difference
    bound = compute_rare_event_bound(abs(mean), -np.sign(mean) * event_differences, event_cost * bool(mean))
    low = test.low if mean < 0 else np.minimum(test.low, mean - bound.margin)
    high = np.maximum(test.high, mean + bound.margin) if mean < 0 else test.high
    allowance = (high - test.high) + (low - test.low)
    return test._replace(low=low, high=high, p=np.maximum(test.p, bound.p_value), t_test_p=test.p, allowance=allowance)


def _run_t_tests(differences: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's mean, interval bounds, standard deviation and two-sided p-value."""
    count = differences.shape[1]
    means, lows, highs = estimate_row_means(differences)
    with np.errstate(divide="ignore", invalid="ignore"):  # the verdict handles one unit and zero variance
        stds = np.sqrt(((differences - means[:, None]) ** 2).sum(1) / (count - 1))
        p_values = np.where((stds == 0) & (means == 0), 1, 2 * stdtr(count - 1, -abs(means) * count**0.5 / stds))
    return means, lows, highs, stds, p_values


def _compute_sample_size(table: pd.DataFrame, family_size: int) -> pd.Series:
    """Return the unit count at which the observed effect would pass Holm's strictest step with probability `POWER`.

    This is the normal approximation, with Guenther's correction for the t-test.
    """
    critical_value = -ndtri(SIGNIFICANCE_LEVEL / 2 / max(family_size, 1))
    effect_size = (table["difference"] / table["std"]).abs().replace(0, np.nan)
    return np.ceil(((critical_value + ndtri(POWER)) / effect_size) ** 2 + critical_value**2 / 2)
