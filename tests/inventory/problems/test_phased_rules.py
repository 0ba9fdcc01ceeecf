"""The dual-sourcing and network rules with a level for each phase."""

import numpy as np
import pytest

import jaxinv
from jaxinv.core.binding import bind_problem
from jaxinv.core.problem import configure_problem
from jaxinv.inventory.network.phase_space import estimate_phase_levels
from jaxinv.inventory.network.reorder_point import EchelonReorderPoint
from tests.reference.periodic import make_periodic_poisson
from tests.support import run_sweep

SEASON = make_periodic_poisson([1, 9, 3])


def make_line(demand):
    store = {"name": "store", "supplier": "depot", "lead_time": 0, "demand": demand}
    return {"kind": "network", "node": [{"name": "depot", "lead_time": 1, "holding_cost": 0.4}, store]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "kind"),
    [({"kind": "dual_sourcing", "demand": SEASON}, "dual_index"), (make_line(SEASON), "echelon_base_stock")],
)
def test_levels_fitted_by_phase_approach_optimum(table, kind):
    policies = [{"kind": "optimal", "criterion": "average"}, {"kind": kind, "by_phase": True}]
    results = run_sweep(table, policies, periods=210, warmup=30, replications=256)
    costs = results.summary.set_index("policy")["cost"]
    assert costs[kind] == pytest.approx(costs["optimal"], rel=0.02)


def test_reorder_point_uses_levels_of_observed_phase():
    problem = jaxinv.make(make_line(SEASON))[1]
    rule = bind_problem(EchelonReorderPoint(by_phase=True), configure_problem(problem))
    levels = np.array([[20.0, 30, 40], [6, 7, 8]])
    rule = rule.apply_preparation({"levels": levels, "reorder_points": np.array([[5.0, 1, 5], [0, 4, 4]])})
    orders = [np.ravel(jaxinv.decide(problem, rule, stock=[1, 2], phase=phase)).tolist() for phase in range(3)]
    assert orders == [[17, 0], [0, 5], [37, 6]]
    with pytest.raises(jaxinv.InputError, match="was fitted for 3 phases, and this problem has 2"):
        jaxinv.decide(jaxinv.make(make_line(make_periodic_poisson([1, 2])))[1], rule)


def test_level_estimates_cover_demand_until_arrival():
    phases = [{"kind": "discrete", "values": [value], "probabilities": [1]} for value in (1, 10, 100)]
    table = make_line({"kind": "periodic", "phases": phases})
    table["node"].append(table["node"][1] | {"name": "far", "lead_time": 1})
    levels = estimate_phase_levels(configure_problem(jaxinv.make(table)[1]))
    np.testing.assert_allclose(levels, [[11 + 111, 110 + 111, 101 + 111], [1, 10, 100], [11, 110, 101]])
