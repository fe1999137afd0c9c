"""Pairs of rows that match in one text or vector value, whichever search found them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from leakcheck.analysis.overlap.cross_split import orient_cross_split_pairs
from leakcheck.analysis.overlap.significance import FALSE_DISCOVERY_RATE
from leakcheck.stats.arrays import Bools, Floats, Ints, find_first_occurrences
from leakcheck.stats.information import apply_benjamini_hochberg
from leakcheck.tables.layout import Comparison
from leakcheck.tables.rows import SegmentIds


class MatchKind(IntEnum):
    """How two values match."""

    SAME_TEXT = 0
    EDITED_TEXT = 1
    # One value lies inside the other, in either direction.
    CONTAINED_TEXT = 2
    # The values share a passage, and each has other text too.
    OVERLAPPING_TEXT = 3
    PARAPHRASE = 4
    CLOSE_VECTOR = 5


class ValueMatches(Struct, frozen=True):
    """Parallel arrays with one entry per likely pair. Either side of a pair may be the held-out one."""

    # Row positions.
    left: Ints
    right: Ints
    left_segment_ids: SegmentIds
    right_segment_ids: SegmentIds
    # Indices into `ValueSearch.columns`.
    left_column_ids: Ints
    right_column_ids: Ints
    # Values of `MatchKind`.
    kinds: Ints
    # From 0 to 1.
    similarity: Floats
    # Minus log2 of the probability that an unrelated row has a match this good. A finding needs a Benjamini-Hochberg
    # discovery among the held-out rows.
    significance_bits: Floats
    # False for a pair that may be two distinct records, which is a warning at most.
    is_certain: Bools

    def __len__(self) -> int:
        return len(self.left)

    @classmethod
    def create_empty(cls) -> Self:
        """Return no pairs."""
        indices, segment_ids, values = np.empty(0, np.int64), np.empty(0, np.int16), np.empty(0)
        return cls(
            indices, indices, segment_ids, segment_ids, indices, indices, indices, values, values, np.empty(0, bool)
        )

    @classmethod
    def concatenate(cls, partials: Sequence[Self]) -> Self:
        """Return the pairs of all `partials`, in order."""
        partials = partials or [cls.create_empty()]
        return cls(*map(np.concatenate, zip(*map(astuple, partials), strict=True)))

    def take(self, selector: Bools | Ints) -> Self:
        """Return the pairs that a mask or indices select."""
        return type(self)(*(values[selector] for values in astuple(self)))

    def swap_sides(self) -> Self:
        """Return the same pairs, with left and right exchanged."""
        sides = (self.right, self.left, self.right_segment_ids, self.left_segment_ids)
        scores = (self.kinds, self.similarity, self.significance_bits, self.is_certain)
        return type(self)(*sides, self.right_column_ids, self.left_column_ids, *scores)

    def select_discoveries(self, test_count: int) -> Self:
        """Apply Benjamini-Hochberg to each left row's first, best pair. Return the pairs that reach its cutoff."""
        best_bits = self.significance_bits[find_first_occurrences(self.left)]
        discoveries = best_bits[apply_benjamini_hochberg(best_bits, test_count, FALSE_DISCOVERY_RATE)]
        return self.take(self.significance_bits >= discoveries.min(initial=np.inf))

    def select_cross_split(self, comparison: Comparison) -> Self:
        """Return the pairs that `comparison` separates, with the training row on the left, best first."""
        forward, backward = orient_cross_split_pairs(comparison, self.left_segment_ids, self.right_segment_ids)
        pairs = self.concatenate([self.take(forward), self.take(backward).swap_sides()])
        return pairs.take(np.lexsort((pairs.left, -pairs.similarity, ~pairs.is_certain)))


@dataclass(frozen=True)
class ValueSearch:
    """The result of one search. Each search is a fact of a subclass, which adds what it did not examine."""

    # The columns that were searched.
    columns: tuple[str, ...]
    matches: ValueMatches

    def test_significance(self, pairs: ValueMatches, test_count: int, alpha: float) -> tuple[bool, bool]:
        """Return whether `pairs`, one for each of some of `test_count` held-out rows, are significant, and certain."""
        bits = pairs.significance_bits
        return (
            bool(apply_benjamini_hochberg(bits, test_count, alpha).any()),
            bool(apply_benjamini_hochberg(bits[pairs.is_certain], test_count, alpha).any()),
        )
