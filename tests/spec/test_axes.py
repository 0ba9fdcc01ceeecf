import re

import numpy as np
import pytest
from scipy.stats import qmc

import jaxinv
from jaxinv.engine import estimate
from jaxinv.engine.plan import Plan
from jaxinv.spec.spec import load_spec
from tests.support import POISSON, REPOSITORY_ROOT, count_compilations, make_spec, run_sweep

SAMPLED_POLICY = {
    "kind": "sarsa",
    "exploration": {"low": 0, "high": 1},
    "learning_rate": {"low": 0.01, "high": 1, "scale": "log"},
}


def get_grid_values(policy, points, **settings):
    grid = load_spec(make_spec(policy=policy, **settings)).policy_grids[0].grid
    return {path[-1]: column for path, column in grid.get_values(np.array(points)).items()}


def test_range_values_are_evenly_spaced_and_rounded():
    linear = get_grid_values({"kind": "base_stock", "level": {"low": 0, "high": 1, "count": 11}}, range(4))
    assert linear["level"].tolist() == [0, 0.1, 0.2, 0.3]
    log = get_grid_values(
        {"kind": "base_stock", "level": {"low": 0.001, "high": 10, "count": 5, "scale": "log"}}, range(5)
    )
    assert log["level"].tolist() == [0.001, 0.01, 0.1, 1, 10]
    integer = get_grid_values({"kind": "rollout", "horizon": {"low": 2, "high": 8, "count": 3}}, range(3))
    assert integer["horizon"].tolist() == [2, 5, 8]


def test_sobol_samples_match_scipy():
    expected = qmc.Sobol(2, bits=30, rng=5).random(1024)
    indices = [0, 1, 2, 3, 777, 999]
    actual = get_grid_values(SAMPLED_POLICY | {"samples": 1000}, indices, seed=5)
    np.testing.assert_allclose(np.log10(actual["learning_rate"]) / 2 + 1, expected[indices, 0], atol=1e-9)
    np.testing.assert_allclose(actual["exploration"], expected[indices, 1], atol=1e-9)


def test_random_samples_depend_on_seed_not_sample_size():
    def draw_samples(samples, indices, seed=0):
        return get_grid_values(SAMPLED_POLICY | {"samples": samples, "sampling": "random"}, indices, seed=seed)[
            "exploration"
        ]

    assert (
        draw_samples(10**8, [9000, 3]).tolist()
        == draw_samples(10_000, range(10_000))[[9000, 3]].tolist()
        != draw_samples(10_000, [9000, 3], 1).tolist()
    )
    assert np.histogram(draw_samples(10_000, range(10_000)), 4)[0] == pytest.approx(2500, rel=0.07)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (SAMPLED_POLICY, "range of learning_rate needs a `count`"),
        ({"kind": "sarsa", "samples": 5}, "samples=5 requires at least one range"),
        (
            {"kind": "sarsa", "exploration": {"low": 0, "high": 2, "count": 3}},
            "exploration must be less than or equal to 1",
        ),
        (
            {"kind": "sarsa", "exploration": {"low": 0, "high": 1, "count": 3, "scale": "log"}},
            "positive on a log scale",
        ),
        (
            {"kind": "sarsa"}
            | {
                key: {"low": 0.1, "high": 1, "count": 1000}
                for key in ("learning_rate", "discount", "exploration", "trace_decay", "exploration_decay")
            },
            "1,000,000,000,000,000 points, and the limit is 100,000,000",
        ),
    ],
)
def test_invalid_range_or_oversized_grid_is_rejected(policy, message):
    with pytest.raises(ValueError, match=message):
        load_spec(make_spec(policy=policy))


def test_plan_of_huge_grid_is_lazy():
    plan = Plan(load_spec(make_spec(policy=SAMPLED_POLICY | {"samples": 10**8, "sampling": "random"}, replications=50)))
    (piece,) = next(plan.iterate_chunks(plan.phases[0], None)).slices
    assert (piece.job.points, piece.tiles.start) == (range(10**8), 0)
    assert estimate.estimate_resources(plan, 2)[:2] == ({"tune": 5 * 10**9}, 1)


@pytest.mark.slow
def test_halving_keeps_best_quarter_with_common_random_numbers():
    policy = {"kind": "base_stock", "level": range(1, 33)}
    halved = run_sweep(POISSON, policy, halving=3, confirm_replications=9)
    full = run_sweep(POISSON, policy, confirm_replications=9)
    tune_runs = halved.runs.query("stage == 'tune'")
    costs = full.runs.query("stage == 'tune'").pivot(index="level", columns="replication", values="cost")
    second_round = costs.iloc[:, :4].sum(axis=1).nsmallest(8).index
    third_round = costs.loc[second_round].iloc[:, :16].sum(axis=1).nsmallest(2).index
    expected_counts = dict.fromkeys(costs.index, 4) | dict.fromkeys(second_round, 16) | dict.fromkeys(third_round, 64)
    assert tune_runs["level"].value_counts().to_dict() == expected_counts
    expected_costs = costs.stack()[list(zip(tune_runs["level"], tune_runs["replication"], strict=True))]
    assert (tune_runs["cost"].to_numpy() == expected_costs.to_numpy()).all()
    assert halved.summary["best_point"].item() == f"level={costs.loc[third_round].sum(axis=1).idxmin():.0f}"


@pytest.mark.slow
def test_documented_optuna_search_compiles_once():
    (code,) = re.findall(r"```python\n(import optuna.*?)```", (REPOSITORY_ROOT / "docs/clusters.md").read_text(), re.S)
    jaxinv.make("bootstrapping", "P1")[1].get_problem_info()  # compiles the separate kernel for the demand's moments
    initial_count = count_compilations()
    namespace = {}
    exec(code, namespace)  # noqa: S102
    assert count_compilations() - initial_count <= 1
    assert len({trial.value for trial in namespace["study"].trials}) > 20


@pytest.mark.slow
def test_each_tuning_resamples_and_confirms_its_best_point():
    policy = {"kind": "base_stock", "level": {"low": 5, "high": 25}, "samples": 4}
    points = run_sweep(POISSON, policy, tunings=3, confirm_replications=5).points
    tune_points = points.query("stage == 'tune'")
    assert tune_points["level"].nunique() == 12
    best = tune_points.loc[tune_points.groupby("tuning")["cost"].idxmin(), "level"]
    assert points.query("stage == 'confirm'")["level"].tolist() == best.tolist()
