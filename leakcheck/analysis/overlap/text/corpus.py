"""Token and shingle frequencies, estimated from a sample of the searched columns."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.analysis.overlap.text.text_columns import TextColumn
from leakcheck.analysis.overlap.text.tokens import SHINGLE_LENGTH, HashedTokens
from leakcheck.spec.model import SPLIT_NAMES
from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints, find_run_starts, subsample_evenly
from leakcheck.stats.bloom_filter import BloomFilter
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.sample import Sample

# The text sampled from each column of each split: this many bytes, or `MIN_SAMPLED_VALUES` truncated values.
SAMPLED_BYTES = 2**19
MIN_SAMPLED_VALUES = 100
MAX_SAMPLED_CHARACTERS = 20_000
# A token's information is that of its presence among this many tokens, so a word of every short text has none.
MAX_CONTEXT_TOKENS = 32
# A shingle with this many occurrences in the table is boilerplate, and never joined. That bounds the size of a block.
MIN_STOP_SHINGLE_COUNT = 1_000
# With this many occurrences in the sample, that estimate is reliable.
MIN_SAMPLED_STOP_COUNT = 20
_TOKEN_HASH_BITS = 18
# A sparse filter, since a false positive hides a shingle.
_STOP_FILTER_WORDS = 2**13


class CorpusStats(Struct, frozen=True):
    """The information of each token, and the shingles that are too frequent to be evidence."""

    # The inverse document frequency, indexed by the high bits of a token's hash.
    token_bits: Floats
    stop_shingles: BloomFilter | None

    @staticmethod
    def from_sample(columns: Sequence[TextColumn], sample: Sample, dataset: Dataset) -> CorpusStats:
        """Estimate the statistics from `sample`."""
        sampled = list(_iter_sampled_texts(columns, sample, dataset))
        text = HashedTokens.concatenate([text for text, _ in sampled])
        counts = np.bincount(_get_token_slots(text.tokens), minlength=1 << _TOKEN_HASH_BITS)
        context_count = max(len(text.tokens) / MAX_CONTEXT_TOKENS, int(np.count_nonzero(text.unit_lengths)))
        token_bits = np.log2((context_count + 1) / counts.clip(1)).clip(0)
        stop_keys = np.unique(np.concatenate([_find_stop_shingles(text, weight) for text, weight in sampled]))
        return CorpusStats(
            token_bits, BloomFilter.from_sorted_keys(stop_keys, _STOP_FILTER_WORDS) if len(stop_keys) else None
        )

    def hash_shingles(self, text: HashedTokens) -> tuple[Hashes, Bools]:
        """Return the hash of the shingle at each token, and whether it is complete and no stop shingle."""
        shingles, is_usable = text.hash_shingles()
        if self.stop_shingles:
            is_usable[self.stop_shingles.find_members(shingles)] = False
        return shingles, is_usable

    def find_stop_tokens(self, text: HashedTokens) -> Bools:
        """Return a mask of the tokens that lie in a stop shingle."""
        is_covered = np.zeros(len(text.tokens), bool)
        if self.stop_shingles:
            shingles, is_complete = text.hash_shingles()
            starts = self.stop_shingles.find_members(shingles)
            is_covered[np.add.outer(starts[is_complete[starts]], np.arange(SHINGLE_LENGTH))] = True
        return is_covered

    def get_token_bits(self, tokens: Hashes) -> Floats:
        """Return the information of each of `tokens`."""
        return self.token_bits[_get_token_slots(tokens)]


def compute_order_bits(token_counts: Floats | Ints) -> Floats:
    """Return the information in the order of `token_counts` tokens, which `token_bits` omits: log2 of the factorial."""
    log_factorials = np.cumsum(np.log2(np.arange(MAX_CONTEXT_TOKENS + 1).clip(1)))
    order_bits: Floats = np.interp(token_counts, np.arange(MAX_CONTEXT_TOKENS + 1), log_factorials)
    return order_bits


def _get_token_slots(tokens: Hashes) -> Ints:
    return (tokens >> np.uint64(64 - _TOKEN_HASH_BITS)).view(np.int64)


def _iter_sampled_texts(
    columns: Sequence[TextColumn], sample: Sample, dataset: Dataset
) -> Iterator[tuple[HashedTokens, float]]:
    """Yield the sampled values of each column in each split, with the number of table values per sampled value."""
    for split in SPLIT_NAMES[:3]:
        segment_ids = dataset.layout.parts_of(split)
        mask = sample.rows.is_in_segments(segment_ids)
        for column in columns:
            values = sample.rows.get_categories(column.name)
            codes = values.codes[mask & (values.codes >= 0)]
            if not len(codes):
                continue
            mean_bytes = np.asarray(pc.binary_length(values.dictionary))[codes].mean()
            selected = subsample_evenly(codes, max(int(SAMPLED_BYTES / mean_bytes), MIN_SAMPLED_VALUES))
            texts: pa.Array = pc.utf8_slice_codeunits(values.dictionary.take(selected), 0, MAX_SAMPLED_CHARACTERS)
            weight = dataset.size(segment_ids) / mask.sum() * len(codes) / len(selected)
            yield column.tokenizer.tokenize_texts(texts), weight


def _find_stop_shingles(text: HashedTokens, weight: float) -> Hashes:
    shingles, is_complete = text.hash_shingles()
    keys = np.sort(shingles[is_complete])
    starts = find_run_starts(keys)
    return keys[
        starts[np.diff(starts, append=len(keys)) >= max(MIN_SAMPLED_STOP_COUNT, MIN_STOP_SHINGLE_COUNT / weight)]
    ]
