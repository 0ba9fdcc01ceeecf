"""Dual sourcing with an `expedite_lead_time`, against a reference that keeps a pipeline for each supplier."""

from functools import cache

import jax
import numpy as np
import pytest

import jaxinv
from jaxinv.core.binding import bind_problem
from jaxinv.core.problem import configure_problem
from jaxinv.inventory import DualSourcing
from jaxinv.inventory.base import State
from jaxinv.inventory.dual_sourcing import rules
from jaxinv.inventory.dual_sourcing.adapter import DualSourcingAdapter
from jaxinv.inventory.dual_sourcing.solver import DualSourcingSolver
from jaxinv.inventory.solvers.iteration import SolverConfig
from jaxinv.inventory.stocking_point import Observation
from tests.reference import supply
from tests.support import make_spec, run_sweep

COSTS = {"expedite_cost": 3, "holding_cost": 0.7, "shortage_cost": 11}
PROBLEM = {"kind": "dual_sourcing", "lead_time": 4, "expedite_lead_time": 2} | COSTS
OBSERVATION = Observation(0.0, -1.0, (1.0, 2.0, 4.0, 8.0))  # the expedited position is 6, and the position 14


def build_problem(**changes):
    return configure_problem(jaxinv.make(PROBLEM | changes)[1])


def build_observation(state):
    """Return the observation of a reference state."""
    net_stock, regular, expedited = state
    pipeline = np.add(regular, np.pad(expedited, (0, len(regular) - len(expedited))))
    return Observation(0.0, float(net_stock), tuple(pipeline.astype(float)))


@pytest.mark.parametrize(("lead_time", "expedite_lead_time"), [(1, 0), (2, 1), (5, 1), (5, 4)])
def test_periods_match_reference_and_conserve_units(float64, lead_time, expedite_lead_time):
    rng = np.random.default_rng(lead_time)
    problem = build_problem(lead_time=lead_time, expedite_lead_time=expedite_lead_time)
    space = problem.observation_space(3)
    advance = jax.jit(DualSourcing.advance)
    state = (0, (0,) * lead_time, (0,) * expedite_lead_time)
    observation = build_observation(state)
    for orders, demand in zip(rng.uniform(0, 3, (60, 2)), rng.uniform(0, 6, 60), strict=True):
        expected_position = observation.position + orders.sum() - demand
        observation, quantities = jax.device_get(advance(problem, observation, orders, demand))
        state, cost = supply.step_two_pipelines(state, orders, demand, **COSTS)
        np.testing.assert_allclose(np.hstack(observation[1:]), np.hstack(build_observation(state)[1:]), atol=1e-9)
        assert problem.score(quantities)["cost"] == pytest.approx(cost)
        assert observation.position == pytest.approx(expected_position)
        assert (np.hstack(observation) <= space.high).all()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (rules.DualIndex(expedite_level=9, level=22), [5, 3]),
        (rules.CappedDualIndex(expedite_level=9, level=22, cap=4), [4, 3]),
        (rules.SingleIndex(expedite_level=15, level=22), [7, 1]),
        (rules.BaseSurge(expedite_level=9, quantity=2), [2, 3]),
    ],
)
def test_rules_use_the_expedited_position(rule, expected):
    assert bind_problem(rule, build_problem()).act(None, OBSERVATION, None)[0].tolist() == expected


def test_adapter_uses_the_expedited_position():
    adapter = DualSourcingAdapter.build(build_problem(demand={"kind": "poisson", "mean": 3}), uses_gradients=False)
    np.testing.assert_allclose(adapter.compute_shortfalls(OBSERVATION), [15 + 15**0.5 - 14, 9 + 3 - 6], rtol=1e-6)


@pytest.mark.parametrize(
    ("lead_time", "expedite_lead_time", "expedite_cost", "initial_stock", "periods", "warmup"),
    [
        (2, 1, 2, 0, 6, 0),
        (3, 1, 2, 3, 6, 2),
        (3, 1, 15, -1, 5, 0),  # expediting pays only if it saves two periods of backlog
        (3, 1, 30, 0, 6, 1),  # it never pays, except in the warm-up
        (3, 2, 2, 1, 5, 1),
        (4, 2, 2, 0, 5, 4),  # every decision is in the warm-up
    ],
)
def test_optimum_and_its_orders_match_brute_force(
    lead_time, expedite_lead_time, expedite_cost, initial_stock, periods, warmup
):
    costs = COSTS | {"expedite_cost": expedite_cost}
    parameters = {"lead_time": lead_time, "expedite_lead_time": expedite_lead_time, "initial_stock": initial_stock}
    problem = build_problem(**parameters, **costs, demand={"kind": "uniform", "low": 0, "high": 1})
    value, decisions, _ = DualSourcingSolver().solve(problem, SolverConfig(periods, "finite", 1e-9, warmup=warmup))
    max_orders = (3 - min(initial_stock, 0),) * 2
    expected = supply.solve_two_pipelines([0.5, 0.5], periods, warmup, max_orders, **parameters, **costs)
    assert np.multiply(value, periods - warmup).tolist() == pytest.approx([expected] * 3)
    select_order = jax.jit(type(decisions).select_order)

    @cache
    def evaluate_policy(period, state):
        if period == periods:
            return 0.0
        orders = select_order(decisions, problem, State(build_observation(state), None), periods - 1 - period).tolist()
        outcomes = [supply.step_two_pipelines(state, orders, demand, **costs) for demand in (0, 1)]
        return np.mean([cost * (period >= warmup) + evaluate_policy(period + 1, state) for state, cost in outcomes])

    assert evaluate_policy(0, (initial_stock, (0,) * lead_time, (0,) * expedite_lead_time)) == pytest.approx(expected)


@pytest.mark.slow
def test_fitted_dual_index_is_optimal_for_consecutive_lead_times():
    """Fukuda's result, which also checks the long-run optimum against a simulation."""
    policies = [{"kind": "optimal", "criterion": "average"}, {"kind": "dual_index"}]
    runs = run_sweep(PROBLEM | {"lead_time": 3, "expedite_cost": 1}, policies, periods=1100, warmup=100).runs.set_index(
        "policy"
    )
    optimal = runs.loc["optimal"]
    assert optimal["expedited_share"].mean() > 0.01
    assert optimal["cost"].mean() == pytest.approx(1000 * optimal["exact_value"].mean(), abs=4 * optimal["cost"].sem())
    assert runs.loc["dual_index", "cost"].mean() == pytest.approx(optimal["cost"].mean(), rel=0.003)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"expedite_lead_time": 4}, "expedite_lead_time: must be below lead_time; got expedite_lead_time=4"),
        ({"lead_time": 30}, r"the optimum needs a table of about 10\^\d+ states"),
        ({"periods": 2}, "periods: must exceed expedite_lead_time"),
    ],
)
def test_invalid_problems_are_rejected(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxinv.run(make_spec(PROBLEM | changes, {"kind": "optimal"}))


def test_transfer_to_another_expedite_lead_time_is_rejected():
    rule = bind_problem(rules.DualIndex(expedite_level=9, level=22), build_problem())
    with pytest.raises(ValueError, match="was made for expedite_lead_time=2; got 1"):
        jaxinv.simulate(build_problem(expedite_lead_time=1), rule, jax.random.key(0))
