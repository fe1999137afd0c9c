"""The distribution of one compared column in the reference sample."""

from functools import cached_property

import numpy as np
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.analysis.overlap.record import ComparisonField, hash_normalized_values, normalize_numbers
from leakcheck.analysis.overlap.strings import TermWeights, normalize_text
from leakcheck.analysis.overlap.text.tokens import Tokenizer
from leakcheck.stats.arrays import Floats, find_run_starts
from leakcheck.stats.information import ValueFrequencies
from leakcheck.tables.rows import Rows

# A string tolerates one typo per this many characters, so shorter ones are compared exactly.
CHARACTERS_PER_EDIT = 4
# A column is blocked by token if more than this fraction of its first distinct values have several tokens.
MIN_MULTIWORD_FRACTION = 0.2
MULTIWORD_SAMPLE_SIZE = 100
# Differences between numbers up to this magnitude cannot overflow.
MAX_COMPARED_MAGNITUDE = 1e150


class FieldStats(Struct, frozen=True, dict=True):
    """The distribution of one field in the reference sample. Each statistic is computed on first use."""

    field: ComparisonField
    reference_rows: Rows
    # Only for prose, whose partial matches are left to text matching.
    prose_tokenizer: Tokenizer | None

    @cached_property
    def frequencies(self) -> ValueFrequencies:
        return ValueFrequencies.from_sample(hash_normalized_values(self.reference_rows, self.field.name))

    @cached_property
    def sorted_values(self) -> Floats:
        values = normalize_numbers(self.reference_rows.get_numbers(self.field.name))
        return np.sort(values[~np.isnan(values)])

    @cached_property
    def rank_table(self) -> tuple[Floats, NDArray[np.int32]]:
        """The sorted distinct values followed by NaN, and the number of values that precede each."""
        values = np.append(self.sorted_values, np.nan)
        starts = find_run_starts(values)
        return values[starts], starts.astype(np.int32)

    @cached_property
    def median_and_mad(self) -> tuple[float, float]:
        """The median and the median absolute deviation of the finite values."""
        finite = self.sorted_values[np.isfinite(self.sorted_values)]
        values = finite.clip(-MAX_COMPARED_MAGNITUDE, MAX_COMPARED_MAGNITUDE)
        if not len(values):
            return 0, 1
        # Values equal to the median are excluded, since a dominant value would make the deviation 0.
        median = float(values[len(values) // 2])
        deviations = np.abs(values[values != median] - median)
        return median, max(float(np.median(deviations)), 1 / MAX_COMPARED_MAGNITUDE) if len(deviations) else 1

    @cached_property
    def midpoints(self) -> Floats:
        """For each finite value in sorted order, the midpoint to the next larger value."""
        finite = self.sorted_values[np.isfinite(self.sorted_values)]
        ends = np.append(find_run_starts(finite), len(finite))
        next_indices = np.repeat(ends[1:], np.diff(ends)).clip(max=len(finite) - 1)
        midpoints: Floats = finite / 2 + finite[next_indices] / 2
        return midpoints

    @cached_property
    def is_multiword(self) -> bool:
        """Whether the values often have several tokens."""
        if not self.is_name:
            return False
        texts = normalize_text(self.reference_rows.get_categories(self.field.name).dictionary[:MULTIWORD_SAMPLE_SIZE])
        return (
            self.field.column.kind == "text"
            or np.asarray(pc.match_substring(texts, " ")).mean() > MIN_MULTIWORD_FRACTION
        )

    @cached_property
    def term_weights(self) -> TermWeights:
        categories = self.reference_rows.get_categories(self.field.name)
        return TermWeights.from_texts(categories.dictionary, categories.count_values(), self.prose_tokenizer)

    @property
    def is_continuous(self) -> bool:
        column = self.field.column
        return column.storage_type in ("number", "date") and column.kind != "id" and column.role != "target"

    @property
    def is_name(self) -> bool:
        """Whether the values are names, titles or addresses, for which an approximate match is evidence."""
        return not self.prose_tokenizer and self.is_fuzzy_text

    @cached_property
    def is_fuzzy_text(self) -> bool:
        """Whether the values are names or prose, which are compared approximately."""
        column = self.field.column
        if column.storage_type != "label" or not (self.field.is_high_cardinality or column.kind == "text"):
            return False
        lengths = np.asarray(pc.utf8_length(self.reference_rows.get_categories(self.field.name).dictionary))
        return len(lengths) > 0 and float(lengths.mean()) > CHARACTERS_PER_EDIT
