"""`optimal` on perishables, dual sourcing and serial networks with periodic demand."""

import jax
import numpy as np
import pytest

import jaxinv
from jaxinv.core.binding import bind_problem
from jaxinv.core.problem import configure_problem
from jaxinv.inventory.solvers.iteration import WarmupRows
from jaxinv.inventory.solvers.phase_rows import PhaseRows
from jaxinv.learning.optimal import Optimal
from tests.reference import periodic
from tests.reference.periodic import make_periodic_poisson
from tests.support import run_sweep

EPISODES = [(5, 0), (4, 2), (47, 0), (58, 17)]  # the longer ones converge, and skip cycles


def make_table(kind, demand):
    if kind == "network":
        store = {"name": "store", "supplier": "depot", "lead_time": 2, "demand": demand}
        return {"kind": kind, "node": [{"name": "depot", "lead_time": 2, "holding_cost": 0.4}, store]}
    keys = {"lead_time": 3, "expedite_lead_time": 1} if kind == "dual_sourcing" else {"life": 2, "unit_cost": 1}
    return {"kind": kind, "demand": demand} | keys


def solve_optimal(table, criterion="finite", **keys):
    problem = jaxinv.make(table | keys)[1]
    policy = bind_problem(Optimal(criterion=criterion), configure_problem(problem))
    return policy.prepare(problem.episode.periods, None)


def draw_demand(rng, value_count=3):
    """Return the pmfs of 2 to 4 phases, with different supports, and their demand table."""
    weights = rng.dirichlet(np.ones(value_count), rng.integers(2, 5))
    weights[weights < 0.2] = 0
    weights[0, -1] += 1
    pmfs = (weights / weights.sum(1, keepdims=True)).tolist()
    phases = [{"kind": "discrete", "values": list(range(value_count)), "probabilities": pmf} for pmf in pmfs]
    return pmfs, {"kind": "periodic", "phases": phases}


def assert_matches_reference(table, mdp, discount=1.0):
    for periods, warmup in EPISODES:
        actual = solve_optimal(table, periods=periods, warmup=warmup).value.exact
        assert actual == pytest.approx(mdp.solve_run(periods, warmup, discount), rel=3e-6, abs=1e-9)
    assert solve_optimal(table, "average").value.exact == pytest.approx(mdp.solve_average(), rel=3e-6, abs=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_perishable_optimum_matches_value_iteration(seed):
    rng = np.random.default_rng(seed)
    pmfs, demand = draw_demand(rng)
    parameters = {"life": 3 - seed % 3 // 2, "lead_time": seed % 3, "issue": ["fifo", "lifo"][seed % 2]}
    parameters |= {"unit_cost": rng.uniform(0, 3), "shortage_cost": 12, "waste_cost": 4, "holding_cost": 1}
    mdp = periodic.build_perishable_mdp(pmfs, 6, **parameters)
    table = {"kind": "perishable", "demand": demand, "discount": 0.8} | parameters
    assert_matches_reference(table, mdp, 0.8)
    value, _, scored_cost = solve_optimal(table, "discounted", periods=200)
    expected = mdp.solve_run(200, 0, 0.8)
    assert (value.exact, scored_cost * (1 - 0.8)) == pytest.approx((expected, expected), rel=3e-6)


@pytest.mark.parametrize("seed", range(6))
def test_dual_sourcing_optimum_matches_value_iteration(seed):
    rng = np.random.default_rng(seed)
    pmfs, demand = draw_demand(rng)
    lead_time, expedite_lead_time = [(1, 0), (2, 0), (2, 1)][seed % 3]
    parameters = {"lead_time": lead_time, "expedite_lead_time": expedite_lead_time, "holding_cost": 1}
    parameters |= {"shortage_cost": 10, "expedite_cost": [1.5, 12][seed % 2], "initial_stock": int(rng.integers(-1, 4))}
    table = {"kind": "dual_sourcing", "demand": demand} | parameters
    assert_matches_reference(table, periodic.build_dual_sourcing_mdp(pmfs, 7, **parameters))


@pytest.mark.parametrize("seed", range(4))
def test_serial_optimum_matches_value_iteration(seed):
    rng = np.random.default_rng(seed)
    pmfs, demand = draw_demand(rng)
    depot = {"name": "depot", "lead_time": seed % 2, "holding_cost": 0.3, "transit_cost": rng.choice([0, 0.2])}
    store = {"name": "store", "supplier": "depot", "lead_time": seed // 2 % 2, "holding_cost": 1, "shortage_cost": 9}
    table = {"kind": "network", "node": [depot, store | {"demand": demand}]}
    assert_matches_reference(table, periodic.build_serial_mdp(pmfs, depot, store))


@pytest.mark.parametrize("criterion", ["finite", "average"])
@pytest.mark.parametrize("kind", ["perishable", "dual_sourcing", "network"])
def test_equal_phases_give_stationary_optimum(kind, criterion):
    actual, expected = (
        solve_optimal(make_table(kind, demand), criterion, periods=100, warmup=11).value.exact
        for demand in (make_periodic_poisson([2, 2, 2]), {"kind": "poisson", "mean": 2})
    )
    assert actual == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("kind", ["perishable", "dual_sourcing", "network"])
def test_simulated_cost_matches_exact_value(kind):
    table = make_table(kind, make_periodic_poisson([1, 6, 0.2, 3, 2]))
    policies = [{"kind": "optimal", "name": criterion, "criterion": criterion} for criterion in ("finite", "average")]
    runs = run_sweep(table, policies, periods=263, warmup=63, replications=512).runs
    assert runs["policy"].nunique() == 2
    for _, policy_runs in runs.groupby("policy", observed=True):
        costs = policy_runs["cost"] / 200
        assert costs.mean() == pytest.approx(policy_runs["exact_value"].iloc[0], abs=4 * costs.sem())


def test_equivalent_period_has_observed_phase():
    rows = PhaseRows(phase_count=3, last_phase=1, scored_row_count=4)  # of a run of 14 periods
    warmup = WarmupRows(first_row=4, scored_steps=9, row_count=2)
    find_periods = jax.jit(lambda phases: rows.find_equivalent_period(np.arange(14), phases, warmup))
    assert find_periods(np.arange(13, -1, -1) % 3).tolist() == [0, 1, 2, 3, 1, 2, 3, 1, 2, 9, 10, 2, 3, 1]
    assert find_periods(np.full(14, 2)).tolist() == [2] * 14


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "perishable", "life": 7, "max_order": 9}, "70,000,000 states.* includes all 7 phases"),
        ({"kind": "dual_sourcing", "lead_time": 8}, r"[\d,]{10,} states.* includes all 7 phases"),
    ],
)
def test_large_problem_is_rejected_with_its_size(keys, message):
    with pytest.raises(jaxinv.InputError, match=message):
        run_sweep(keys | {"demand": make_periodic_poisson(range(1, 8))}, {"kind": "optimal"})


def test_balanced_rejects_periodic_demand():
    with pytest.raises(jaxinv.InputError, match="got periodic demand with 2 phases"):
        run_sweep(make_table("network", make_periodic_poisson([1, 2])), {"kind": "balanced"})
