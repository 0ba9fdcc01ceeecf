"""The error that bad input raises, and the suggestions in its messages."""

import re
from collections.abc import Iterable

MIN_ABBREVIATION_SHARE = 0.6  # the fraction of a name's letters that an abbreviation must have
_MIN_LENGTH_FOR_ONE_EDIT = 3
_MIN_LENGTH_FOR_FIRST_LETTER_EDIT = 6
_MIN_LENGTH_FOR_TWO_EDITS = 9


class InputError(ValueError):
    """Invalid user input. The message names the location, the cause and the fix."""


def format_suggestions(name: object, valid_names: Iterable[str]) -> str:
    """Suggest the valid name that `name` probably misspells, or else list the valid names."""
    valid_names = list(valid_names)
    match = find_intended_name(str(name), valid_names)
    return "choose from " + ", ".join(valid_names[:40]) if match is None else f"did you mean {match!r}?"


def find_intended_name(name: str, valid_names: Iterable[str]) -> str | None:
    """Return the valid name that `name` probably misspells or abbreviates, if there is one.

    Case and separators are ignored. A shared word is not enough: `setup_cost` is no misspelling of `shortage_cost`.
    """
    words = _split_words(name)
    candidates = {valid_name: _split_words(valid_name) for valid_name in valid_names}
    typo_counts = {
        valid_name: count
        for valid_name, valid_words in candidates.items()
        if (count := _count_typos(words, valid_words)) is not None
    }
    if typo_counts:
        return min(typo_counts, key=typo_counts.__getitem__)
    completions = [valid_name for valid_name, valid_words in candidates.items() if _abbreviates(words, valid_words)]
    return completions[0] if len(completions) == 1 else None


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def _abbreviates(words: list[str], valid_words: list[str]) -> bool:
    """Return whether `words` lacks only the last of `valid_words`, and has most of their letters."""
    return words == valid_words[:-1] and len("".join(words)) >= MIN_ABBREVIATION_SHARE * len("".join(valid_words))


def _count_typos(words: list[str], valid_words: list[str]) -> int | None:
    """Return the edit distance between two names, or None if typing errors are unlikely to explain it."""
    if len(words) != len(valid_words):
        words = ["".join(words)]
        valid_words = ["".join(valid_words)]
    total = 0
    for word, valid_word in zip(words, valid_words, strict=True):
        max_edits = _get_max_edits(word, valid_word)
        edit_count = _count_edits(word, valid_word, max_edits)
        if edit_count > max_edits:
            return None
        total += edit_count
    return total


def _get_max_edits(word: str, valid_word: str) -> int:
    """Another number (P14, P13) or, in a short word, another first letter (cost, lost) makes a different name."""
    length = max(len(word), len(valid_word))
    if length < _MIN_LENGTH_FOR_ONE_EDIT or re.findall(r"\d+", word) != re.findall(r"\d+", valid_word):
        return 0
    if length < _MIN_LENGTH_FOR_FIRST_LETTER_EDIT and word[:1] not in valid_word[:2]:
        return 0
    return 1 if length < _MIN_LENGTH_FOR_TWO_EDITS else 2


def _count_edits(first: str, second: str, limit: int) -> int:
    """Count insertions, deletions, substitutions and adjacent transpositions. The result is exact up to `limit`."""
    while first and second and first[0] == second[0]:
        first = first[1:]
        second = second[1:]
    if not first or not second:
        return len(first + second)
    if limit == 0:
        return 1
    remainders = [(first[1:], second), (first, second[1:]), (first[1:], second[1:])]
    if first[:2] == second[1::-1]:
        remainders.append((first[2:], second[2:]))
    return 1 + min(_count_edits(*pair, limit - 1) for pair in remainders)
