"""Formats counts, lists and numbers for messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

# For each text that `format_list` truncated, the distinct lists that gave it.
type TruncatedLists = dict[str, set[tuple[str, ...]]]

_truncated_lists: ContextVar[TruncatedLists | None] = ContextVar("truncated_lists", default=None)


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return `count` with its noun, as in '1 row' or '1,204 rows'."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def pluralize(count: int, singular: str, plural: str) -> str:
    """Return `singular` if `count` is 1, and otherwise `plural`."""
    return singular if count == 1 else plural


def format_list(names: Sequence[str], max_items: int = 5) -> str:
    """Join `names` as 'a, b and c'. Truncate a long list, as in 'a, b and 40 more'."""
    items = (
        list(names) if len(names) <= max_items else [*names[: max_items - 1], f"{len(names) - max_items + 1:,} more"]
    )
    text = " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
    if len(names) > max_items and (truncated_lists := _truncated_lists.get()) is not None:
        truncated_lists.setdefault(text, set()).add(tuple(map(str, names)))
    return text


@contextmanager
def record_truncated_lists() -> Iterator[TruncatedLists]:
    """Collect what `format_list` truncates in this thread, so that a report can complete any message's lists."""
    truncated_lists: TruncatedLists = {}
    with _truncated_lists.set(truncated_lists):
        yield truncated_lists


def find_full_lists(
    text: str, truncated_lists: TruncatedLists, expected_names: Sequence[str] = ()
) -> tuple[tuple[str, ...], ...]:
    """Return the lists that `text` truncates. Of several with the same text, only `expected_names` is returned."""
    if " more" not in text:
        return ()
    return tuple(
        names
        for truncated_text, candidates in truncated_lists.items()
        if truncated_text in text
        for names in sorted(candidates)
        if len(candidates) == 1 or set(names) == set(expected_names)
    )


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage that reads 0% or 100% only if it is exactly that."""
    if 0 < fraction < 0.001:
        return "under 0.1%"
    if 0.995 <= fraction < 1:
        return "over 99%"
    return f"{fraction:.1%}" if 0 < fraction < 0.1 else f"{fraction:.0%}"


def format_number(value: float) -> str:
    """Format `value` to 4 significant digits, or as an integer with separators from 1,000 up to 1e12."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"
