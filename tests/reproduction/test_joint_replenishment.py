"""The rules and `neural` on each row of the joint replenishment test bed. `make reproduce` runs these; CI does not."""

from functools import cache

import numpy as np
import pytest

from tests.reference.joint_test_bed import ROWS, list_published_rules, make_instance
from tests.support import run_sweep

RUN_COUNTS = {2: 4096, 12: 1024, 50: 256}  # by the number of items


def simulate_costs(name, policies):
    """Return the cost of each run of each policy, on common random numbers."""
    row = ROWS[name]
    tables = [policy | {"name": str(index)} for index, policy in enumerate(policies)]
    runs = run_sweep(make_instance(row), tables, replications=RUN_COUNTS[row.item_count], seeds=1).runs
    return [runs.loc[runs["policy"] == table["name"], "cost"].to_numpy(float) for table in tables]


@cache
def estimate_gap(name, kind):
    """Return the gap to the optimum or else to the authors' network. A published rule is the control variate."""
    row = ROWS[name]
    rule, rule_cost = list_published_rules(row)[0]
    reference_costs, costs = simulate_costs(name, [{"kind": "optimal"} if row.optimum else rule, {"kind": kind}])
    return costs.mean() / reference_costs.mean() * (1 if row.optimum else rule_cost / row.network_cost) - 1


@pytest.mark.parametrize("name", ROWS)
def test_published_rules_have_published_costs(name, record_property):
    rules, published_costs = zip(*list_published_rules(ROWS[name]), strict=True)
    errors = [
        (costs.mean() - published_cost) / (costs.std() / len(costs) ** 0.5)
        for costs, published_cost in zip(simulate_costs(name, rules), published_costs, strict=True)
    ]
    record_property("standard_errors", np.round(errors, 1).tolist())
    assert np.abs(errors).max() < 3.5


@pytest.mark.parametrize("name", ROWS)
def test_fitted_rules_are_as_cheap_as_published_ones(name, record_property):
    rules = [rule for rule, _ in list_published_rules(ROWS[name])]
    costs = np.mean(simulate_costs(name, [*rules, *({"kind": rule["kind"]} for rule in rules)]), 1)
    gaps = costs[3:] / costs[:3] - 1
    record_property("gaps", gaps.tolist())
    assert gaps.max() < 0.005


@pytest.mark.parametrize("kind", ["cost_threshold", "neural"])
@pytest.mark.parametrize("name", ROWS)
def test_policy_is_near_optimum_or_authors_network(name, kind, record_property):
    gap = estimate_gap(name, kind)
    record_property("gap", gap)
    assert gap < (0.005 if ROWS[name].optimum else 0.01)


@pytest.mark.parametrize("kind", ["cost_threshold", "neural"])
def test_policy_is_on_average_cheaper_than_authors_network(kind):
    assert np.mean([estimate_gap(name, kind) for name, row in ROWS.items() if not row.optimum]) < 0
