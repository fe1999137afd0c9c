"""Shortens labels to a width, and keeps those of one chart distinct."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, takewhile

from leakcheck.output.html.canvas import estimate_text_width, truncate_to_width

# A distinguishing part starts after one of these, if that is near the first differing character.
_SEPARATORS = " _-./:"
MAX_CONTEXT_CHARACTERS = 4


def truncate_labels(labels: Iterable[str], pixels: float) -> list[str]:
    """Truncate `labels` to about `pixels` wide. Different labels stay different, as in "lightgbm…v1"."""
    labels = list(labels)
    truncated = {label: truncate_to_width(label, pixels) for label in labels}
    groups: dict[str, list[str]] = {}
    for label, text in truncated.items():
        groups.setdefault(text, []).append(label)
    for group in groups.values():
        if len(group) > 1:
            truncated |= {label: _elide_middle(label, group, pixels) for label in group}
    # Labels that differ in several distant parts are numbered.
    while collisions := {text for text, count in Counter(truncated.values()).items() if count > 1}:
        for number, (label, text) in enumerate(truncated.items(), 1):
            if text in collisions:
                truncated[label] = f"{truncate_to_width(label, pixels - 24)} #{number}"
    return [truncated[label] for label in labels]


def _count_common_prefix(text: str, other_text: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, text, other_text, strict=False)))


def _elide_middle(label: str, group: list[str], pixels: float) -> str:
    """Return the start of `label`, then the part in which it differs from the most similar other one of `group`."""
    index = max(_count_common_prefix(label, other) for other in group if other != label)
    starts = range(min(index, len(label) - 1), max(index - MAX_CONTEXT_CHARACTERS, 0), -1)
    start = next((start for start in starts if label[start - 1] in _SEPARATORS), max(index - 2, 0))
    tail = truncate_to_width(label[start:], pixels * 0.6)
    head_pixels = pixels - estimate_text_width(f"…{tail}")
    head_length = sum(width <= head_pixels for width in accumulate(map(estimate_text_width, label[: int(pixels)])))
    return f"{label[: min(head_length, start)]}…{tail}"
