"""The range of an axis, and the marks for values outside it."""

import numpy as np
import pytest

from jaxinv.report import canvas
from jaxinv.report.axis_range import AxisRange, fit_axis_range, fit_percent_range
from jaxinv.report.lines import Series, draw_line
from jaxinv.report.off_scale import set_line_range, set_row_range


@pytest.mark.parametrize(
    ("means", "anchor", "expected_off_scale", "expected_scale"),
    [
        ([100, 110, 120, 150], 100, [], "linear"),
        ([100, 110, 120, 200], 100, [200], "linear"),
        ([100, 110, 120, 1e30], 100, [1e30], "linear"),
        ([100, 100, 100, 200], 100, [200], "linear"),
        ([100, 100, 100.001, 101], 100, [], "linear"),
        ([100, 101, 102, 103, 104, 105, 1e4, 1e9], 100, [1e4, 1e9], "linear"),
        ([100, 101, 102, 1e3, 1e3, 1e3], 100, [], "linear"),
        ([1, 10, 100, 1000], 1, [], "log"),
        ([1, 10, 100, 1000, 1e8], 1, [1e8], "log"),
        ([100, 200], 100, [], "linear"),
        ([100, 1e12], 100, [1e12], "linear"),
        ([100, 500, 501, 502], 100, [], "linear"),
        ([100, 500, 501, 502], 502, [100], "linear"),
        ([-50, -49, -45, 30], -50, [30], "linear"),
        ([0, 0, 0], 0, [], "linear"),
        ([5, np.nan, np.inf], 5, [np.inf], "linear"),
        ([np.nan, np.nan], np.nan, [], "linear"),
        ([], np.nan, [], "linear"),
    ],
)
def test_range_excludes_only_outliers(means, anchor, expected_off_scale, expected_scale):
    low, high, scale = fit_axis_range(np.reshape(means, (-1, 1)), range(len(means)), anchor)
    assert [mean for mean in means if mean < low or mean > high] == expected_off_scale
    assert low < high
    assert scale == expected_scale


def test_range_spans_one_percent_of_nearly_equal_means():
    low, high, _ = fit_axis_range([[1000], [1000.01]], ["a", "b"], 1000)
    assert (low, high) == pytest.approx((995, 1005), abs=0.01)


@pytest.mark.parametrize(("worst_gap", "is_off_scale"), [(2e5, False), (2e6, True)])
def test_percent_range_excludes_series_that_adds_three_decades(worst_gap, is_off_scale):
    _, high, scale = fit_percent_range([[0], [30], [1000], [worst_gap]], range(4))
    assert (high < worst_gap, scale) == (is_off_scale, "symlog")


@pytest.mark.parametrize("seed", range(20))
def test_range_contains_anchor_and_three_quarters_of_series(seed):
    rng = np.random.default_rng(seed)
    series_count = rng.integers(4, 30)
    percentages = rng.standard_cauchy((series_count, 3)) ** 3
    low, high, _ = fit_percent_range(percentages, range(series_count))
    assert low < 0 < high
    assert ((low < percentages) & (percentages < high)).all(axis=1).mean() >= 0.75


def test_off_scale_rows_are_marked():
    _, (panel,) = canvas.create_panels(1, 2)
    estimates = [[5, 4, 6], [8, 1, 50], [2500, 2400, 2600], [-7, -8, -6]]
    set_row_range(panel, AxisRange(0, 10, "linear"), np.arange(4), estimates)
    assert [(text.get_text(), text.get_position()[1]) for text in panel.texts] == [("-7", 3), ("2.5k", 2)]
    assert [line.get_xydata().tolist() for line in panel.lines] == [[[0, 3]], [[1, 1], [1, 2]]]


def test_off_scale_lines_are_named():
    _, (panel,) = canvas.create_panels(1, 2)
    for index, (name, y) in enumerate({"good": [1, 2, 3], "bad $": [np.nan, 3e6, 40]}.items()):
        draw_line(panel, [10, 20, 30], y, Series(name, index))
    set_line_range([panel], AxisRange(0, 10, "linear"))
    assert [text.get_text() for text in panel.texts] == [r"↑ bad \$: to 3M"]
    assert panel.lines[-1].get_xydata().tolist() == [[20, 1]]
