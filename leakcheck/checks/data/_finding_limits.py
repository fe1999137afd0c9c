"""Limits on the number and the content of findings, which several rules share."""

from collections.abc import Sequence

MAX_CHART_BARS = 8
# A longer value is truncated in a message or a chart's label.
MAX_CATEGORY_CHARACTERS = 40
# With a smaller late fraction, a feature's contribution is mostly legitimate, so no score inflation is estimated.
MIN_LATE_FRACTION_FOR_IMPACT = 0.02


def split_ranked_items[T](ranked: Sequence[T], max_findings: int) -> tuple[Sequence[T], Sequence[T]]:
    """Return the items that get a finding each, and those that share the last of `max_findings`: none, or several."""
    separate_count = len(ranked) if len(ranked) <= max_findings else max_findings - 1
    return ranked[:separate_count], ranked[separate_count:]
