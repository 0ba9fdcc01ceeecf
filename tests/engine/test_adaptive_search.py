"""CMA-ES and racing in whole sweeps."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxinv
from jaxinv.engine import runner
from jaxinv.engine.cma_search import CmaSearch
from jaxinv.engine.plan import Plan
from jaxinv.events import SearchEvent, ValidationEvent
from jaxinv.results import Results
from jaxinv.spec.sampling import Lattice
from jaxinv.spec.spec import load_spec
from tests.engine.helpers import assert_equals_fresh_sweep, list_verification_failures, record_writes
from tests.library.plugins import Climber
from tests.support import BASE_STOCK, POISSON, assert_identical, make_spec, run_sweep

NEWSVENDOR = POISSON | {"lead_time": 0, "holding_cost": 1, "shortage_cost": 9}
MEANS = [5, 20, 40]
NEWSVENDORS = NEWSVENDOR | {"demand": {"kind": "poisson", "mean": MEANS}}
SEARCH = {"kind": "base_stock", "name": "search", "level": {"low": 0, "high": 100}, "sampling": "cma_es", "samples": 44}
AGENT_SEARCH = {
    "kind": Climber,
    "name": "agent",
    "stride": {"low": 0.01, "high": 3, "scale": "log"},
    "sampling": "cma_es",
    "samples": 12,
    "cma_population": 4,
}


def compute_newsvendor_cost(level, mean):
    demand = np.arange(200)
    return stats.poisson.pmf(demand, mean) @ np.maximum(level - demand, 9 * (demand - level))


def minimise(function, lattices, generation_count):
    search = CmaSearch(lattices, 12)
    for index in range(generation_count):
        generation = search.propose_generation(12, index, index == generation_count - 1)
        assert ((generation.fractions >= 0) & (generation.fractions <= 1)).all()
        search.update_distribution(generation.coordinates, function(generation.fractions).argsort().argsort())
    return generation.fractions[0]


def test_cma_finds_an_optimum_inside_on_a_face_and_on_a_lattice():
    optimum = np.array([0.3, 1, 0.7, 0.9])
    found = minimise(lambda points: ((points - optimum) ** 2) @ [1, 1, 30, 1], [None] * 3 + [Lattice(0.1, 0.2)], 60)
    assert found[:3] == pytest.approx(optimum[:3], abs=0.01)
    assert 0.8 < found[3] <= 1


@pytest.mark.parametrize("backend", ["kernel", "xla"])
def test_each_problem_of_a_batch_converges_to_its_own_optimum(backend):
    means = np.linspace(5, 50, 16).tolist()  # enough for XLA to batch them
    problems = NEWSVENDOR | {"demand": {"kind": "poisson", "mean": means}}
    results = run_sweep(problems, SEARCH | {"samples": 80}, backend=backend, confirm_replications=64, paths=0)
    for mean, point in zip(means, results.points.query("stage == 'confirm'").to_dict("records"), strict=True):
        optimum = compute_newsvendor_cost(stats.poisson.ppf(0.9, mean), mean)
        assert compute_newsvendor_cost(np.round(point["level"]), mean) < 1.03 * optimum
        assert results.summary.set_index("problem")["cost"][point["problem"]] / 30 == pytest.approx(optimum, rel=0.12)
    assert results.points.query("stage == 'tune'").groupby("problem", observed=True).size().tolist() == [80] * 16


def test_stored_parameters_are_those_that_were_simulated():
    results = run_sweep(NEWSVENDORS, SEARCH, tunings=2, replications=8)
    last_points = results.points.query("point == 43 and tuning == 1")
    assert last_points["level"].nunique() == 3
    fixed = run_sweep(NEWSVENDORS, BASE_STOCK | {"level": last_points["level"].tolist()}, tunings=2, replications=8)
    matched = last_points.merge(fixed.points, on=["problem", "tuning", "level"])
    assert matched["cost_x"].tolist() == matched["cost_y"].tolist()
    assert len(matched) == 3


@pytest.mark.parametrize("racing", [False, True])
def test_search_follows_the_objective(racing):
    objective = {"minimise": "holding", "at_least": {"fill_rate": 0.99}}
    policy = SEARCH | {"samples": 100}
    results = run_sweep(NEWSVENDOR, policy, objective=objective, racing=racing, replications=128)
    demand = np.arange(50)
    fill_rates = [stats.poisson.pmf(demand, 5) @ np.minimum(level, demand) / 5 for level in range(20)]
    assert np.round(results.policy("shop", "search").level) == np.searchsorted(fill_rates, 0.99)


def test_lists_and_static_keys_are_searched_within_the_budget():
    policy = SEARCH | {"kind": "sarsa", "centring": [0, 1], "credit": ["period", "arrival"]}
    del policy["level"]
    results = run_sweep(POISSON, policy | {"learning_rate": {"low": 0.01, "high": 1}}, replications=4)
    assert len(results.points) == 44
    assert set(results.points["credit"]) == {"period", "arrival"}
    best = results.points.loc[results.points["cost"].idxmin()]
    found = results.policy("shop", "search")
    assert (found.credit, found.centring, found.learning_rate) == tuple(best[["credit", "centring", "learning_rate"]])


def test_race_picks_the_optimal_level_with_few_runs():
    policies = [BASE_STOCK | {"name": "grid", "level": range(60)}, BASE_STOCK]
    results = run_sweep(NEWSVENDORS, policies, racing=True, replications=512)
    final = results.search.groupby("problem", observed=True).last()
    for mean, (problem, search) in zip(MEANS, final.iterrows(), strict=True):
        costs = np.array([compute_newsvendor_cost(level, mean) for level in range(60)])
        assert costs[int(results.policy(problem, "grid").level)] / costs.min() - 1 <= search["tolerance"] < 0.02
        assert search["runs"] == len(results.runs.query("policy == 'grid' and problem == @problem"))
        assert search["runs"] < search["budget"] / 8 == 60 * 512 / 8
    assert f"races of grid are within {final['tolerance'].max():.2%} of the best" in " ".join(results.verdict)
    assert results.comparisons["units"].tolist() == [512] * 3


def test_race_under_a_tight_constraint_selects_as_the_full_grid_does():
    objective = {"minimise": "holding", "at_least": {"fill_rate": 0.9995}}
    full = run_sweep(NEWSVENDOR, BASE_STOCK | {"level": range(25)}, objective=objective, replications=512, tunings=8)
    raced = jaxinv.run(full.spec | {"racing": True})
    assert raced.best_points["point"].tolist() == full.best_points["point"].tolist()
    assert len(raced.runs) < 0.7 * len(full.runs)


def test_race_grows_into_more_rounds_and_is_plotted(tmp_path):
    sweep = make_spec(NEWSVENDOR, BASE_STOCK | {"level": range(25)}, racing=True, confirm_replications=8)
    jaxinv.run(sweep, tmp_path)
    grown = jaxinv.run(sweep | {"replications": 200}, tmp_path)
    assert grown.search["phase"].tolist() == ["tune", "tune2", "tune3"]
    assert_equals_fresh_sweep(grown, sweep | {"replications": 200})
    assert grown.figures["search-progress"].axes


def test_events_match_the_results():
    events = []
    plan = Plan(load_spec(make_spec(POISSON, [AGENT_SEARCH, BASE_STOCK], replications=8, halving=2, seeds=1)))
    store = runner.open_store(plan, None)
    runner.run_sweep(plan, store, callback=events.append)
    results = Results([store], trusted=True)
    searches = [(event.phase, event.runs, event.value) for event in events if isinstance(event, SearchEvent)]
    assert searches == list(results.search[["phase", "runs", "best"]].itertuples(index=False))
    assert [phase for phase, *_ in searches] == ["tune", "tune-gen2", "tune-gen3", "tune2"]
    validations = [event for event in events if isinstance(event, ValidationEvent)]
    curves = results.learning_curves[["point", "periods", "cost"]].itertuples(index=False)
    assert sorted((event.point, event.periods, event.cost) for event in validations) == sorted(map(tuple, curves))
    strides = results.points.query("policy == 'agent'").set_index("point")["stride"]
    assert all(event.parameters == {"stride": strides[event.point]} for event in validations)


def draw_adaptive_spec(rng):
    policies = [SEARCH | {"samples": int(rng.integers(9, 30))}, BASE_STOCK | {"name": "grid", "level": range(5, 45, 3)}]
    if rng.random() < 0.3:
        policies[0]["trained_on"] = "shop (mean=20)"
    settings = {"racing": bool(rng.integers(2)), "halving": int(rng.integers(1, 3)), "tunings": int(rng.integers(1, 3))}
    return make_spec(
        NEWSVENDORS,
        policies,
        seed=int(rng.integers(99)),
        replications=32,
        confirm_replications=8,
        chunk_runs=256,
        **settings,
    )


def run_with_kills_and_shards(sweep, directory, rng):
    """Run random shards of random phases, each from a new plan and killed at a random chunk, until the sweep ends."""
    kill_count = 0
    while True:
        plan = Plan(load_spec(sweep))
        store = runner.open_store(plan, directory)
        if store.is_complete:
            return kill_count
        phase = next(name for name in store.phases if not store.is_phase_finished(name))
        shard_count = int(rng.integers(1, 4))
        shard = runner.Shard(int(rng.integers(shard_count)), shard_count)
        kill_count += 1
        with record_writes(kill_after=rng.integers(4)):
            runner.run_sweep(plan, store, int(rng.integers(1, 3)), shard=shard, only_phase=rng.choice([phase, None]))
            kill_count -= 1


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_killed_and_sharded_search_equals_the_uninterrupted_one(seed, tmp_path):
    rng = np.random.default_rng(seed)
    sweep = draw_adaptive_spec(rng)
    if seed == 1:
        sweep = make_spec(POISSON, AGENT_SEARCH, replications=8, confirm_replications=8, halving=2, seeds=2)
    assert run_with_kills_and_shards(sweep, tmp_path, rng)
    resumed = jaxinv.load(tmp_path)
    expected = jaxinv.run(sweep)
    assert_identical(resumed, expected)
    for table in ("search", "learning_curves"):
        pd.testing.assert_frame_equal(getattr(resumed, table), getattr(expected, table), check_exact=True)
    assert not list_verification_failures(tmp_path, 6, allow_code=True)


@contextlib.contextmanager
def perturb_proposals(monkeypatch):
    """Imitate a machine whose linear algebra gives other samples."""
    propose = CmaSearch.propose_generation
    with monkeypatch.context() as patch:
        patch.setattr(
            CmaSearch, "propose_generation", lambda search, count, seed, mean: propose(search, count, seed ^ 1, mean)
        )
        yield


def test_stored_proposals_are_used_on_another_machine(tmp_path, monkeypatch):
    sweep = make_spec(NEWSVENDORS, SEARCH, replications=8, confirm_replications=8)
    original = jaxinv.run(sweep, tmp_path)
    level = original.policy("shop (mean=20)", "search").level
    larger = make_spec(NEWSVENDORS, [SEARCH, BASE_STOCK], replications=8, confirm_replications=16)
    with perturb_proposals(monkeypatch):
        assert not list_verification_failures(tmp_path)
        with record_writes() as run_counts:
            grown = jaxinv.run(larger, tmp_path)
        assert jaxinv.load(tmp_path).policy("shop (mean=20)", "search").level == level
    assert sum(run_counts) == 3 * (8 + 8 + 16)
    assert_equals_fresh_sweep(grown, larger)


@pytest.mark.parametrize(
    ("policy", "settings"),
    [
        ({"samples": 64, "level": {"low": 0, "high": 200}}, {}),
        ({}, {"replications": 16}),
        ({}, {"objective": {"minimise": "shortage"}}),
        ({}, {"tunings": 2}),
    ],
)
def test_grown_search_equals_a_fresh_one(policy, settings, tmp_path):
    sweep = make_spec(NEWSVENDOR, SEARCH, replications=8, confirm_replications=8, seeds=1)
    jaxinv.run(sweep, tmp_path)
    larger = sweep | {"problem": NEWSVENDORS, "policy": SEARCH | policy} | settings
    assert_equals_fresh_sweep(jaxinv.run(larger, tmp_path), larger)


def test_lost_proposals_are_reported_and_restored(tmp_path):
    sweep = make_spec(NEWSVENDOR, SEARCH, replications=8)
    level = jaxinv.run(sweep, tmp_path).policy("shop", "search").level
    (tmp_path / "proposals/tune-gen3.parquet").write_bytes(b"PAR1")
    assert list_verification_failures(tmp_path) == [
        "proposals/tune-gen3.parquet: is missing or corrupt; run the same spec again."
    ]
    with pytest.raises(ValueError, match="proposals of the phase tune-gen3 are missing"):
        jaxinv.load(tmp_path).policy("shop", "search")
    assert jaxinv.run(sweep, tmp_path).policy("shop", "search").level == level
