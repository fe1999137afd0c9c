"""The widths and offsets of the windows that are searched, as (start, end) pairs of inclusive offsets."""

from collections.abc import Sequence

import numpy as np

from leakcheck.stats.arrays import Ints

# Windows that end at the row or the one before, or start there, or are centered, have any width up to this.
MAX_WIDTH = 400
# Every offset and width up to this is tried, and beyond it the common ones.
MAX_SHORT_WIDTH = 31
SHORT_WIDTHS = range(2, MAX_SHORT_WIDTH + 1)
COMMON_WIDTHS = (35, 36, 40, 42, 45, 48, 50, 52, 56, 60, 63, 72, 84, 90, 96, 100, 120, 168, 180, 200, 252, 364, 365)
WIDTHS = (*SHORT_WIDTHS, *COMMON_WIDTHS)
# Beyond `MAX_WIDTH`: years of days and trading days, weeks to a year of hours, days of minutes, and round numbers.
LONG_WIDTHS = (500, 504, 576, 672, 720, 730, 744, 756, 1000, 1008, 1095, 1344, 1440, 2000, 2016, 2160, 2880, 4320, 8760)
# A definition that is costly to screen may end this many rows earlier, or as many as `horizon` spans up to `MAX_WIDTH`.
MIN_RECENT_OFFSETS = 14


def count_recent_offsets(first_unknown_offset: int) -> int:
    """Return how many rows earlier a window may end: at least up to the latest value that is known at a row's time."""
    return min(max(1 - first_unknown_offset, MIN_RECENT_OFFSETS), MAX_WIDTH)


def list_windows(widths: Sequence[int], ends: Sequence[int]) -> list[tuple[int, int]]:
    """Return the windows of each of `widths` that stop at each of `ends`."""
    return [(end - width + 1, end) for width in widths for end in ends]


def list_forward_windows(widths: Sequence[int]) -> list[tuple[int, int]]:
    """Return the centered windows, as pandas aligns them, and those that start at the row or the next."""
    return [(start, start + width - 1) for width in widths for start in (-(width // 2), 0, 1)]


def sort_windows(windows: Sequence[tuple[int, int]]) -> Ints:
    """Sort by end and then by width, so that a tie goes to the earliest and narrowest window."""
    return np.array(sorted(set(windows), key=lambda bounds: (bounds[1], -bounds[0])))
