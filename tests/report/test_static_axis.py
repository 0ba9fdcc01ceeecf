"""A saved figure has the same pixels with `StaticAxis` as with matplotlib's `Axis`."""

import io
from collections.abc import Callable

import numpy as np
import pandas as pd
import pytest
from matplotlib.axes import Axes
from matplotlib.image import imread

from jaxinv.report import canvas, rendering
from jaxinv.report.axis_range import AxisRange, set_axis_range


def draw_shared_scales(panels: list[Axes]) -> None:
    for panel in panels:
        panel.plot([0, 50, 900], [1, 30, 2000])
    set_axis_range(panels, "x", AxisRange(-1, 1200, "symlog"))
    canvas.share_axis(panels, "y", log=True)


def draw_named_rows(panels: list[Axes]) -> None:
    for index, panel in enumerate(panels):
        panel.plot([-3, 8], canvas.set_row_labels(panel, ["first", "second $"], show_labels=index == 0), "o")
        canvas.format_numeric_axis(panel.xaxis)
        panel.set_xlabel("Cost")
        panel.set_ylabel("Policy")


def draw_unsupported_axes(panels: list[Axes]) -> None:
    panels[0].plot(pd.date_range("2024-01-01", periods=3), [1, 2, 3])
    canvas.format_period_axis(panels[0].xaxis, are_dates=True)
    canvas.format_numeric_axis(panels[1].yaxis)
    panels[1].yaxis.tick_right()
    canvas.format_numeric_axis(panels[2].xaxis)
    panels[2].set_axis_off()


@pytest.mark.parametrize("draw_panels", [draw_shared_scales, draw_named_rows, draw_unsupported_axes])
def test_static_axis_matches_matplotlib(
    draw_panels: Callable[[list[Axes]], None], monkeypatch: pytest.MonkeyPatch
) -> None:
    def render_pixels() -> np.ndarray:
        figure, panels = canvas.create_panels(4, 1.5, columns=2)
        draw_panels(panels)
        return imread(io.BytesIO(rendering.render_figure(figure).png))

    actual = render_pixels()
    monkeypatch.setattr(rendering, "freeze_axes", lambda figure: None)
    np.testing.assert_array_equal(actual, render_pixels())
