"""Fitting capped base stock on a grid of 1,000 lost-sales instances, against the last release."""

import numpy as np

from bench.harness import Row, format_at_most, format_duration, make_spec
from bench.problems import make_lost_sales
from bench.release import CHECKOUT, RELEASE_NAME, extract_release, start_server

LEAD_TIMES = [1, 2, 4, 6, 10]
SHORTAGE_COSTS = np.geomspace(4, 99, 10).round(1).tolist()
MEANS = list(range(3, 13))
DEMANDS = {"kind": "poisson"}, {"kind": "negative_binomial", "deviation": 6}
SAMPLE_COSTS = SHORTAGE_COSTS[2::5]
SAMPLE_MEANS = MEANS[4:5]


def make_grid_spec(shortage_costs, means):
    """Return the spec that fits and scores the rule for each demand model, lead time, shortage cost and mean."""
    problems = [
        make_lost_sales(LEAD_TIMES, shortage_costs, demand | {"mean": means}) | {"name": demand["kind"]}
        for demand in DEMANDS
    ]
    return make_spec(problems, {"kind": "capped_base_stock"}, 64, 1000, warmup=100)


def generate_rows():
    """Yield the time of the whole grid, with its compilations. The release's is extrapolated from 20 instances."""
    sample_spec = make_grid_spec(SAMPLE_COSTS, SAMPLE_MEANS)
    with start_server(CHECKOUT) as run_spec:
        seconds, _ = run_spec(make_grid_spec(SHORTAGE_COSTS, MEANS))
        _, sample_cost = run_spec(sample_spec)
    with extract_release() as directory, start_server(directory) as run_spec:
        cold_seconds, release_cost = run_spec(sample_spec)
        warm_seconds, _ = run_spec(sample_spec)
    np.testing.assert_allclose(sample_cost, release_cost, rtol=1e-3)
    # This omits the release's compilations for the other means, in its favour.
    sample_count = len(SHORTAGE_COSTS) * len(MEANS) / (len(SAMPLE_COSTS) * len(SAMPLE_MEANS))
    release_seconds = cold_seconds + (sample_count - 1) * warm_seconds
    yield Row(
        "Fitting capped base stock on 1,000 instances, cold",
        format_duration(seconds),
        f"{RELEASE_NAME} {format_duration(release_seconds)}, extrapolated from 20",
        format_at_most(seconds / release_seconds, 0.1),
    )
