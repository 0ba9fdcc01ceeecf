"""Fitted levels against exact optima and exhaustive grids: scored periods, rare shortages and objectives."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxinv
from jaxinv.learning import level_fitting
from jaxinv.learning.pattern_search import Scores, search_levels
from jaxinv.learning.search_space import SearchBounds, build_box_space
from tests.properties.scoring import Scorer
from tests.support import run_sweep

LONG_RUN = {"periods": 1100, "warmup": 100}


def fit_rule(table, kind):
    return jaxinv.train(jaxinv.make(table)[1], kind)


def compute_newsvendor_cost(level, mean, shortage_cost, holding_cost=1):
    demands = np.arange(int(10 * mean) + 100)
    costs = holding_cost * np.maximum(level - demands, 0) + shortage_cost * np.maximum(demands - level, 0)
    return stats.poisson.pmf(demands, mean) @ costs


def make_store(name, mean, **keys):
    return {"name": name, "demand": {"kind": "poisson", "mean": mean}} | keys


@pytest.mark.parametrize(("shortage_cost", "expected_level"), [(1e4, 15), (1e5, 17), (1e6, 19), (1e7, 20)])
def test_perishable_with_rare_shortages_gets_newsvendor_level(shortage_cost, expected_level):
    table = {"kind": "perishable", "life": 1, "lead_time": 0, "waste_cost": 1, "shortage_cost": shortage_cost}
    assert stats.poisson.ppf(shortage_cost / (shortage_cost + 1), 5) == expected_level
    assert fit_rule(table | LONG_RUN, "base_stock").level == expected_level


@pytest.mark.slow
@pytest.mark.parametrize("episode", [LONG_RUN, {"periods": 20, "warmup": 0}])
def test_independent_stores_with_rare_shortages_get_newsvendor_levels(episode):
    """Without a warm-up, unavoidable shortages before the first delivery cost 10^7 times all that a level changes."""
    stores = [(0.1, 1e6, 0), (5, 1e7, 2), (40, 1e4, 1), (5, 9, 1)]
    nodes = [
        make_store(f"store{index}", mean, shortage_cost=shortage_cost, lead_time=lead_time)
        for index, (mean, shortage_cost, lead_time) in enumerate(stores)
    ]
    levels = fit_rule({"kind": "network", "node": nodes} | episode, "echelon_base_stock").levels
    for level, (mean, shortage_cost, lead_time) in zip(levels, stores, strict=True):
        costs = [compute_newsvendor_cost(option, mean * (lead_time + 1), shortage_cost) for option in range(200)]
        assert costs[int(level)] < 1.01 * min(costs)


@pytest.mark.slow
def test_dual_index_with_rare_shortages_and_prohibitive_expediting_gets_newsvendor_level():
    table = {"kind": "dual_sourcing", "lead_time": 2, "shortage_cost": 1e6, "expedite_cost": 1e8}
    rule = fit_rule(table | LONG_RUN, "dual_index")
    costs = [compute_newsvendor_cost(level, 15, 1e6) for level in range(100)]
    assert costs[int(rule.level)] < 1.01 * min(costs)


@pytest.mark.slow
def test_autocorrelated_demand_with_rare_shortages_gets_normal_quantile():
    """Two periods of an AR(1) process with shocks of variance v have the variance 2 v / (1 - a)."""
    shocks = {"variance_offset": 4, "initial_variance": 4, "initial_shock": 0, "shock_weight": 0, "variance_weight": 0}
    demand = {"kind": "ar_garch", "intercept": 10, "correlation": 0.9, "initial_demand": 100} | shocks
    table = {"kind": "inventory", "orders": "continuous", "shortage_cost": 1e7, "demand": demand}
    level = fit_rule(table | LONG_RUN, "base_stock").level
    assert (level - 200) / 80**0.5 == pytest.approx(stats.norm.isf(1e-7), abs=0.08)


@pytest.mark.slow
def test_branched_estimate_equals_exact_cost_of_correlated_stores():
    """Correlation does not change either store's own distribution."""
    nodes = [make_store("a", 3, shortage_cost=1e7), make_store("b", 20, shortage_cost=1e6, lead_time=0)]
    problem = jaxinv.make({"kind": "network", "node": nodes, "correlation": 0.6, "periods": 30, "warmup": 10})[1]
    rule = jaxinv.train(problem, {"kind": "echelon_base_stock", "levels": [19, 40]})
    costs = Scorer(problem).score_policy(rule, 2**15) / 20
    expected = compute_newsvendor_cost(19, 6, 1e7) + compute_newsvendor_cost(40, 20, 1e6)
    standard_error = costs.std() / len(costs) ** 0.5
    assert standard_error < 0.02 * expected
    assert costs.mean() == pytest.approx(expected, abs=3 * standard_error)


