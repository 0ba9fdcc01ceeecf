"""Classify a column by its heading and its values."""

import re
from collections.abc import Callable

import pandas as pd

from jaxinv.io import dates, numbers
from jaxinv.io.messages import format_names, format_option
from jaxinv.io.numbers import Cell
from jaxinv.io.table import InputTable


def tokenize_heading(heading: str) -> set[str]:
    """Return the lower-case words of a heading, split at non-letters and at camel-case boundaries."""
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold()))


def normalize_heading(heading: str) -> str:
    """Return a heading in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", heading).casefold()


YEAR_WORDS = tokenize_heading("year yr ano año jahr année")
QUARTER_WORDS = tokenize_heading("quarter qtr quartal trimestre")
MONTH_WORDS = tokenize_heading("month mes mês monat mois")
WEEK_WORDS = tokenize_heading("week wk kw woche semana semaine yearweek")
DAY_WORDS = tokenize_heading("day dia día tag jour")
PERIOD_WORDS = (
    YEAR_WORDS
    | QUARTER_WORDS
    | MONTH_WORDS
    | WEEK_WORDS
    | DAY_WORDS
    | tokenize_heading("date period time timestamp t ds datum data fecha yearmonth")
)
ITEM_WORDS = tokenize_heading("item sku product part article artikel material code stockcode produto unique")
IDENTIFIER_WORDS = tokenize_heading("id no nr num number")
QUANTITY_WORDS = tokenize_heading("quantity qty demand sales sold units count volume menge orders vendas y")
PLAIN_ITEM_WORDS = tokenize_heading(
    "item sku product part article artikel artikelnummer artikelnr material materialnummer produkt produit "
    "producto produto prodotto artículo articulo articolo artigo"
)
_PLAIN_QUANTITY_WORDS = tokenize_heading(
    "quantity qty units unidades unités menge anzahl stück quantité quantite qté "
    "cantidad quantidade qtd quantità aantal antal"
)
DEMAND_WORDS = (
    QUANTITY_WORDS
    | _PLAIN_QUANTITY_WORDS
    | tokenize_heading("shipped delivered issued ordered usage consumption absatz verbrauch verkauft ventas ventes")
)
_MEASURE_WORDS = DEMAND_WORDS | tokenize_heading(
    "amount value weight pieces pcs cases boxes kg g grams tons tonnes lbs litres liters liter litros gallons m kwh"
)
_ENTITY_WORDS = tokenize_heading(
    "receipt invoice ticket transaction document doc customer client account serial zip postcode store till cashier "
    "batch barcode ean reference ref beleg belegnummer belegnr bon bonnummer rechnung kunde facture factura recibo"
)
_TIME_OF_WEEK_WORDS = tokenize_heading("hour hours minute weekday weekend dow")
NON_DEMAND_WORDS = (
    PERIOD_WORDS
    | IDENTIFIER_WORDS
    | _TIME_OF_WEEK_WORDS
    | tokenize_heading("row rows rowname rownames index unnamed n line note notes comment comments")
    | tokenize_heading("min max minimum maximum mean avg average median std sd total sum")
    | tokenize_heading("price cost revenue holiday promo promotion flag temperature stock inventory forecast")
)


def has_keyword(heading: str, keywords: set[str]) -> bool:
    """Return whether any word of `heading` is in `keywords`."""
    return not tokenize_heading(heading).isdisjoint(keywords)


def is_plain_item_heading(heading: str) -> bool:
    """Return whether a heading is a word for "item", with at most a word for "number" or "code"."""
    words = tokenize_heading(heading) - IDENTIFIER_WORDS - {"code"}
    return len(words) == 1 and words <= PLAIN_ITEM_WORDS and not re.search(r"\d", heading)


def is_plain_quantity_heading(heading: str) -> bool:
    """Return whether a heading is a word for "quantity", with at most the word "sold" or "sales"."""
    words = tokenize_heading(heading) - {"sold", "sales"}
    return len(words) == 1 and words <= _PLAIN_QUANTITY_WORDS and not re.search(r"\d", heading)


def is_majority_match(table: InputTable, column: str, predicate: Callable[[Cell], object]) -> bool:
    """Return whether most of a sample of a column's non-blank cells satisfy `predicate`.

    With a majority vote, a single typo is reported as an invalid cell and does not change the inferred layout.
    """
    cells = table.body[column]
    stride = max(1, len(cells) // 50)
    if (cells.iloc[::stride] == "").any():
        cells = cells[cells != ""]
    sample = [cell for cell in cells.iloc[::stride] if not numbers.is_blank(cell)]
    return 2 * sum(bool(predicate(cell)) for cell in sample) > len(sample)


def is_numeric_column(table: InputTable, column: str) -> bool:
    """Return whether most cells of `column` are numbers, or formulas that failed to compute one."""
    return is_majority_match(table, column, lambda cell: numbers.is_number(cell) or cell in numbers.SPREADSHEET_ERRORS)


def is_date_column(table: InputTable, column: str) -> bool:
    """Return whether most cells of `column` are dates."""
    return is_majority_match(table, column, dates.is_date)


def is_populated_column(table: InputTable, column: str) -> bool:
    """Return whether more than half of the cells of `column` are non-empty."""
    return bool((table.body[column] != "").mean() > 0.5)


def is_non_demand_column(table: InputTable, column: str) -> bool:
    """Return whether a column has a non-demand heading, or contains weekday or month names."""
    words = tokenize_heading(column)
    cells = table.body[column]
    if words & QUANTITY_WORDS and not words & (NON_DEMAND_WORDS - PERIOD_WORDS - {"total", "no", "num", "number", "n"}):
        return False
    if words & (NON_DEMAND_WORDS - {"t", "n"}) or column.casefold() in ("#", "t", "n", "seq", "obs", "idx", "pos"):
        return True
    return dates.is_calendar_name(cells.iloc[0]) and all(map(dates.is_calendar_name, cells.unique()))


def is_counter_column(table: InputTable, column: str) -> bool:
    """Return whether a column without a quantity heading increases by 1 in each row, as row numbers do."""
    cells = table.body[column]
    return (
        table.body.shape[1] > 1
        and not has_keyword(column, QUANTITY_WORDS)
        and dates.is_consecutive_sequence(cells)
        and (int(cells.iloc[0]) <= 1 or len(cells) > 8)
    )


def is_identifier_column(table: InputTable, column: str, times: pd.Series | None, item_columns: list[str]) -> bool:
    """Return whether a numeric column of order lines may have receipt or customer numbers instead of quantities."""
    cells = table.body[column]
    is_long = bool(item_columns) or (times is not None and not times.is_unique)
    if not is_long or not all(str(cell).isdecimal() and len(str(cell)) < 19 for cell in cells.unique()):
        return False
    values = cells.astype("int64")
    words = tokenize_heading(column) - IDENTIFIER_WORDS - {"sales", "code"}
    if words and words <= _ENTITY_WORDS:
        return bool(values.min() > 0)
    if times is None or values.nunique() < 5 or has_keyword(column, _MEASURE_WORDS):
        return False
    # Under an unknown heading, order lines' quantities include small numbers and do not rise with the date.
    day_ranges = values.groupby(times).agg(["min", "max"]).stack()
    if values.min() < 100 and not (times.nunique() > 2 and day_ranges.is_monotonic_increasing):
        return False
    rows_per_item = table.body.groupby([*item_columns, times]).size().groupby(item_columns or (lambda _: 0))
    return bool(rows_per_item.max().max() > 1 or rows_per_item.size().mean() < 0.5 * times.nunique())


def is_item_code_column(column: str, candidates: list[str]) -> bool:
    """Return whether a heading denotes part numbers, as opposed to one item's demand such as "Product A"."""
    words = tokenize_heading(column)
    has_only_generic_words = bool(words & ITEM_WORDS) and words <= ITEM_WORDS | NON_DEMAND_WORDS
    return has_only_generic_words and not re.search(r"\d", column) and len(candidates) > 1


