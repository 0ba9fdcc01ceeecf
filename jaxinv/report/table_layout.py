"""Fit a table of numbers to the width of the HTML page."""

import re

import pandas as pd

from jaxinv.report.export import split_columns

MAX_WORD_LENGTH = 14  # the page may break a longer word
NUMERIC_CELL = re.compile(r"[-+(<]*[\d.,e+-]*[%)]*(\s(to|±) .*)?")
_PAGE_WIDTH = 116  # in digits of the tables' font, with an allowance for bold cells and capital letters
_CELL_PADDING = 2


def fit_table_to_page(text: pd.DataFrame) -> tuple[pd.DataFrame, list[list[int]]]:
    """Fit a table of strings, whose column 0 names the rows and whose other columns are numeric.

    Returns:
        The table, with each "± margin" on a second line if one line is too wide, and the column indices of each
        block. There are several blocks only if the table is still too wide. Each block repeats column 0.
    """
    blocks = _split_evenly(text)
    if len(blocks) == 1:
        return text, blocks
    stacked = text.copy()
    stacked.iloc[:, 1:] = text.iloc[:, 1:].map(lambda cell: cell.replace(" ± ", "\n± ")).to_numpy()
    return stacked, _split_evenly(stacked)


def _split_evenly(text: pd.DataFrame) -> list[list[int]]:
    """Return the fewest blocks of columns that fit the page, with the smallest maximum width."""
    widths = [max(map(_measure_width, {str(name), *column})) for name, column in text.items()]
    width_table = pd.DataFrame(columns=widths)  # so that each cell is measured only once
    blocks = list(split_columns(width_table, _PAGE_WIDTH, _CELL_PADDING, int))
    if len(blocks) > 1:
        for max_width in range(_PAGE_WIDTH - 4, 0, -4):
            narrower_blocks = list(split_columns(width_table, max_width, _CELL_PADDING, int))
            if len(narrower_blocks) > len(blocks):
                break
            blocks = narrower_blocks
    return blocks


def _measure_width(cell: str) -> int:
    """Return the width that `cell` needs. Names wrap, and numbers do not."""
    return max(map(len, cell.split("\n"))) if NUMERIC_CELL.fullmatch(cell) else min(len(cell), MAX_WORD_LENGTH)
