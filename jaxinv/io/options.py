"""Options that resolve the ambiguities of an input file."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Literal, NamedTuple, TypeAlias, get_args, get_type_hints

from jaxinv.errors import InputError, format_suggestions

ColumnNames: TypeAlias = str | int | Sequence[str] | None

_SIGN_FACTORS = {"1": 1, "+1": 1, "positive": 1, "-1": -1, "negative": -1}


class Condition(NamedTuple):
    """A test of whether a row has `value` in `column`, or does not if `is_negated`."""

    column: str
    value: str
    is_negated: bool = False

    def __str__(self) -> str:
        return f"{self.column}{'!=' if self.is_negated else '='}{self.value}"


class Sign(NamedTuple):
    """The parsed option `sign`.

    Attributes:
        factor: The sign of a sale in the file, or None if the user did not give it.
        return_conditions: The conditions that the returns satisfy, whatever their sign.
    """

    factor: int | None = None
    return_conditions: tuple[Condition, ...] = ()


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The options of docs/reading.md. A value of None is inferred from the file."""

    item: ColumnNames = None
    date: ColumnNames = None
    quantity: ColumnNames = None
    context: ColumnNames = None
    period: Literal["day", "week", "month", "quarter", "year"] | None = None
    layout: Literal["long", "lines", "columns", "rows"] | None = None
    date_order: Literal["dmy", "mdy", "ymd", "file", "reverse"] | None = None
    decimal: Literal[".", ","] | None = None
    returns: Literal["net", "ignore"] | None = None
    totals: Literal["skip", "keep"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    where: tuple[Condition, ...] = ()
    sign: Sign = dataclasses.field(default_factory=Sign)
    header_rows: int | None = None
    stray_dates: Literal["reject", "keep"] | None = None

    @property
    def has_positional_periods(self) -> bool:
        """Whether the periods are ordered by their position in the file, whatever their labels."""
        return self.date_order in ("file", "reverse")


def parse_read_options(options: Mapping[str, object]) -> ReadOptions:
    """Validate a user's keyword arguments and return them as `ReadOptions`.

    Raises:
        InputError: If an option is unknown, or its value is not one of its choices.
    """
    type_hints = get_type_hints(ReadOptions)
    for name, value in options.items():
        if name not in type_hints:
            raise InputError(f"unknown option {name!r}; {format_suggestions(name, type_hints)}")
        choices = [
            choice for member in get_args(type_hints[name]) for choice in get_args(member) if isinstance(choice, str)
        ]
        if choices and value not in (None, *choices):
            raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {name}={value!r}")
    header_rows = options.get("header_rows")
    is_row_count = isinstance(header_rows, Integral) and not isinstance(header_rows, bool) and int(header_rows) >= 0
    if header_rows is not None and not is_row_count:
        raise InputError(f"header_rows must be a non-negative integer; got header_rows={header_rows!r}")
    where_entries = _convert_to_list(options.get("where"))
    parsed = {"where": _parse_conditions("where", where_entries), "sign": _parse_sign(options.get("sign"))}
    return ReadOptions(**{**options, **parsed})  # type: ignore[arg-type]


def _convert_to_list(value: object) -> list[object]:
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return list(value)
    return [] if value is None else [value]


def _parse_sign(value: object) -> Sign:
    entries = _convert_to_list(value)
    factors = [_SIGN_FACTORS.get(str(entry).casefold().removesuffix(".0")) for entry in entries]
    if {1, -1} <= set(factors):
        raise InputError(f"sign cannot be both 1 and -1; got sign={value!r}")
    condition_entries = [entry for entry, factor in zip(entries, factors, strict=True) if factor is None]
    return Sign(next(filter(None, factors), None), _parse_conditions("sign", condition_entries))


def _parse_conditions(option: str, entries: list[object]) -> tuple[Condition, ...]:
    """Parse texts such as "Type=Sale" or "Type!=Cancelled", and mappings from a column to one or more values."""
    conditions = []
    for entry in entries:
        if isinstance(entry, Mapping) and all(map(_convert_to_list, entry.values())):
            conditions += [Condition(str(key), str(value)) for key in entry for value in _convert_to_list(entry[key])]
        elif isinstance(entry, str) and (match := re.fullmatch(r"(.+?)(!=|==?)(.*)", entry)):
            conditions.append(Condition(match[1].strip(), match[3].strip(), match[2] == "!="))
        else:
            factors = "1 (positive), -1 (negative), " if option == "sign" else ""
            forms = f"{factors}COLUMN=VALUE, COLUMN!=VALUE or a mapping from columns to values"
            raise InputError(f"{option} must be {forms}; got {option}={entry!r}")
    return tuple(conditions)