def is_determined_by(cells: pd.Series, keys: pd.Series) -> bool:
    """Return whether `cells` has a single value for each value of `keys`."""
    return bool(cells.groupby(keys).nunique().max() == 1)


def find_date_columns(table: InputTable, candidates: list[str]) -> list[str]:
    """Return the date column, or the columns of the date's components, or an empty list.

    Raises:
        InputError: If several of `candidates` could be the date.
    """

    def has_compact_dates(column: str) -> bool:
        has_other_role = has_keyword(column, ITEM_WORDS | IDENTIFIER_WORDS | QUANTITY_WORDS)
        return not has_other_role and all(map(dates.is_compact_date, table.body[column].unique()))

    def find_component(keywords: set[str]) -> list[str]:
        excluded_words = QUANTITY_WORDS | (PERIOD_WORDS - keywords)
        return [name for name in candidates if has_keyword(name, keywords) and not has_keyword(name, excluded_words)][
            :1
        ]

    def has_date_heading(column: str) -> bool:
        words = tokenize_heading(column)
        return bool(words) and (words <= PERIOD_WORDS or "date" in words)

    columns = [column for column in candidates if is_date_column(table, column)]
    if not columns:
        year, quarter, month, week, day = map(
            find_component, (YEAR_WORDS, QUARTER_WORDS, MONTH_WORDS, WEEK_WORDS, DAY_WORDS)
        )
        within_year = month + day if month and day else week or month or quarter
        if year and within_year and not has_compact_dates(within_year[0]):
            return year + within_year
        columns = [
            name for name in candidates if dates.is_compact_date(table.body[name].iloc[0]) and has_compact_dates(name)
        ]
    if not columns:
        columns = [
            name
            for name in candidates
            if has_date_heading(name) and is_majority_match(table, name, lambda cell: re.search(r"\d", str(cell)))
        ]
    if len(columns) > 1:
        advice = f"choose with {format_option('date')}, repeated if the date has several components"
        table.raise_error(f"the date could be any of {format_names(columns)}; {advice}")
    return columns


