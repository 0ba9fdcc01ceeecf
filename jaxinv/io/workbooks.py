"""Read a worksheet's cells, including those that have an error or no computed value."""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum

from jaxinv.io.messages import format_option
from jaxinv.io.numbers import UNCACHED_FORMULA
from jaxinv.io.table import InputTable

# The type "str" marks a formula whose cached value is text, which may be empty.
_UNCACHED_CELL = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*>\s*<f(?:[^>]*/>|[^>]*>[^<]*</f>)\s*(?:<v ?/>|<v></v>)?\s*</c>'
)


def read_sheet(path: Path, table: InputTable) -> pd.DataFrame:
    """Return the cells of the option `sheet`, or of the only non-empty sheet. The index is the row numbers."""
    with CalamineWorkbook.from_path(path) as workbook:
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        requested_name = table.options.sheet
        loaded_names = [requested_name] if requested_name in names else names
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in loaded_names}
        nonempty_names = [name for name, sheet in sheets.items() if sheet.start]
        if requested_name not in names and (requested_name or len(nonempty_names) > 1):
            sheet_list = ", ".join(map(repr, nonempty_names))
            table.raise_error(f"its sheets are {sheet_list}; choose one with {format_option('sheet')}")
        name = requested_name or (nonempty_names or names)[0]
        rows = sheets[name].to_python(skip_empty_area=False, preserve_errors=True)
    values = [[cell.value if isinstance(cell, CellError) else cell for cell in row] for row in rows]
    cells = pd.DataFrame(values, range(1, len(rows) + 1), dtype=object)
    positions = _find_uncached_formulas(path, name) if path.suffix.lower() in (".xlsx", ".xlsm") else []
    if not positions:
        return cells
    formulas = pd.Series(UNCACHED_FORMULA, pd.MultiIndex.from_tuples(positions), dtype=object).unstack()
    return formulas.combine_first(cells).sort_index().sort_index(axis=1)


def _find_uncached_formulas(path: Path, sheet_name: str) -> list[tuple[int, int]]:
    """Return the row number and column index of each formula without a value, which calamine reports as empty."""
    with zipfile.ZipFile(path) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
        attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == sheet_name)
        relationship_id = next(value for key, value in attributes.items() if key.endswith("}id"))
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(entry.attrib["Target"] for entry in relationships if entry.get("Id") == relationship_id)
        content = archive.read("xl/" + target.removeprefix("/").removeprefix("xl/"))
    return [(int(row), _parse_column_letters(letters)) for letters, row in _UNCACHED_CELL.findall(content)]


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1
