"""Finds a run of periods that a series enters and leaves by jumps far larger than its other changes.

A slow series has few independent levels, so no level is surprising. Its changes between periods are many, though.
"""

from typing import NamedTuple

import numpy as np

from leakcheck.stats.arrays import Floats, argsort_descending

# The tail is fitted to this fraction of the other changes, and needs a minimum of them.
TAIL_FRACTION = 0.15
MIN_TAIL_CHANGES = 4
# This many of the largest rises, and of the largest falls, are tried as boundaries.
BOUNDARY_COUNT = 3
# Every period of a run lies at least this fraction of the smaller jump beyond the periods on either side.
MIN_PLATEAU_FRACTION = 0.3
# A jump exceeds the reference's changes by this ratio, except for those of one earlier incident.
MIN_JUMP_RATIO = 1.5
MAX_PRECEDENTS = 2
# The jumps around a shorter run can have one cause, such as a storm, and count as one.
MIN_TWO_JUMP_PERIODS = 3


class JumpRun(NamedTuple):
    """Indices into the series, 1 if it is higher there or else -1, and a p-value adjusted for all runs."""

    indices: range
    direction: int
    p_value: float


def find_jump_run(series: Floats, reference_changes: Floats, is_logarithm: bool) -> JumpRun | None:
    """Return the most significant run of `series`. `reference_changes` are more changes of the same process.

    If `is_logarithm`, the sizes of changes have an exponential tail. Otherwise theirs is heavier.
    """
    changes = np.diff(series)
    runs = [
        JumpRun(indices, direction, _compute_p_value(changes, reference_changes, indices, is_logarithm))
        for direction in (1, -1)
        for indices in _list_plateaus(direction * series)
    ]
    return min(runs, key=lambda run: run.p_value, default=None)


def _list_plateaus(series: Floats) -> list[range]:
    """Return the runs between a large rise, or the start, and a large fall, or the end, that stay high."""
    changes = np.diff(series)
    starts, stops = ((argsort_descending(sign * changes)[:BOUNDARY_COUNT] + 1).tolist() for sign in (1, -1))
    plateaus = []
    for indices in (range(start, stop) for start in (0, *starts) for stop in (*stops, len(series)) if start < stop):
        edges = [(inner, outer) for inner, outer in _list_edges(indices) if 0 <= outer < len(series)]
        if edges and (jump := min(series[inner] - series[outer] for inner, outer in edges)) > 0:
            margin = series[indices].min() - max(series[outer] for _, outer in edges)
            plateaus += [indices] * bool(margin >= MIN_PLATEAU_FRACTION * jump)
    return plateaus


def _list_edges(indices: range) -> list[tuple[int, int]]:
    return [(indices[0], indices[0] - 1), (indices[-1], indices[-1] + 1)]


def _compute_p_value(changes: Floats, reference_changes: Floats, indices: range, is_logarithm: bool) -> float:
    """Return the probability of such jumps at the ends of any run, from the tail of the other changes."""
    boundaries = [index for index in (indices.start - 1, indices.stop - 1) if 0 <= index < len(changes)]
    # A fault that starts within a period spreads its jump over two changes.
    is_other = np.abs(np.arange(len(changes))[:, None] - np.array(boundaries)).min(axis=1) > 1
    is_other[indices.start : indices.stop - 1] = False
    others, jumps = np.sort(np.abs(np.append(reference_changes, changes[is_other]))), np.abs(changes[boundaries])
    tail_count = int(TAIL_FRACTION * len(others))
    if tail_count < MIN_TAIL_CHANGES or others[-tail_count - 1] <= 0:
        return 1.0
    precedents = np.sort(np.abs(reference_changes))[-MAX_PRECEDENTS - 1 : -MAX_PRECEDENTS]
    if jumps.min() <= MIN_JUMP_RATIO * max([others[-tail_count - 1], *precedents]):
        return 1.0
    has_two_jumps = len(jumps) == 2 and len(indices) >= MIN_TWO_JUMP_PERIODS
    sizes = np.append(others[-tail_count - 1 :], jumps if has_two_jumps else jumps.min())
    # The excesses are exponential on this scale: one jump has a power-law tail, and two have a Weibull tail.
    scaled = sizes if is_logarithm else np.sqrt(sizes) if has_two_jumps else np.log(sizes)
    other_excesses, excesses = np.split(scaled[1:] - scaled[0], [tail_count])
    ratio = excesses.sum() / max(float(other_excesses.sum()), 1e-9)
    run_count = len(changes) * (len(indices) * np.log(len(changes) + 2) if has_two_jumps else MIN_TWO_JUMP_PERIODS)
    return float(min(TAIL_FRACTION ** len(excesses) * (1 + ratio) ** -tail_count * run_count, 1))
