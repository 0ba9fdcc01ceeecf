"""`pretrained` against the optimum on random instances. `make reproduce` runs this."""

import numpy as np
import pytest

from tests.support import run_sweep

INSTANCE_COUNT = 200


def sample_instance(generator, index):
    """Return a solvable problem: by turns backlog, backlog with a set-up cost, and twice lost sales with one."""

    def sample_log_uniform(low, high):
        return float(np.exp(generator.uniform(np.log(low), np.log(high))))

    def sample_demand(mean):
        deviation = (mean + (mean * generator.uniform(0.1, 0.7)) ** 2) ** 0.5
        overdispersed = {"kind": "negative_binomial", "mean": mean, "deviation": deviation}
        return {"kind": "poisson", "mean": mean} if generator.random() < 0.5 else overdispersed

    has_lost_sales = index % 4 >= 2
    mean = sample_log_uniform(0.5, 8 if has_lost_sales else 50)
    demand = sample_demand(mean)
    is_periodic = generator.random() < 0.15
    if is_periodic:
        demand = {"kind": "periodic", "phases": [sample_demand(mean * generator.uniform(0.5, 1.5)) for _ in range(3)]}
    holding_cost = sample_log_uniform(0.1, 10)
    setup_cost = sample_log_uniform(1, 100) * (index % 4 > 0)
    has_few_states = not is_periodic and mean < 4 and mean * setup_cost < 50
    return {
        "name": f"{'lost' if has_lost_sales else 'backlog'} {index}",
        "kind": "inventory",
        "unmet": "lost" if has_lost_sales else "backlog",
        "lead_time": int(generator.integers(1, 3 + has_few_states) if has_lost_sales else generator.integers(11)),
        "holding_cost": holding_cost,
        "shortage_cost": holding_cost * sample_log_uniform(2, 100),
        "setup_cost": holding_cost * setup_cost,
        "demand": demand,
    }


@pytest.mark.parametrize(("periods", "warmup", "replications"), [(60, 0, 1024), (1100, 100, 128)])
def test_gaps_with_backlog_or_setup_costs(periods, warmup, replications, record_property):
    generator = np.random.default_rng(2027)
    problems = [sample_instance(generator, index) for index in range(INSTANCE_COUNT)]
    policies = [{"kind": "pretrained"}, {"kind": "optimal", "criterion": "average" if warmup else "finite"}]
    summary = run_sweep(problems, policies, periods=periods, warmup=warmup, replications=replications).summary
    costs = summary.pivot(index="problem", columns="policy", values="cost")
    gaps = costs["pretrained"] / costs["optimal"] - 1
    for name in "backlog", "lost":
        record_property(name, gaps.filter(like=name).agg(["mean", "max"]).tolist())
    assert gaps.count() == INSTANCE_COUNT
    assert gaps.mean() < 0.005
    assert gaps.max() < 0.03, [table for table in problems if gaps[table["name"]] >= 0.03]
