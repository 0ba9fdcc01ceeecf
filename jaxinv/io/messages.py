"""Fragments of the error messages and descriptions of input files."""

import shlex
from collections.abc import Sequence

_MAX_LISTED_NAMES = 12


def format_option(option: str, value: str = "NAME") -> str:
    """Format an option for both the command line and Python."""
    return f"--{option.replace('_', '-')} {value} (in Python or a spec: {option})"


def format_repeated_option(option: str, values: Sequence[str]) -> str:
    """Format an option with one or more literal values, quoted for a shell."""
    return format_option(option, f" --{option} ".join(map(shlex.quote, values)))


def format_names(names: Sequence[object]) -> str:
    """Format the first few names in quotes, followed by the count of the rest."""
    text = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def format_period(period: object) -> str:
    """Format a period number or a timestamp, omitting the time if it is midnight."""
    return str(period).removesuffix(" 00:00:00")


def pluralize_noun(noun: str, count: int) -> str:
    """Append an "s" to `noun` if `count` is greater than 1."""
    return f"{noun}s" if count > 1 else noun
