"""Formatting that every output format shares."""

import re
lazy from unicodedata import category, east_asian_width

from leakcheck.core.inputs import format_path
from leakcheck.findings import Finding, LeakImpact, Location
from leakcheck.results.paths import convert_paths
from leakcheck.results.result import Result
from leakcheck.spec import catalog

# The zero-width non-joiner and joiner are part of the spelling of Persian, Indic scripts and emoji.
_JOINERS = "\u200c\u200d"
# The Unicode blocks of the right-to-left scripts.
_RIGHT_TO_LEFT = r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
# A word ends at a space, or at punctuation that messages put between names. It may hold a pair of parentheses.
_WORD_PART = r"(?:[^\s,;:()`]|\([^\s,;:()`]*\))"
_RIGHT_TO_LEFT_WORD = rf"(?={_WORD_PART}*?\(?{_RIGHT_TO_LEFT}){_WORD_PART}++"
_RIGHT_TO_LEFT_PHRASE = rf"(?<![^\s,;:(`]){_RIGHT_TO_LEFT_WORD}(?:\s{_RIGHT_TO_LEFT_WORD})*"


def make_paths_relative(result: Result) -> Result:
    """Return `result` with display paths, relative to the working directory. Call it before any renderer."""
    return convert_paths(result, format_path)


def format_prose(text: str) -> str:
    """Return a message that may hold the user's names, for display. Code and text to copy need `escape_unprintable`."""
    return isolate_right_to_left(escape_unprintable(text))


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that `text` cannot move the cursor, start a line or reorder terminal output."""
    if text.isprintable():
        return text
    return "".join(
        character if _is_ordinary_text(character) else character.encode("unicode_escape").decode()
        for character in text.replace("\t", "    ")
    )


def isolate_right_to_left(text: str) -> str:
    """Put each right-to-left phrase between U+2068 and U+2069, which terminals and browsers read as `<bdi>`.

    Otherwise a list of such names is displayed in reverse. Call it after `escape_unprintable`, which escapes both.
    """
    return text if text.isascii() else re.sub(_RIGHT_TO_LEFT_PHRASE, "\u2068\\g<0>\u2069", text)


def measure_width(text: str) -> int:
    """Return the terminal columns of `text`: two for an East Asian wide character, none for a combining mark."""
    if text.isascii():
        return len(text)
    spacing_characters = (character for character in text if category(character) not in ("Mn", "Me", "Cf"))
    return sum(1 + (east_asian_width(character) in ("W", "F")) for character in spacing_characters)


def _is_ordinary_text(character: str) -> bool:
    return character.isprintable() or character in _JOINERS or category(character) == "Zs"


def format_location(location: Location, relative_to: Location | None = None) -> str:
    """Format `location` as 'model.ipynb, cell 4, line 2'. Omit the path if it equals that of `relative_to`."""
    is_same_file = relative_to is not None and relative_to.path == location.path and location.line
    cell = f"cell {location.cell}" if location.cell else None
    line = f"line {location.line}" if location.line else None
    return ", ".join(filter(None, [None if is_same_file else location.path, cell, line]))


def get_fix(finding: Finding) -> str:
    """Return the fix of `finding`, or else that of its rule."""
    return finding.fix or catalog.load_rule(finding.rule).fix


def format_leak_impact(impact: LeakImpact) -> str:
    """Format the scores with and without a leak, and the interval of their difference."""
    return (
        f"{impact.measure} {impact.as_split:.2f} as split, {impact.without:.2f} without {impact.removed} "
        f"(a reference model {impact.scored_on}; "
        f"95% interval of the difference {impact.low:.2f} to {impact.high:.2f})"
    )
