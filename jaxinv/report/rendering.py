"""Render a figure to PNG and PDF. Worker processes import this module, so it does not import pandas."""

import contextlib
import gc
import io
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from jaxinv.report.static_axis import freeze_axes

DOTS_PER_INCH = 130


class RenderedFigure(NamedTuple):
    """The files of one figure."""

    png: bytes
    pdf: bytes
    width_inches: float


@contextlib.contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable cycle detection, which would take a fifth of the time, since a figure is many small objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def render_figure(figure: Figure) -> RenderedFigure:
    """Render `figure` to PNG and PDF. That freezes its axes and its layout."""
    png = io.BytesIO()
    pdf = io.BytesIO()
    with warnings.catch_warnings(), pause_garbage_collection():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.set_dpi(DOTS_PER_INCH)
        FigureCanvasAgg(figure)  # so that the layout and the PNG share a renderer, and its cache of text metrics
        freeze_axes(figure)
        if layout_engine := figure.get_layout_engine():  # run it once: each `savefig` would draw the figure to do so
            layout_engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(png, format="png", dpi=DOTS_PER_INCH, pil_kwargs={"compress_level": 3})
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return RenderedFigure(png.getvalue(), pdf.getvalue(), figure.get_figwidth())
