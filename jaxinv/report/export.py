"""Format a table as CSV, LaTeX or Markdown, with user-supplied names escaped."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"±": r"$\pm$"}
)
_LATEX_LINE_WIDTH = 76  # characters, in the `article` class at size `\small`
_FORMULA_PREFIXES = tuple("=+-@\t\r")


def format_csv(table: pd.DataFrame) -> bytes:
    """Return CSV in UTF-8 with a BOM. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    text_columns = table.select_dtypes(exclude=["number", "bool"])
    escaped = {name: table[name].astype(object).map(_escape_formula) for name in text_columns}
    return str(table.assign(**escaped).rename(columns=_escape_formula).to_csv(index=False)).encode("utf-8-sig")


def format_latex(table: pd.DataFrame, is_right_aligned: Sequence[bool]) -> bytes:
    """Return a table of strings as LaTeX, for the packages `longtable` and `booktabs`."""
    cells = _escape_cells(table, _escape_latex)
    return "\n".join([*_format_longtable(cells, is_right_aligned), ""]).encode()


def format_paper_latex(table: pd.DataFrame, bold_mask: np.ndarray, caption: str) -> str:
    """Return a captioned LaTeX table of row names and numbers, whose last row is the mean of the others.

    Columns that exceed the line width continue in further tables, which share the table number.
    """
    cells = _escape_cells(table, _escape_latex, bold_mask, "\\textbf{{{}}}")
    if len(table) > 1:
        cells[-1, 0] = rf"\midrule {cells[-1, 0]}"
    lines = [r"\begingroup\small\setlength{\tabcolsep}{4pt}"]
    for columns in split_columns(table, _LATEX_LINE_WIDTH):
        begin, *body = _format_longtable(cells[:, columns], [column > 0 for column in columns])
        is_first_block = 1 in columns
        if is_first_block:
            lines += [begin, rf"\caption{{{_escape_latex(caption)}}} \\", *body]
        else:
            lines += [begin, *body, r"\addtocounter{table}{-1}"]
    return "\n".join([*lines, r"\endgroup", ""])


def _format_longtable(cells: np.ndarray, is_right_aligned: Sequence[bool]) -> list[str]:
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    alignments = "".join("r" if is_right else "l" for is_right in is_right_aligned)
    begin = rf"\begin{{longtable}}{{{alignments}}}"
    return [begin, r"\toprule", header, r"\midrule", r"\endhead", *rows, r"\bottomrule", r"\end{longtable}"]


def format_markdown(
    table: pd.DataFrame, is_right_aligned: Sequence[bool], bold_mask: np.ndarray | None = None, caption: str = ""
) -> bytes:
    """Return a table of strings as Markdown, below its `caption`."""
    header, *rows = _escape_cells(table, _escape_markdown, bold_mask, "**{}**")
    separator = ["---:" if is_right else "---" for is_right in is_right_aligned]
    lines = [_escape_markdown(caption), ""] if caption else []
    lines += [f"| {' | '.join(row)} |" for row in (header, separator, *rows)]
    return "\n".join([*lines, ""]).encode()


def split_columns(
    table: pd.DataFrame, max_width: int, spacing: int = 2, measure_width: Callable[[str], int] = len
) -> Iterator[list[int]]:
    """Yield blocks of column indices that fit `max_width`, with `spacing` between columns. Each repeats column 0."""
    widths = [max(map(measure_width, map(str, [name, *column]))) for name, column in table.items()]
    block = [0]
    for index in range(1, len(widths)):
        if len(block) > 1 and sum(widths[column] + spacing for column in block) + widths[index] > max_width:
            yield block
            block = [0]
        block.append(index)
    yield block


def _escape_cells(
    table: pd.DataFrame, escape: Callable[[str], str], bold_mask: np.ndarray | None = None, bold_template: str = ""
) -> np.ndarray:
    """Return the escaped header and rows."""
    cells = np.array([[escape(str(cell)) for cell in row] for row in [table.columns, *table.to_numpy()]], object)
    if bold_mask is not None:
        cells[1:][bold_mask] = [bold_template.format(cell) for cell in cells[1:][bold_mask]]
    return cells


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_PREFIXES) else cell


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.splitlines()))
