"""Converts numeric lists to the type that the schema gives their column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakcheck.readers.lists import join_tokens, sum_by_list
from leakcheck.readers.nested_text import format_digest
from leakcheck.readers.raw import RawLists, RawStrings, encode_strings
from leakcheck.stats.arrays import Floats
from leakcheck.tables.column_values import VectorColumn
from leakcheck.tables.schema import Field


def convert_to_vectors(lists: RawLists, dimension: int) -> VectorColumn:
    """Return the lists of length `dimension` as vectors. Any other value is missing."""
    is_valid = lists.lengths == dimension
    with np.errstate(over="ignore"):
        values = lists.values.astype(np.float32)
    if is_valid.all():
        return VectorColumn(values.reshape(-1, dimension))
    vectors = np.full((len(is_valid), dimension), np.nan, np.float32)
    vectors[is_valid] = values[np.repeat(is_valid, lists.lengths)].reshape(-1, dimension)
    return VectorColumn(vectors)


def convert_to_numbers(lists: RawLists) -> Floats:
    """Return the element of each list of length 1, and NaN for any other value."""
    is_valid, numbers = lists.lengths == 1, np.full(len(lists.lengths), np.nan)
    numbers[is_valid] = lists.values[np.repeat(is_valid, lists.lengths)]
    return numbers


def convert_to_strings(lists: RawLists, field: Field) -> RawStrings:
    """Return each list as its tokens without padding or, if `field.is_digest`, as the digest of its values."""
    lengths, values = lists.lengths, lists.values
    if field.is_digest:
        with np.errstate(over="ignore"):
            rows = np.split(values.astype(np.float32) + np.float32(0), np.cumsum(lengths)[:-1])
        strings = pa.array([format_digest(row.data) if len(row) else None for row in rows], pa.large_string())
    else:
        if field.padding_value is not None:
            is_token = values != field.padding_value
            lengths, values = sum_by_list(lengths, is_token), values[is_token]
        # Only the distinct tokens are formatted.
        tokens = pa.array(values if values.dtype.kind in "iu" else values.astype(np.float64)).dictionary_encode()
        strings = join_tokens(lengths, tokens.dictionary.cast(pa.large_string()).take(tokens.indices))
    if others := lists.others:
        strings = pc.coalesce(strings, others.dictionary.take(pa.array(others.codes, mask=others.codes < 0)))
    return encode_strings(strings)
