import numpy as np
import pandas as pd
import pytest

import jaxinv
from jaxinv.replenishment.request_log import has_proportional_bias

NEEDS = np.random.default_rng(0).integers(100, 200, 60)
ALTERNATING_LOG = pd.DataFrame({"Requested": NEEDS + np.tile([10, 50], 30), "Actual": NEEDS})


@pytest.mark.slow
def test_alternating_bias_is_learned():
    result = jaxinv.allocate(ALTERNATING_LOG, 300)
    assert (result.game.bias_values, result.allocation) == ([10, 50], 290)
    np.testing.assert_allclose(result.counts, [[1, 31]] * 3 + [[30, 1]] * 3)
    costs = result.replay.set_index("policy")["cost"]
    assert costs[["knowledge_gradient", "exploit", "one fixed cut", "grant in full"]].tolist() == [0, 0, 20, 30]


@pytest.mark.slow
def test_logged_allocations_and_dates_determine_counts():
    log = ALTERNATING_LOG.assign(
        Granted=ALTERNATING_LOG["Requested"] - 10, date=pd.date_range("2024-01-01", periods=60)
    )
    result = jaxinv.allocate(log[::-1], 300)
    np.testing.assert_allclose(result.counts, [[1, 1], [1, 31], [1, 1], [1, 1], [30, 1], [1, 1]])
    assert (result.state, result.allocation, result.replay["cost"].iloc[-1]) == (4, 290, 20)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (ALTERNATING_LOG.set_axis(["a", "b"], axis=1), "'a', 'b'; choose with --requested"),
        (ALTERNATING_LOG.set_axis(["request_id", "actual"], axis=1), "choose with --requested"),
        (ALTERNATING_LOG[:4], "the minimum is 10"),
    ],
)
def test_invalid_log_is_rejected(log, message):
    with pytest.raises(ValueError, match=message):
        jaxinv.allocate(log, 300)


@pytest.mark.slow
def test_proportional_bias_scales_with_request():
    log = pd.DataFrame({"Requested": NEEDS * np.tile([1.25, 2], 30), "Actual": NEEDS})
    small, large = (jaxinv.allocate(log, request) for request in (240, 2400))
    assert (small.is_share, small.game.bias_values) == (True, [0.2, 0.5])
    assert (small.allocation, large.allocation) == pytest.approx((192, 1920))
    costs = small.replay.set_index("policy")["cost"]
    assert costs["exploit"] == pytest.approx(0, abs=1e-9)
    assert costs["grant in full"] == pytest.approx((log["Requested"] - NEEDS)[30:].mean())


def test_proportional_bias_is_detected_under_noise():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        needed = rng.lognormal(rng.uniform(0, 12), 0.6, 60)
        bias_fractions = rng.choice([0.1, 0.3], 60) + rng.normal(0, 0.02, 60)
        for is_proportional, scale in ((True, needed), (False, needed.mean())):
            amounts = pd.DataFrame({"requested": needed + bias_fractions * scale, "needed": needed})
            assert has_proportional_bias(amounts) == is_proportional


@pytest.mark.slow
def test_duplicate_heading_is_rejected_only_if_used(tmp_path):
    log = ALTERNATING_LOG.assign(a=1.2, b=0.9)
    log.set_axis(["Requested", "Actual", "ratio", "ratio"], axis=1).to_csv(tmp_path / "log.csv", index=False)
    assert jaxinv.allocate(tmp_path / "log.csv", 300).allocation == 290
    with pytest.raises(ValueError, match=r"could be any of|the heading 'Actual' is duplicated"):
        jaxinv.allocate(log.set_axis(["Requested", "Actual", "Actual", "ratio"], axis=1), 300)