@pytest.mark.slow
def test_network_fit_uses_periods_after_long_warmup():
    demand = {"kind": "ar_garch", "correlation": 0.99, "variance_offset": 1, "initial_variance": 10, "initial_shock": 0}
    nodes = [{"name": "a", "lead_time": 2, "holding_cost": 0.5}, {"name": "b", "supplier": "a", "demand": demand}]
    policies = [{"name": "fitted"}, {"name": "given", "levels": [920, 450]}]
    policies = [policy | {"kind": "echelon_base_stock"} for policy in policies]
    results = run_sweep({"kind": "network", "node": nodes}, policies, periods=2000, warmup=1000, replications=2048)
    fitted_cost, given_cost = results.summary["cost_per_period"]
    assert fitted_cost < 1.005 * given_cost < 130


@pytest.mark.slow
def test_heterogeneous_stores_get_newsvendor_levels():
    """The warehouse holds stock for free, so each store is a newsvendor."""
    means = np.geomspace(0.05, 50, 60)
    stores = [make_store(f"store{index}", mean, supplier="warehouse") for index, mean in enumerate(means.tolist())]
    table = {"kind": "network", "node": [{"name": "warehouse", "holding_cost": 0}, *stores]}
    levels = fit_rule(table | LONG_RUN, "local_base_stock").levels[1:]
    best_levels = stats.poisson.ppf(0.9, 2 * means)
    cost, best_cost = (sum(map(compute_newsvendor_cost, row, 2 * means, [9] * 60)) for row in (levels, best_levels))
    assert cost < 1.003 * best_cost


def test_fit_beyond_work_limit_is_rejected_before_running():
    nodes = [{"name": "d", "lead_time": 400}, *(make_store(f"s{index}", 5, supplier="d") for index in range(999))]
    with pytest.raises(jaxinv.InputError, match=r"levels: must be given.*1,000 nodes"):
        run_sweep({"kind": "network", "node": nodes}, {"kind": "echelon_base_stock"}, periods=4000, warmup=1000)


@pytest.mark.parametrize(
    "objective",
    [
        {"minimise": "wasted", "at_least": {"fill_rate": 0.9}},
        pytest.param({"minimise": "wasted"}, marks=pytest.mark.slow),
        pytest.param({"at_least": {"fill_rate": 0.99}}, marks=pytest.mark.slow),
        pytest.param({"maximise": "fill_rate", "at_most": {"waste_rate": 0.05}}, marks=pytest.mark.slow),
    ],
)
def test_fitted_level_matches_best_grid_point_for_objective(objective):
    policies = [{"name": "fitted", "kind": "base_stock"}, {"name": "grid", "kind": "base_stock", "level": [*range(30)]}]
    summary = run_sweep({"kind": "perishable"}, policies, objective=objective, replications=4096, warmup=5).summary
    fitted_value, grid_value = summary["objective" if "objective" in summary else "cost"]
    assert fitted_value == grid_value


@pytest.mark.slow
def test_network_levels_follow_fill_rate_bound():
    """The minimum stock for a fill rate of 95%, by an exhaustive search over exact single-period expectations."""
    means = np.array([2, 30])
    nodes = [make_store(f"store{index}", mean, lead_time=0) for index, mean in enumerate(means.tolist())]
    objective = {"minimise": "stock_held", "at_least": {"fill_rate": 0.95}}
    runs = run_sweep({"kind": "network", "node": nodes}, {"kind": "local_base_stock"}, objective=objective).runs
    stock_held, shortage = (
        np.add.outer(*([compute_newsvendor_cost(level, mean, *rates) for level in range(60)] for mean in means))
        for rates in ((0, 1), (1, 0))
    )
    fitted = int(runs["fitted_levels_0"][0]), int(runs["fitted_levels_1"][0])
    is_feasible = shortage <= 0.05 * means.sum()
    assert is_feasible[fitted]
    assert stock_held[fitted] < 1.01 * stock_held[is_feasible].min()


def test_search_follows_boundary_that_no_move_is_parallel_to():
    """The minimum x^2 + y^2 with x + 2.7 y >= 5,000 is 5,000^2 / (1 + 2.7^2)."""

    def estimate_scores(levels):
        value = (levels**2).sum(1)
        return Scores(value, np.maximum(1 - levels @ [1, 2.7] / 5000, 0), value, np.zeros((len(levels), 1)))

    bounds = SearchBounds(*np.array([[4000, 4000], [3000, 3000], [6000, 6000], [0, 0]]), np.full(2, np.nan))
    x, y = search_levels(estimate_scores, build_box_space(bounds, 1))
    assert x + 2.7 * y >= 5000
    assert x**2 + y**2 < 1.002 * 5000**2 / (1 + 2.7**2)


@pytest.mark.slow
def test_changing_objective_of_stored_sweep_refits_levels(tmp_path):
    spec = {"problem": {"kind": "perishable"}, "policy": {"kind": "base_stock"}, "paths": 0}
    objectives = {}, {"at_least": {"fill_rate": 0.98}}, {}
    for objective in objectives:
        stored = jaxinv.run(spec | {"objective": objective}, out=tmp_path / "sweep").runs
        recomputed = jaxinv.run(spec | {"objective": objective}).runs
        assert stored["cost"].tolist() == recomputed["cost"].tolist()


