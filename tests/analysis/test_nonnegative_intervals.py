"""The interval for the mean of a nonnegative metric is not negative, and keeps its coverage."""

import numpy as np
import pytest

from jaxinv.analysis.intervals import estimate_cost, estimate_row_means, mark_nonnegative, raise_lower_limit
from tests.support import BASE_STOCK, POISSON, run_sweep


@pytest.mark.parametrize("sample_size", [2, 6, 20])
@pytest.mark.parametrize("distribution", ["exponential", "lognormal", "normal"])
def test_lower_limit_keeps_error_rate(distribution, sample_size):
    """The normal metric is signed, so a sample that is positive by chance must not exclude its mean of 0."""
    true_mean = {"exponential": 1, "lognormal": np.exp(0.5), "normal": 0}[distribution]
    samples = getattr(np.random.default_rng(0), distribution)(size=(20_000, sample_size))
    mean, low, _ = estimate_row_means(samples)
    is_signed = distribution == "normal"
    raised = raise_lower_limit(mean, low, mark_nonnegative(samples.min(1), sample_size, not is_signed))
    assert (low < 0).any()
    assert is_signed or (raised > 0).all()
    assert (raised > true_mean).mean() <= (low > true_mean).mean() + (0.005 if is_signed else 0)


def test_estimate_cost_keeps_negative_limit_of_signed_sample():
    assert estimate_cost(np.array([-1.0, 1, 3])).low < -1
    assert estimate_cost(np.array([0.0, 0, 3]), level=0.9).low == pytest.approx(0.05)


def test_tables_of_skewed_cost_have_no_negative_limit():
    problem = POISSON | {"shortage_cost": 1e4}
    policies = [BASE_STOCK | {"name": str(level), "level": level} for level in range(14, 26, 2)]
    results = run_sweep(problem, policies, replications=2, confirm_replications=2)
    for table, mean in ((results.summary, "cost"), (results.over_time, "undiscounted_cost")):
        assert (2 * table[mean] < table["high"]).any()  # a symmetric interval would be negative
        assert (table["low"] >= 0).all()
