"""The coarse features of a column, of which blocking keys are made."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc
from msgspec import Struct, field

from leakcheck.analysis.overlap.field_stats import FieldStats
from leakcheck.analysis.overlap.record import hash_normalized_values
from leakcheck.analysis.overlap.strings import hash_tokens
from leakcheck.stats.arrays import Floats, Hashes, Ints
from leakcheck.stats.bins import assign_bins
from leakcheck.stats.hashing import mix_hash
from leakcheck.stats.information import compute_match_probability
from leakcheck.stats.interpolation_search import count_smaller_values
from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.rows import Rows

# With few bins, noise rarely moves a number across an edge, so a column's first feature is coarse.
INITIAL_BIN_COUNT = 6
# Each further feature of a column has this many times more bins, or uses another token.
BIN_REFINEMENT_FACTOR = 4
MAX_FEATURES_PER_COLUMN = 5
# A typo rarely changes both the prefix and the suffix of a name.
AFFIX_SLICES = ((0, 3), (-3, None))


class BlockingFeature(Struct, frozen=True, eq=False):
    """One component of a key: a column's bin, MinHash token or affix, or by default its whole value."""

    column: str
    bin_edges: Floats | None = None
    minhash_salt: int | None = None
    affix_slice: tuple[int, int | None] | None = None


class KeyEncoder(Struct, frozen=True):
    """Computes blocking features of `rows`, and caches the hashes that several features share."""

    rows: Rows
    stop_words: dict[str, Hashes]
    _value_cache: dict[str, Hashes] = field(default_factory=dict)
    _token_cache: dict[str, tuple[Hashes, Hashes, Ints]] = field(default_factory=dict)

    def encode_feature(self, feature: BlockingFeature, indices: Ints | slice = slice(None)) -> Hashes:
        """Return the code of `feature` for each of the rows at `indices`."""
        if feature.bin_edges is not None:
            return _encode_bins(self.rows.get_numbers(feature.column)[indices], feature.bin_edges)
        return self._hash_feature(feature)[indices]

    def compute_match_probability(self, feature: BlockingFeature) -> float:
        """Return the probability that two rows have the same code for `feature`."""
        return compute_match_probability(self.encode_feature(feature))

    def _hash_feature(self, feature: BlockingFeature) -> Hashes:
        if feature.minhash_salt is not None:
            return self._compute_minhash(feature.column, feature.minhash_salt)
        if feature.affix_slice is not None:
            categories = self.rows.get_categories(feature.column)
            affixes = pc.utf8_slice_codeunits(categories.dictionary, *feature.affix_slice)
            encoded = pc.utf8_lower(affixes).dictionary_encode()
            codes = np.append(encoded.indices, np.int32(-1))[categories.codes]
            return CategoryColumn.from_codes(codes, encoded.dictionary).compute_hashes()
        if feature.column not in self._value_cache:
            self._value_cache[feature.column] = hash_normalized_values(self.rows, feature.column)
        return self._value_cache[feature.column]

    def _compute_minhash(self, name: str, salt: int) -> Hashes:
        """Return each row's minimum token hash. Two texts collide at a rate of their Jaccard similarity."""
        categories = self.rows.get_categories(name)
        if name not in self._token_cache:
            tokens, starts = hash_tokens(categories.dictionary)
            # The high bit sorts stop words last.
            stop_word_flags = np.isin(tokens, self.stop_words[name]).astype(np.uint64) << np.uint64(63)
            self._token_cache[name] = tokens, stop_word_flags, starts
        tokens, stop_word_flags, starts = self._token_cache[name]
        min_hashes = np.minimum.reduceat(mix_hash(tokens, salt) >> np.uint64(1) | stop_word_flags, starts)
        return np.append(min_hashes, np.uint64(0))[categories.codes]


def _encode_bins(values: Floats, edges: Floats) -> Hashes:
    has_few_edges = len(edges) <= INITIAL_BIN_COUNT * BIN_REFINEMENT_FACTOR
    return (assign_bins(values, edges) if has_few_edges else count_smaller_values(edges, values)).astype(np.uint64)


def iter_features(
    field_stats: Sequence[FieldStats], is_fuzzy: bool, rng: np.random.Generator
) -> Iterator[BlockingFeature]:
    """Yield a coarse feature of each field, then finer ones. Unless `is_fuzzy`, numbers and names are used whole."""
    first_affix = {stats.field.name: rng.integers(len(AFFIX_SLICES)) for stats in field_stats}
    for level in range(MAX_FEATURES_PER_COLUMN):
        for stats in field_stats:
            name = stats.field.name
            if stats.is_multiword and (is_fuzzy or stats.field.column.kind == "text"):
                yield BlockingFeature(name, minhash_salt=int(rng.integers(2**31)))
            elif is_fuzzy and stats.is_name and level < len(AFFIX_SLICES):
                yield BlockingFeature(name, affix_slice=AFFIX_SLICES[(first_affix[name] + level) % len(AFFIX_SLICES)])
            elif is_fuzzy and stats.is_continuous and len(stats.midpoints):
                bin_count = INITIAL_BIN_COUNT * BIN_REFINEMENT_FACTOR**level
                indices = ((np.arange(bin_count) + rng.random()) / bin_count * len(stats.midpoints)).astype(int)
                yield BlockingFeature(name, bin_edges=np.unique(stats.midpoints[indices]))
            elif not level:
                yield BlockingFeature(name)