DEPOT = {"name": "depot", "lead_time": 2, "holding_cost": 0.5}
SMALL = make_store("small", 2, supplier="depot")
LARGE = make_store("large", 20, supplier="depot", lead_time=2)
TRENDING = {"name": "trending", "supplier": "depot", "demand": {"kind": "ar_garch"}}


def make_network(*nodes):
    return jaxinv.make({"kind": "network", "node": list(nodes)})[1]


def test_saved_rule_is_matched_to_nodes_by_name(tmp_path):
    rule = jaxinv.train(make_network(DEPOT, SMALL, LARGE), {"kind": "echelon_base_stock", "levels": [125, 7, 70]})
    rule.save(tmp_path / "rule.npz")
    policies = [
        {"kind": "saved", "file": str(tmp_path / "rule.npz")},
        {"kind": "echelon_base_stock", "levels": [70, 125, 7]},
    ]
    saved_cost, expected_cost = run_sweep({"kind": "network", "node": [LARGE, DEPOT, SMALL]}, policies).summary["cost"]
    assert saved_cost == pytest.approx(expected_cost, rel=1e-6)
    with pytest.raises(jaxinv.InputError, match=r"by name.*lacks \['small'\] and adds \['tiny'\]"):
        jaxinv.simulate(make_network(DEPOT, SMALL | {"name": "tiny"}, LARGE), rule, jax.random.key(0))


@pytest.mark.slow
def test_trained_on_reports_levels_in_order_of_scored_network():
    problems = [
        {"name": "training", "kind": "network", "node": [DEPOT, SMALL, LARGE]},
        {"name": "other", "kind": "network", "node": [LARGE, DEPOT, SMALL]},
    ]
    results = run_sweep(problems, {"kind": "echelon_base_stock", "trained_on": "training"}, replications=2048)
    training_levels, other_levels = (
        results.runs.groupby("problem", observed=True).first().filter(like="fitted").to_numpy()
    )
    assert other_levels.tolist() == training_levels[[2, 0, 1]].tolist()
    assert results.summary["cost"][1] == pytest.approx(results.summary["cost"][0], rel=0.01)
    assert np.ravel(results.policy("other", "echelon_base_stock").levels).tolist() == other_levels.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("policy", [{"kind": "rollout"}, {"kind": "neural", "steps": 5}])
def test_decisions_do_not_depend_on_order_of_nodes(policy):
    nodes = DEPOT, SMALL, TRENDING, LARGE
    order = [2, 3, 0, 1]
    stock = np.array([150.0, 1, 30, 10])
    trained = jaxinv.train(make_network(*nodes), policy)
    expected = np.asarray(jaxinv.decide(make_network(*nodes), trained, stock=stock))
    actual = jaxinv.decide(make_network(*(nodes[index] for index in order)), trained, stock=stock[order])
    assert len(set(expected.tolist())) > 2
    np.testing.assert_array_equal(actual, expected[order])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "expected_level"),
    [
        ({"minimise": "holding", "at_most": {"shortage": 500}}, 21),
        ({"minimise": "shortage", "at_most": {"holding": 17_500}}, 22),
        ({"maximise": "fill_rate", "at_most": {"holding": 17_500}}, 22),
        ({"minimise": "stock_held", "at_least": {"fill_rate": 1 - 1e-6}}, 18),
    ],
)
def test_objective_that_makes_shortages_rare_gets_exact_level(objective, expected_level):
    """Level S holds S - 5 units a period. Its expected shortage is 1.9e-6 at 18, 1.0e-7 at 20, and 2.3e-8 at 21."""
    table = {"kind": "inventory", "lead_time": 0, "shortage_cost": 1e7, "demand": "poisson"}
    runs = run_sweep(table, {"kind": "base_stock"}, objective=objective, replications=1, **LONG_RUN).runs
    assert runs["fitted_level"].item() == expected_level


@pytest.mark.parametrize(
    "keys",
    [
        {"lead_time": 3, "shortage_cost": 4},
        {"lead_time_pmf": [0, 0.3, 0.3, 0.4]},  # large caps form a plateau of local minima, 0.2% above the best
    ],
)
def test_screened_fit_equals_best_of_exhaustive_grid(keys, monkeypatch):
    calls = []
    estimate_scores = level_fitting.estimate_scores

    def estimate_and_record(*arguments):
        calls.append(arguments)
        return estimate_scores(*arguments)

    monkeypatch.setattr(level_fitting, "estimate_scores", estimate_and_record)
    table = {"kind": "inventory", "unmet": "lost", "demand": "poisson", "periods": 200} | keys
    rule = fit_rule(table, "capped_base_stock")
    sample, *arguments, _ = calls[-1]
    full_candidate_count = sum(len(call[-1]["cap"]) for call in calls if call[0].run_count == sample.run_count)
    levels, caps = np.mgrid[12:30, 3:20].reshape(2, -1).astype(float)
    vectorized_sample = sample._replace(is_sequential=False, batch_size=32)
    best = estimate_scores(vectorized_sample, *arguments, {"level": levels, "cap": caps}).value.argmin()
    assert (rule.level, rule.cap) == (levels[best], caps[best])
    assert full_candidate_count < 64  # a search without screening starts with over 100