def parse_date_columns(table: InputTable, columns: list[str]) -> pd.Series:
    """Return each row's date or period number, from one column or from the columns of its components."""
    cells = table.body[columns[0]]
    for column in columns[1:]:
        component = table.body[column].astype(str)
        if has_keyword(column, WEEK_WORDS | QUARTER_WORDS):
            prefix = "w" if has_keyword(column, WEEK_WORDS) else "q"
            component = prefix + component.str.replace(r"\D", "", regex=True)
        cells = cells.astype(str) + "-" + component
    return table.parse_periods(cells.rename(f"column {format_names(columns)}"), has_keyword(columns[-1], WEEK_WORDS))


def find_date_derived_columns(table: InputTable, times: pd.Series, candidates: list[str]) -> list[str]:
    """Return the candidates that are a component of the date or, if dates repeat, have one value per date."""
    body = table.body
    candidates = [column for column in candidates if not has_keyword(column, QUANTITY_WORDS)]
    if times.nunique() < 3:
        return []
    if len(times) >= 2 * times.nunique():
        return [name for name in candidates if body[name].nunique() > 1 and is_determined_by(body[name], times)]
    if not pd.api.types.is_datetime64_dtype(times) or len(times) < 8:  # fewer rows may match by chance
        return []
    fields = times.dt
    weekday = fields.day_of_week
    components = [fields.year, fields.quarter, fields.month, fields.isocalendar().week, fields.day, fields.day_of_year]
    components += [(weekday + shift) % 7 + base for shift in (0, 1) for base in (0, 1)]
    components += [weekday >= 5, weekday < 5]
    sequences = {tuple(component.astype(int).astype(str)) for component in components if component.nunique() > 1}
    # A count from the first of the month is also an item's rising sales, unless its heading is an abbreviation.
    candidates = [
        name
        for name in candidates
        if len(name) <= 3 or has_keyword(name, PERIOD_WORDS) or not is_counter_column(table, name)
    ]
    first_values = {sequence[0] for sequence in sequences}
    return [
        name
        for name in candidates
        if str(body[name].iloc[0]) in first_values and tuple(body[name].astype(str)) in sequences
    ]


def find_key_columns(table: InputTable, times: pd.Series, item_columns: list[str], candidates: list[str]) -> list[str]:
    """Return the candidates, such as a store number, that make the rows of each date and item unique.

    A key's values recur on most dates, unlike those of a quantity or an invoice number.
    """
    if not candidates:
        return []
    frame = table.body[[*item_columns, *candidates]]

    def count_groups(*keys: str | pd.Series) -> int:
        return int(frame.groupby(list(keys)).ngroups)

    key_columns: list[str] = []
    for column in candidates:
        group_count = count_groups(*item_columns, *key_columns, times)
        if group_count < len(frame) and not has_keyword(column, QUANTITY_WORDS | _TIME_OF_WEEK_WORDS | PERIOD_WORDS):
            extended_key = [*item_columns, *key_columns, column]
            splits_groups = count_groups(*extended_key, times) > group_count
            if splits_groups and 0.6 * count_groups(*extended_key) * times.nunique() <= len(frame):
                key_columns.append(column)
    is_unique = count_groups(*item_columns, *key_columns, times) == len(frame)
    return key_columns if is_unique and times.nunique() > 1 else []
