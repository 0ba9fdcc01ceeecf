"""Print text, tables and progress bars. Users' names are always printed as plain text, never as markup."""

from __future__ import annotations

import contextlib
import shutil
import textwrap
from collections.abc import Container, Iterator
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from jaxinv.events import Callback, Event, ProgressEvent

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 300
_INDENT = "  "


def print_text(message: object, *, stderr: bool = False) -> None:
    """Print `message` without wrapping, with unprintable characters replaced by question marks."""
    _create_console(stderr).print(_replace_unprintable(message), soft_wrap=True)


def print_paragraphs(*paragraphs: str) -> None:
    """Print each paragraph wrapped at spaces, with a hanging indent if there are several."""
    for paragraph in paragraphs:
        print_wrapped(paragraph, "" if len(paragraphs) == 1 else _INDENT)


def print_wrapped(text: str, indent: str = _INDENT) -> None:
    """Print `text` wrapped at spaces, with `indent` before each line except the first."""
    print_text("\n".join(_wrap_text(text, indent)))


def print_table(frame: pd.DataFrame, right_aligned: Container[str] = ()) -> None:
    """Print the first `MAX_ROWS` rows of a table of text. See `format_table`."""
    print_text("\n".join(format_table(frame.head(MAX_ROWS), right_aligned)))
    if len(frame) > MAX_ROWS:
        print_text(f"... and {len(frame) - MAX_ROWS:,} more rows.")


def format_table(frame: pd.DataFrame, right_aligned: Container[str], spacing: int = 2) -> list[str]:
    """Return the lines of a table. Columns that exceed the terminal's width go into further blocks.

    Args:
        frame: The cells, as text.
        right_aligned: The names of the right-aligned columns. The first column is always left-aligned.
        spacing: The number of spaces between columns.
    """
    from jaxinv.report.export import split_columns

    frame = frame.map(_format_cell).rename(columns=_format_cell)
    width = _get_terminal_width()
    lines: list[str] = []
    for block_index, column_indices in enumerate(split_columns(frame, width, spacing, cell_len)):
        columns = []
        for index in column_indices:
            heading = frame.columns[index]
            columns.append(_pad_cells([heading, *frame.iloc[:, index]], index > 0 and heading in right_aligned))
        if block_index:
            lines.append("")
        for row in zip(*columns, strict=True):
            line = (" " * spacing).join(row).rstrip()
            lines += _wrap_text(line, _INDENT) if cell_len(line) > width else [line]
    return lines


@contextlib.contextmanager
def show_progress() -> Iterator[Callback]:
    """Show progress bars on stderr, and yield the callback that updates them."""
    columns = (
        TextColumn("{task.description:8}"),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[unit]}"),
        TimeElapsedColumn(),
    )
    task_ids: dict[str, TaskID] = {}
    with Progress(*columns, console=_create_console(stderr=True), refresh_per_second=4) as progress:

        def update_progress(event: Event) -> None:
            if not isinstance(event, ProgressEvent):
                return
            task, unit, completed, total = event
            if task not in task_ids:
                task_ids[task] = progress.add_task(task, unit=unit)
            progress.update(task_ids[task], completed=completed, total=total)

        yield update_progress


def _pad_cells(cells: list[str], is_right_aligned: bool) -> list[str]:
    width = max(map(cell_len, cells))
    paddings = [" " * (width - cell_len(cell)) for cell in cells]
    return [
        padding + cell if is_right_aligned else cell + padding for padding, cell in zip(paddings, cells, strict=True)
    ]


def _wrap_text(text: str, indent: str) -> list[str]:
    width = _get_terminal_width()
    return textwrap.wrap(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def _get_terminal_width() -> int:
    return shutil.get_terminal_size().columns


def _format_cell(value: object) -> str:
    return _replace_unprintable(value).replace("\n", " ")


def _create_console(stderr: bool) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def _replace_unprintable(value: object) -> str:
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in str(value))
