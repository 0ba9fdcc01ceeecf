"""The plot of adaptive searches' progress, on hand-made tables."""

import numpy as np
import pandas as pd
import pytest

from jaxinv.objective import Objective
from jaxinv.report.search_plots import draw_search_progress


def make_search(best, runs, problem="shop", policy="race", tuning=0, tolerance=np.nan):
    columns = {"problem": problem, "policy": policy, "tuning": tuning, "phase": "tune", "points": 8}
    candidates = 8 // 2 ** np.arange(len(runs))
    return pd.DataFrame(
        columns | {"candidates": candidates, "runs": runs, "budget": 200, "best": best, "tolerance": tolerance}
    )


def get_curves(search, sign=1):
    """Return the first line of each panel, as a mapping from x to y."""
    figure = draw_search_progress(search, ["other", "race"], Objective(sign=sign))
    return [dict(panel.lines[0].get_xydata().tolist()) for panel in figure.axes]


def test_lines_are_medians_over_searches():
    search = pd.concat(
        [
            make_search([120, 110, 100], [20, 100, 200], tolerance=[0.08, 0.04, 0.02]),
            make_search([1400, 1000], [20, 40], problem="large", tolerance=[0.06, 0.01]),
            make_search([9, 10], [20, 100], tuning=1, tolerance=[0.5, 0.03]),
        ]
    )
    excess, candidates, running, tolerance = get_curves(search)
    assert excess == pytest.approx({10: 20, 20: 0, 50: 0, 100: 0})
    assert candidates == {10: 8, 20: 8, 50: 4, 100: 4}
    assert running == pytest.approx({10: 100, 20: 200 / 3, 50: 100 / 3, 100: 0})
    assert tolerance == pytest.approx({10: 8, 20: 8, 50: 3, 100: 2})


@pytest.mark.parametrize(
    ("best", "sign", "expected_excess"),
    [
        ([90, 100], 1, [-10, 0]),
        ([90, 100], -1, [10, 0]),
        ([-90, -100], 1, [10, 0]),
        ([np.nan, 100], 1, [np.nan, 0]),
        ([5, 0], 1, [np.nan, 0]),
        ([np.nan, np.nan], 1, [np.nan, np.nan]),
    ],
)
def test_excess_is_positive_when_worse_than_final_best(best, sign, expected_excess):
    excess, _, _ = get_curves(make_search(best, [50, 100]), sign)
    np.testing.assert_allclose(list(excess.values()), expected_excess)


@pytest.mark.parametrize(("first_runs", "expected_scale"), [(1, "log"), (50, "linear")])
def test_axis_spans_first_phase_to_budget(first_runs, expected_scale):
    panel = draw_search_progress(make_search([2, 1], [first_runs, 60]), ["race"], Objective()).axes[0]
    low, high = panel.get_xlim()
    assert (low < first_runs / 2, high > 100, panel.get_xscale()) == (True, True, expected_scale)


def test_many_searches_give_one_short_line_per_policy():
    index = pd.MultiIndex.from_product(
        [range(200), ["a", "b"], range(50), range(3)], names=["problem", "policy", "tuning", "phase"]
    )
    search = index.to_frame(index=False).assign(points=8, candidates=8, budget=3000, tolerance=np.nan)
    search["runs"] = 1000 * search["phase"] + np.random.default_rng(0).integers(1, 1000, len(search))
    search["best"] = (1 + search["problem"]) * (1.2 - 0.1 * search["phase"])
    lines = [line for line in draw_search_progress(search, ["a", "b"], Objective()).axes[0].lines if line.get_gid()]
    assert [(line.get_gid(), len(line.get_xdata())) for line in lines] == [("a", 100), ("b", 100)]
    np.testing.assert_allclose(np.interp([25, 60, 95], *lines[0].get_data()), [20, 10, 0], atol=1e-9)
