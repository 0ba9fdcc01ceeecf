"""Parse the item table's column `status`."""

import re

import pandas as pd

from jaxinv.io import numbers
from jaxinv.io.messages import format_names
from jaxinv.io.roles import normalize_heading
from jaxinv.io.table import InputTable

STATUS_HEADING = "(item|product|part|sku|material|article|artikel|lifecycle)?status|(product)?lifecycle(stage|phase)?"
_STATUS_PATTERNS = {
    "active": "active|live|current|regular|normal|standard|released|mature|aktiv|actif|activo|ativo|attivo|actief",
    "new": "new(item|product)?|launch(ed|ing)?|npi|intro(duction)?|phas(e|ing)in|neu|nouveau|nuevo|novo|nuovo|nieuw",
    "discontinued": "discontinued?|disc|obsolete?|inactive|endoflife|eol|phas(e|ed|ing)out|r(un|unning)(out|off|down)|"
    "delisted|retired|superseded|donotreorder|inaktiv|auslauf|inactif|obsol[eè]t[eo]|inactivo|descatalogado|"
    "descontinuado|inativo",
}


def parse_status_column(table: InputTable, column: str) -> pd.Series:
    """Return "active", "new" or "discontinued" for each cell, or NaN for a blank.

    Raises:
        InputError: If a cell is neither one of these nor a synonym.
    """
    statuses = {}
    for row, cell in table.body[column].drop_duplicates().items():
        text = normalize_heading(str(cell))
        status = next((name for name, pattern in _STATUS_PATTERNS.items() if re.fullmatch(pattern, text)), None)
        if status:
            statuses[cell] = status
        elif not numbers.is_blank(cell):
            table.raise_error(
                f"{cell!r} in column {column!r} must be one of {format_names(list(_STATUS_PATTERNS))}, or blank; "
                "if the column is not the item's status, give it an unrelated name",
                row,
            )
    return table.body[column].map(statuses).astype(object)
