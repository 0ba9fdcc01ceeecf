"""Write a self-contained HTML page, and its figures and tables as separate files."""

import base64
import re
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
import pandas as pd

from jaxinv.report.canvas import Plot
from jaxinv.report.export import format_csv, format_latex, format_markdown
from jaxinv.report.output import write_files
from jaxinv.report.render_pool import PendingRenderings, render_plots
from jaxinv.report.table_layout import MAX_WORD_LENGTH, NUMERIC_CELL, fit_table_to_page

MAX_DISPLAYED_ROWS = 1000
MAX_EXPANDED_ROWS = 30  # a longer table is collapsed; the limit is doubled for a table with bold cells
_CSS_PIXELS_PER_INCH = 96


class ReportTable(NamedTuple):
    """A table on the page, which is also exported as CSV, LaTeX and Markdown."""

    section: str
    title: str
    caption: str
    data: pd.DataFrame  # for CSV
    text: pd.DataFrame  # for the page, LaTeX and Markdown
    bold_mask: np.ndarray | None = None
    custom_exports: dict[str, str] | None = None  # file contents that replace the defaults, by extension


class Page(NamedTuple):
    """The contents of a report. The keys of `plots` and `tables` are their file names."""

    title: str
    findings: list[str]
    caveats: list[str]
    sections: dict[str, str]  # the heading of each `section` that plots and tables name
    plots: dict[str, Plot]
    tables: dict[str, ReportTable]
    appendix: str = ""


class _FigureView(NamedTuple):
    """A figure as `page.html` reads it."""

    name: str
    source: Plot
    png_base64: str
    width_pixels: int


class _TableView(NamedTuple):
    """A table as `page.html` reads it."""

    name: str
    source: ReportTable
    columns: list[str]
    rows: list[list[str]]
    is_right_aligned: list[bool]
    column_blocks: list[list[int]]  # each is displayed as one table
    row_count: int
    is_collapsed: bool


def write_report(
    page: Page,
    output_directory: Path,
    extra_files: dict[str, bytes] | None = None,
    started: PendingRenderings | None = None,
) -> Path:
    """Write `report.html`, `figures/` and `tables/`, and return the path of `report.html`.

    Args:
        page: The contents.
        output_directory: Where to write; see `write_files` for conflicts.
        extra_files: More files to write, by relative path.
        started: The figures of `page` that `start_rendering` has already submitted.
    """
    files = dict(extra_files or {})
    views: list[_FigureView | _TableView] = []
    for name, rendered in render_plots(page.plots, started or {}).items():
        files |= {f"figures/{name}.png": rendered.png, f"figures/{name}.pdf": rendered.pdf}
        width_pixels = round(_CSS_PIXELS_PER_INCH * rendered.width_inches)
        views.append(_FigureView(name, page.plots[name], base64.b64encode(rendered.png).decode(), width_pixels))
    for name, table in page.tables.items():
        if len(table.data):
            view, table_files = _render_table(name, table)
            views.append(view)
            files |= table_files
    files["report.html"] = _render_html(page, views).encode()
    return write_files(files, output_directory) / "report.html"


def _render_table(name: str, table: ReportTable) -> tuple[_TableView, dict[str, bytes]]:
    """Return the table's view for the template, and its exported files by relative path."""
    text = table.text.astype(str)
    displayed = text.head(MAX_DISPLAYED_ROWS)
    is_numeric = [all(map(NUMERIC_CELL.fullmatch, column)) for _, column in displayed.items()]
    exports = {
        "csv": format_csv(table.data),
        "tex": format_latex(text, is_numeric),
        "md": format_markdown(text, is_numeric),
    }
    exports |= {extension: content.encode() for extension, content in (table.custom_exports or {}).items()}
    is_collapsed = len(text) > MAX_EXPANDED_ROWS * (1 if table.bold_mask is None else 2)
    blocks = [list(range(text.shape[1]))]
    if all(is_numeric[1:]):
        displayed, blocks = fit_table_to_page(displayed)
    rows = displayed.to_numpy().tolist()
    view = _TableView(name, table, list(text), rows, is_numeric, blocks, len(text), is_collapsed)
    return view, {f"tables/{name}.{extension}": content for extension, content in exports.items()}


def _render_html(page: Page, views: list[_FigureView | _TableView]) -> str:
    # A table with bold cells is the main result of its section, so it comes first.
    views = sorted(views, key=lambda view: isinstance(view, _FigureView) or view.source.bold_mask is None)
    sections = []
    for name, heading in page.sections.items():
        if section_views := [view for view in views if view.source.section == name]:
            sections.append((name, heading, section_views))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxinv.report", ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.tests["breakable"] = re.compile(rf"\S{{{MAX_WORD_LENGTH + 1}}}").search
    return environment.get_template("page.html").render(page=page, sections=sections)
