"""The division of the rows into segments, and the train and held-out segments that are compared."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from msgspec import Struct

from leakcheck.stats.arrays import Bools
from leakcheck.tables.rows import Rows, SegmentIds

UNUSED_SEGMENT = -1


class Segment(Struct, frozen=True):
    """The smallest unit of a layout: a whole split, or its rows in one fold or backtest window."""

    split: str
    fold_name: str | None = None


class Fold(Struct, frozen=True):
    """The segments of one fit and its evaluation, named like "test", "fold 3" or "backtest 1"."""

    name: str
    train_segments: tuple[int, ...]
    held_out_segments: tuple[int, ...]


class Comparison(Struct, frozen=True, dict=True):
    """The subject of one finding: two splits as a single fold, or all the folds or backtests together.

    The names fit the sentence "20 rows of {held_out_name} are also in {train_name}".
    """

    train_name: str
    held_out_name: str
    # The value of `Finding.splits`, with the training split first.
    splits: tuple[str, ...]
    folds: tuple[Fold, ...]

    @cached_property
    def train_segments(self) -> tuple[int, ...]:
        return tuple(sorted(set().union(*(fold.train_segments for fold in self.folds))))

    @cached_property
    def held_out_segments(self) -> tuple[int, ...]:
        return tuple(sorted(set().union(*(fold.held_out_segments for fold in self.folds))))

    def is_cross_split(self, train_ids: SegmentIds, held_out_ids: SegmentIds) -> Bools:
        """Return, for each pair of segment ids, whether some fold trains on the first and evaluates on the second."""
        other_id = len(self._cross_split_matrix) - 1
        is_crossing: Bools = self._cross_split_matrix[
            np.minimum(train_ids, other_id), np.minimum(held_out_ids, other_id)
        ]
        return is_crossing

    @cached_property
    def _cross_split_matrix(self) -> Bools:
        """Indexed by train and held-out segment id. The last row and column represent all other segments."""
        size = max(self.train_segments + self.held_out_segments) + 2
        matrix = np.zeros((size, size), bool)
        for fold in self.folds:
            matrix[np.ix_(fold.train_segments, fold.held_out_segments)] = True
        return matrix


class Layout(Struct, frozen=True):
    """The segments and comparisons. Deployment rows have segments, but are never scored and so in no comparison."""

    segments: tuple[Segment, ...]
    comparisons: tuple[Comparison, ...]
    # Maps a partition of the `Table` to each row's index in `segments`, or to `UNUSED_SEGMENT`.
    assign_segments: Callable[[Rows], SegmentIds]

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(segment.split for segment in self.segments))

    def parts_of(self, *splits: str) -> tuple[int, ...]:
        """Return the ids of the segments of `splits`."""
        return tuple(segment_id for segment_id, segment in enumerate(self.segments) if segment.split in splits)

    @property
    def development_segments(self) -> tuple[int, ...]:
        """The segments that may inform modeling decisions."""
        return self.parts_of("train", "validation")
