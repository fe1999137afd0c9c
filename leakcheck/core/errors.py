"""The user-facing exception, and spelling suggestions for its messages."""

import os
from collections.abc import Iterable
lazy from difflib import SequenceMatcher, get_close_matches


class InputError(ValueError):
    """The input cannot be audited. The message names the file, the cause and the fix."""


# A longer list is too long to read in an error message.
MAX_LISTED_NAMES = 12
# A column name may be a cell of a table with no header, so it is quoted only if it is this similar to the
# user's own text, by difflib's ratio. One wrong letter in four scores 0.75.
MIN_COLUMN_SIMILARITY = 0.75
# Up to this length, one typo falls below `MIN_COLUMN_SIMILARITY`, and quoting the match reveals only one letter.
MAX_SHORT_COLUMN_LENGTH = 3


def is_debug_enabled() -> bool:
    """Return whether LEAKCHECK_DEBUG is set, in which case an internal error propagates with its traceback."""
    return bool(os.environ.get("LEAKCHECK_DEBUG"))


def find_closest_match(name: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate most similar to `name`, ignoring case, or None if none is similar."""
    candidates_by_casefold = {candidate.casefold(): candidate for candidate in candidates}
    return next(
        (candidates_by_casefold[match] for match in get_close_matches(name.casefold(), candidates_by_casefold, n=1)),
        None,
    )


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence that suggests the candidate closest to `name`, or lists the candidates if none is close."""
    names = list(candidates)
    if match := find_closest_match(name, names):
        return f"Did you mean {match!r}?"
    terminator = ", ..." if len(names) > MAX_LISTED_NAMES else "."
    return f"Choose from: {', '.join(names[:MAX_LISTED_NAMES])}{terminator}" if names else "There are none here."


def find_similar_column(name: str, columns: Iterable[str]) -> str | None:
    """Return the column that `name` misspells or abbreviates, or None."""
    match = find_closest_match(name, columns)
    if match is None:
        return None
    requested, actual = name.casefold(), match.casefold()
    is_similar = SequenceMatcher(None, requested, actual).ratio() >= MIN_COLUMN_SIMILARITY
    is_short = len(actual) <= MAX_SHORT_COLUMN_LENGTH
    return match if is_similar or is_short or actual.startswith(requested) or requested.startswith(actual) else None


def suggest_column(name: str, columns: Iterable[str]) -> str:
    """Return a hint for the missing column `name`. It never lists `columns`, which may be private values."""
    if match := find_similar_column(name, columns):
        return f"Did you mean {match!r}?"
    return "No column has a similar name. Check the spelling, and that the table has a header row."
