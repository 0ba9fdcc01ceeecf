"""`optimal` is the reference for gaps only if it minimizes the evaluated objective."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinv
from jaxinv.bayes.finite_mdp import Chain
from jaxinv.core import parameter
from jaxinv.inventory import Inventory
from jaxinv.inventory.counts import Poisson
from jaxinv.inventory.demand.ar_garch import ArGarch
from jaxinv.inventory.dual_sourcing.problem import DualSourcing
from jaxinv.inventory.network.node import Node
from jaxinv.inventory.network.problem import Network
from jaxinv.inventory.perishable.problem import Perishable
from jaxinv.report import text, verdict
from jaxinv.report.caveats import build_caveats
from tests.reference import benchmark_instances
from tests.support import BASE_STOCK, POISSON, REPOSITORY_ROOT, run_sweep

OPTIMAL = {"kind": "optimal"}
PROBLEMS = {
    Inventory: {"demand": Poisson()},
    Perishable: {},
    DualSourcing: {},
    Network: {"node": (Node(name="store", demand=Poisson()),)},
    Chain: {},
}


@pytest.mark.parametrize("parent", PROBLEMS)
def test_optimal_rejects_subclass_that_changes_transitions_or_cost(parent):
    class Capacitated(parent):
        largest_order: float = parameter(6.0, "The supplier's capacity.")

        def step(self, state, action, draw):
            return super().step(state, jnp.minimum(action, self.largest_order), draw)

    class Taxed(parent):
        def score(self, period_quantities):
            metrics = super().score(period_quantities)
            return metrics | {"cost": metrics["cost"] ** 2}

    for subclass, method in (Capacitated, "step"), (Taxed, "score"):
        with pytest.raises(jaxinv.InputError, match=f"{subclass.__name__} overrides `{method}`"):
            jaxinv.train(subclass(**PROBLEMS[parent]), "optimal")


@pytest.mark.parametrize("parent", PROBLEMS)
def test_optimal_accepts_subclass_that_only_adds_a_metric(parent):
    class Reporting(parent):
        def score(self, period_quantities):
            metrics = super().score(period_quantities)
            return metrics | {"doubled_cost": 2 * metrics["cost"]}

    actual, expected = (jaxinv.train(cls(**PROBLEMS[parent]), "optimal").prepared for cls in (Reporting, parent))
    assert actual is expected is None or actual.value == expected.value


class DoubledDraws(Poisson):
    def draw(self, key, periods):
        return 2 * super().draw(key, periods)


class Trending(ArGarch):
    def step(self, latent, previous, draw):
        return super().step(latent, previous + 1, draw)


class Shifted(Poisson):
    def masses(self):
        min_demand, pmf = super().masses()
        return min_demand + 3, pmf


class ShiftedWithMoments(Shifted):
    def moments(self):
        return self.mean + 3, self.mean**0.5


@pytest.mark.parametrize(
    ("demand", "message"),
    [(DoubledDraws(), "overrides `draw`"), (Trending(), "overrides `step`"), (Shifted(), "the mean 8, .* `moments` 5")],
)
def test_optimal_rejects_demand_inconsistent_with_pmf(demand, message):
    with pytest.raises(jaxinv.InputError, match=message):
        jaxinv.train(Inventory(demand=demand), "optimal")


def test_optimal_uses_pmf_of_demand_subclass():
    problems = (Inventory(lead_time=0, demand=demand) for demand in (ShiftedWithMoments(), Poisson()))
    shifted, baseline = (jaxinv.decide(problem, jaxinv.train(problem, "optimal")) for problem in problems)
    assert shifted == baseline + 3


def test_balanced_reports_no_bound_on_subclass_that_changes_cost():
    class Subsidised(Network):
        def score(self, period_quantities):
            return super().score(period_quantities) | {"cost": period_quantities["short"].sum()}

    relaxation = benchmark_instances.solve_relaxation(Subsidised(**PROBLEMS[Network]))
    assert np.isnan([relaxation.long_run_bound, relaxation.run_bound]).all()


@pytest.mark.parametrize(
    "objective",
    [{"minimise": "wasted"}, {"minimise": "cost", "at_least": {"fill_rate": 0.99}}],
    ids=["metric", "bound"],
)
def test_optimal_is_not_reference_under_other_objective(objective):
    grid = {"kind": "base_stock", "level": [5, 12, 24]}
    results = run_sweep({"kind": "perishable", "lead_time": 0}, [OPTIMAL, grid], objective=objective)
    assert results.summary["gap"].isna().all()
    assert set(results.gaps["reference"]) <= {"base_stock"}
    assert not (results.grid_gaps["gap"] < 0).any()
    assert not any("optimum" in sentence for sentence in verdict.build_findings(results))


def test_long_run_optimum_is_reference_only_for_long_runs():
    problems = [POISSON | {"name": "short", "periods": 20}, POISSON | {"name": "long", "periods": 600}]
    results = run_sweep(problems, [OPTIMAL | {"criterion": "average"}, BASE_STOCK])
    assert results.summary.groupby("problem", observed=True)["gap"].count().to_dict() == {"short": 0, "long": 2}
    assert text.format_summary(results)["Exact"].str.endswith("(long run)").sum() == 2
    assert any("does not fit the scored periods of short." in sentence for sentence in build_caveats(results))


def test_bayesian_optimum_is_reference_only_for_matching_horizon():
    episodes = {"full": (200, 0), "short": (5, 0), "warmed up": (200, 20)}
    problems = [
        {"name": name, "kind": "chain", "periods": periods, "warmup": warmup}
        for name, (periods, warmup) in episodes.items()
    ]
    summary = run_sweep(problems, OPTIMAL, replications=4).summary
    assert summary["gap"].notna().tolist() == [True, False, False]


def test_suboptimal_stored_optimum_is_not_reference():
    results = jaxinv.load(REPOSITORY_ROOT / "tests/fixtures/stored-long-run-optimum")
    optimal_cost, rule_cost = results.summary["cost"]
    assert rule_cost < 0.6 * optimal_cost
    assert results.optima.empty
    assert results.summary["gap"].isna().all()
