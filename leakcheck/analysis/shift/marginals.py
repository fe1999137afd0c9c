"""The binned marginal distribution of each feature in the two samples of each sample pair."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.analysis.shift.sample_pairs import SamplePair, SamplePairs
from leakcheck.core.facts import fact
from leakcheck.stats.arrays import Floats
from leakcheck.stats.bins import BinnedColumn, bin_categories, bin_flag_block, bin_number_block, bin_numbers
from leakcheck.stats.blockwise import LARGE_BLOCK_VALUES, iter_block_slices
from leakcheck.tables.columns import Column

# These strings appear in reports as `evidence.aspect`.
type Flag = Literal["is blank", "holds digits", "holds capitals", "goes beyond ASCII"]
type Aspect = Literal["values", "levels", "length", "vocabulary", "norm", "direction", "isolation"] | Flag

MISSING_FLAG: Flag = "is blank"
TEXT_FLAG_PATTERNS: dict[Flag, str] = {
    "holds digits": "[0-9]",
    "holds capitals": "[A-Z]",
    "goes beyond ASCII": r"[^\x00-\x7f]",
}
# A prefix of this length is enough to show a text's character classes.
MAX_TEXT_CHARACTERS = 200


class Marginal(Struct, frozen=True, eq=False):
    """The distribution of one aspect of a column: its values, a number derived from them, or a binary flag."""

    name: str
    aspect: Aspect
    binned: BinnedColumn

    @property
    def is_flag(self) -> bool:
        return self.aspect == MISSING_FLAG or self.aspect in TEXT_FLAG_PATTERNS


class Marginals(Struct, frozen=True):
    """The marginals that can differ: those with rows in both samples, and more than one value."""

    by_sample_pair: Mapping[SamplePair, tuple[Marginal, ...]]


@fact
def bin_features(sample_pairs: SamplePairs) -> Marginals:
    """Bin every aspect of every feature, in every sample pair."""
    return Marginals({pair: tuple(iter_comparable_marginals(pair)) for pair in sample_pairs.all_pairs})


def iter_comparable_marginals(sample_pair: SamplePair) -> Iterator[Marginal]:
    """Yield the marginals of every feature that can differ."""
    features = sample_pair.features
    for block in iter_block_slices(len(features), len(sample_pair.row_indices), LARGE_BLOCK_VALUES):
        marginals = iter_marginals(features[block], sample_pair)
        yield from (marginal for marginal in marginals if marginal.binned.is_comparable)


def iter_marginals(columns: Sequence[Column], sample_pair: SamplePair) -> Iterator[Marginal]:
    """Yield each aspect of each of `columns`, including those that cannot differ."""
    is_current = sample_pair.design.is_current
    is_missing = np.array([sample_pair.sample.is_missing(column.name) for column in columns])
    has_missing = is_missing.any(axis=1)
    missing_codes = is_missing[has_missing].take(sample_pair.row_indices, axis=1).view(np.int8)
    missing_flags = iter(bin_flag_block(missing_codes, is_current) if len(missing_codes) else ())
    values = [sample_pair.get_numbers(column.name) for column in columns if column.kind == "number"]
    numbers = iter(bin_number_block(np.array(values), is_current) if values else ())
    for column, is_incomplete in zip(columns, has_missing.tolist(), strict=True):
        if is_incomplete:
            yield Marginal(column.name, MISSING_FLAG, next(missing_flags))
        if column.kind == "number":
            yield Marginal(column.name, "values", next(numbers))
        elif column.kind == "category":
            yield Marginal(column.name, "levels", bin_categories(sample_pair.get_codes(column.name), is_current))
        elif column.kind == "text":
            yield from _iter_text_marginals(column.name, sample_pair)


def _iter_text_marginals(name: str, sample_pair: SamplePair) -> Iterator[Marginal]:
    is_current = sample_pair.design.is_current
    yield Marginal(name, "length", bin_numbers(compute_text_lengths(name, sample_pair), is_current))
    prefixes = pc.utf8_slice_codeunits(sample_pair.sample.get_categories(name).dictionary, 0, MAX_TEXT_CHARACTERS)
    matches = [pc.match_substring_regex(prefixes, pattern) for pattern in TEXT_FLAG_PATTERNS.values()]
    flags = np.array([_map_to_rows(entry_flags, name, sample_pair) for entry_flags in matches])
    all_binned = bin_flag_block(np.nan_to_num(flags, nan=-1).astype(np.int8), is_current)
    yield from (Marginal(name, flag, binned) for flag, binned in zip(TEXT_FLAG_PATTERNS, all_binned, strict=True))


def compute_text_lengths(name: str, sample_pair: SamplePair) -> Floats:
    """Return the character count of the column `name` in each row, or NaN for a missing value."""
    return _map_to_rows(pc.utf8_length(sample_pair.sample.get_categories(name).dictionary), name, sample_pair)


def _map_to_rows(entry_values: pa.Array, name: str, sample_pair: SamplePair) -> Floats:
    categories = sample_pair.sample.get_categories(name)
    return categories.map_to_rows(entry_values.to_numpy(zero_copy_only=False))[sample_pair.row_indices]
