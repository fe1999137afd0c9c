"""Mergeable statistics of numeric lists, which decide whether they are vectors, token ids or tags."""

import math
from collections import Counter
from collections.abc import Mapping
from copy import replace

import numpy as np
from msgspec import Struct, field

from leakcheck.core.patterns import compile_lazily
from leakcheck.readers.lists import MIN_SEQUENCE_LENGTH
from leakcheck.readers.raw import RawLists
from leakcheck.stats.arrays import Ints

# PyTorch's `ignore_index`, which pads the labels of a language model. No token id is lower.
MIN_TOKEN_ID = -100
# Pixels and quantized embeddings fit in a byte. Padded integers above that are token ids.
MAX_BYTE_VALUE = 255
# Without padding, integers are token ids if they reach the size of a small vocabulary.
MIN_VOCABULARY_SIZE = 5_000
# A token rarely follows itself, whereas a vector of counts has runs of zeros.
MAX_TOKEN_REPEAT_FRACTION = 0.1
# Lists are padded if at least this fraction start or end with a run of the same value.
MIN_PADDED_FRACTION = 0.2

_TOKEN_NAME = compile_lazily(r"(?i)(^|[\W_])(ids|tokens?)$")


class ListStats(Struct, frozen=True):
    """Counts of one column's numeric lists. They are merged by addition."""

    # The number of lists of each length, and the position of the first. Length 0 stands for a value that is no list.
    length_counts: Counter[int] = field(default_factory=Counter)
    first_positions: Mapping[int, int] = field(default_factory=dict)
    has_fractions: bool = False
    min_value: float = math.inf
    max_value: float = -math.inf
    # By value, the number of runs of it at either end of a list.
    padding_counts: Counter[float] = field(default_factory=Counter)
    # The elements that are not in such a run, and those of them that equal their predecessor.
    inner_count: int = 0
    repeat_count: int = 0

    def __add__(self, other: ListStats) -> ListStats:
        if not (self.first_positions and other.first_positions):
            return self if self.first_positions else other
        return ListStats(
            self.length_counts + other.length_counts,
            {**other.first_positions, **self.first_positions},
            self.has_fractions or other.has_fractions,
            min(self.min_value, other.min_value),
            max(self.max_value, other.max_value),
            self.padding_counts + other.padding_counts,
            self.inner_count + other.inner_count,
            self.repeat_count + other.repeat_count,
        )

    def shift_positions(self, offset: int) -> ListStats:
        """Return a copy with `offset` added to the positions."""
        positions = {length: position + offset for length, position in self.first_positions.items()}
        return replace(self, first_positions=positions) if positions else self

    @property
    def count(self) -> int:
        return self.length_counts.total()

    @property
    def dimension(self) -> int:
        """The length of most lists, or 0 if no length has a majority."""
        return next((length for length, count in self.length_counts.items() if 2 * count > self.count), 0)

    @property
    def padding_value(self) -> float | None:
        """The value that pads the lists, if any does."""
        value, count = max(sorted(self.padding_counts.items()), key=lambda item: item[1], default=(None, 0))
        return value if count >= MIN_PADDED_FRACTION * self.count else None

    def are_vectors(self, name: str) -> bool:
        """Return whether the lists of the column `name` are points in one space."""
        if self.has_fractions and self.dimension >= MIN_SEQUENCE_LENGTH:
            return True
        # Other lists may share a length by coincidence or by truncation, so all must have it.
        min_dimension = 2 if self.has_fractions else MIN_SEQUENCE_LENGTH
        return len(self.length_counts) == 1 and self.dimension >= min_dimension and not self.are_tokens(name)

    def are_tokens(self, name: str) -> bool:
        """Return whether the lists of the column `name` are sequences of token ids."""
        if self.has_fractions or self.min_value < MIN_TOKEN_ID or self.max_value <= 1:
            return False
        min_max_value = MIN_VOCABULARY_SIZE if self.padding_value is None else MAX_BYTE_VALUE
        has_few_repeats = self.repeat_count < MAX_TOKEN_REPEAT_FRACTION * self.inner_count
        return bool(_TOKEN_NAME.search(name)) or (self.max_value > min_max_value and has_few_repeats)


def compute_list_stats(lists: RawLists) -> ListStats:
    """Return the statistics of one chunk's `lists`."""
    is_present = lists.lengths > 0
    row_indices = np.flatnonzero(is_present | (lists.others.codes >= 0) if lists.others else is_present)
    lengths, first_indices, counts = np.unique(lists.lengths[row_indices], return_index=True, return_counts=True)
    values = lists.values
    stats = ListStats(
        Counter({length: count for length, count in zip(lengths.tolist(), counts.tolist(), strict=True) if length}),
        dict(zip(lengths.tolist(), row_indices[first_indices].tolist(), strict=True)),
        has_fractions=values.dtype.kind == "f" and bool((np.floor(values) < values).any()),
    )
    if stats.has_fractions or not len(values):
        return stats
    stats = replace(stats, min_value=float(np.fmin.reduce(values)), max_value=float(np.fmax.reduce(values)))
    if not (stats.min_value >= MIN_TOKEN_ID and stats.max_value > 1):
        return stats
    ends = np.cumsum(lists.lengths[is_present])
    starts = ends - lists.lengths[is_present]
    run_starts = _find_run_starts(values, starts)
    run_lengths = np.diff(run_starts, append=len(values))
    end_runs = np.union1d(np.searchsorted(run_starts, starts), np.searchsorted(run_starts, ends) - 1)
    padding_runs = end_runs[run_lengths[end_runs] > 1]
    inner_count = len(values) - int(run_lengths[padding_runs].sum())
    return replace(
        stats,
        padding_counts=Counter(values[run_starts[padding_runs]].tolist()),
        inner_count=inner_count,
        repeat_count=inner_count - (len(run_starts) - len(padding_runs)),
    )


def _find_run_starts(values: np.ndarray, list_starts: Ints) -> Ints:
    """Return the index of the first element of each run of equal values. No run spans two lists."""
    is_start = np.append(True, values[1:] != values[:-1])
    is_start[list_starts] = True
    return np.flatnonzero(is_start)
