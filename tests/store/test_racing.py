"""Races on simulated runs whose true means are known."""

import numpy as np
import pytest
from scipy import stats

from jaxinv.inference import CONFIDENCE_LEVEL
from jaxinv.objective import Bound, Objective
from jaxinv.store.racing import RaceSettings, run_race_round

RUN_COUNTS = (8, 32, 128, 512)
TOLERANCE = 0.01
TRIAL_COUNT = 400
MAX_ERROR_COUNT = stats.binom.ppf(0.999, TRIAL_COUNT, 1 - CONFIDENCE_LEVEL)
NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape) - 1,
    "heavy_tailed": lambda rng, shape: rng.standard_t(3, shape) / 3**0.5,
}


def run_race(values, objective=None, event_cost=0.0, has_event=None):
    """Return the last survivors, the reported gap, and the number of runs."""
    point_count = values.shape[1]
    settings = RaceSettings(objective or Objective(), TOLERANCE, point_count, len(RUN_COUNTS), event_cost)
    points = np.arange(point_count)
    total_runs = 0
    for start, stop in zip((0, *RUN_COUNTS), RUN_COUNTS, strict=False):
        total_runs += len(points) * (stop - start)
        event_counts = np.zeros(len(points)) if has_event is None else has_event[points, :stop].sum(1)
        runs = values[:, points, :stop]
        outcome = run_race_round(runs, np.ones_like(runs), event_counts, settings)
        points = points[outcome.survivors]
        if len(points) == 1:
            break
    return points, outcome.gap, total_runs


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(
    "gaps", [np.full(19, 1.01 * TOLERANCE), np.linspace(0.001, 0.2, 59)], ids=["slippage", "spread"]
)
def test_winner_is_within_the_reported_gap_at_the_stated_rate(noise, gaps):
    rng = np.random.default_rng(0)
    means = 100 * (1 + np.append(0, gaps))
    error_count = 0
    finished_count = 0
    for _ in range(TRIAL_COUNT):
        common_noise = 2 * rng.normal(size=RUN_COUNTS[-1])
        values = means[:, None] + common_noise + 2 * NOISES[noise](rng, (len(means), RUN_COUNTS[-1]))
        points, gap, _ = run_race(values[None])
        winner = points[values[points].mean(1).argmin()]
        error_count += means[winner] / means[0] - 1 > max(gap, TOLERANCE)
        finished_count += gap <= TOLERANCE
    assert error_count <= MAX_ERROR_COUNT
    assert finished_count > 0.9 * TRIAL_COUNT


def test_race_needs_few_runs_where_most_points_are_poor():
    rng = np.random.default_rng(1)
    values = np.linspace(100, 150, 200)[:, None] + rng.normal(size=(200, RUN_COUNTS[-1]))
    points, _, total_runs = run_race(values[None])
    assert points[0] <= 4
    assert total_runs < values.size / 20


def test_gap_equals_the_paired_t_bound():
    values = np.array([[10.0, 12, 11, 13, 9, 10, 12, 11], [10.5, 11.8, 11.6, 12.7, 9.9, 10.1, 12.4, 10.8]])
    settings = RaceSettings(Objective(), 0, 2, 1)
    interval = stats.ttest_rel(*values, alternative="less").confidence_interval(1 - 0.05 / 2)
    outcome = run_race_round(values[None], np.ones((1, 2, 8)), np.zeros(2), settings)
    assert outcome.survivors.tolist() == [0, 1]
    assert outcome.gap == pytest.approx(interval.high / 11)


def test_unobserved_rare_event_does_not_eliminate_the_best_point():
    """Point 1 saves 2 in each run, and pays 200 in 2% of them, so it is 2% worse."""
    rng = np.random.default_rng(2)
    lost_counts = {0: 0, 200: 0}
    for _ in range(TRIAL_COUNT):
        has_event = np.stack([np.zeros(RUN_COUNTS[-1], bool), rng.random(RUN_COUNTS[-1]) < 0.02])
        values = np.array([[100.0], [98.0]]) + 200 * has_event
        for event_cost in lost_counts:
            lost_counts[event_cost] += 0 not in run_race(values[None], None, event_cost, has_event)[0]
    assert lost_counts[200] <= MAX_ERROR_COUNT < lost_counts[0]


def test_best_feasible_point_survives_under_a_constraint():
    rng = np.random.default_rng(3)
    objective = Objective("profit", -1, (Bound("fill_rate", -1, 0.9),))
    means = np.stack([np.linspace(120, 82, 20), np.linspace(0.805, 0.995, 20)])
    lost_count = 0
    for _ in range(TRIAL_COUNT):
        values = means[:, :, None] + np.array([1, 0.02])[:, None, None] * rng.normal(size=(2, 20, RUN_COUNTS[-1]))
        lost_count += run_race(values, objective)[0].tolist() != [10]
    assert lost_count <= MAX_ERROR_COUNT


@pytest.mark.parametrize(
    "objective", [Objective("holding", 1, (Bound("fill_rate", -1, 0.9995),)), Objective("fill_rate", -1)]
)
def test_runs_without_a_shortage_do_not_eliminate_the_best_point(objective):
    """A shortage costs 1% of a run's fill rate, and point 3 is the first to have one in under 5% of the runs."""
    rng = np.random.default_rng(4)
    rates = np.array([0.6, 0.3, 0.12, 0.02, 0.005])[:, None]
    error_count = 0
    for _ in range(TRIAL_COUNT):
        fill_rates = 1 - 0.01 * (1 if objective.bounds else 20) * (rng.random(RUN_COUNTS[-1]) < rates)
        holding = np.arange(100, 150, 10)[:, None] + rng.normal(size=RUN_COUNTS[-1])
        points, _, _ = run_race(np.stack([holding, fill_rates][-len(objective.metrics) :]), objective)
        error_count += 3 not in points if objective.bounds else points.max() < 3
    assert error_count <= MAX_ERROR_COUNT


def test_too_few_runs_drop_nothing():
    outcome = run_race_round(
        np.array([[[1.0] * 7, [9.0] * 7]]), np.ones((1, 2, 7)), np.zeros(2), RaceSettings(Objective(), 0.5, 2, 1)
    )
    assert outcome.survivors.tolist() == [0, 1]
    assert np.isnan(outcome.gap)
