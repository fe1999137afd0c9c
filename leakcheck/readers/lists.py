"""Vectorized operations on Arrow lists and maps, which are handled as their lengths and their flat elements."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakcheck.readers.uuids import format_uuids
from leakcheck.stats.arrays import Ints

# ASCII's record separator. It joins the strings of a list, or the messages of a chat, into one value.
PART_SEPARATOR = "\x1e"
# A list of at least this many single words is a tokenized text. A shorter one is a set of tags.
MIN_SEQUENCE_LENGTH = 8


def is_list_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is any of Arrow's list types, other than a map."""
    return not pa.types.is_map(arrow_type) and isinstance(
        arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def is_numeric_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is an integer, floating-point or decimal type."""
    return bool(pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type))


def is_string_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is any of Arrow's string types."""
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def get_storage(array: pa.Array) -> pa.Array:
    """Return `array` without its extension type, such as a tensor's. UUIDs become strings."""
    if isinstance(array.type, pa.UuidType):
        return format_uuids(array.storage)
    return array.storage if isinstance(array.type, pa.BaseExtensionType) else array


def cast_array(array: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Return `array` as `arrow_type`, rounded if need be. Arrow takes as long to cast a short array to its own type."""
    return array if array.type == arrow_type else array.cast(arrow_type, safe=False)


def get_string_offsets(strings: pa.LargeStringArray) -> Ints:
    """Return where each of `strings` starts in their data buffer, and then where the last one ends."""
    if not len(strings):  # Such an array may have no buffers.
        return np.zeros(1, np.int64)
    return np.frombuffer(strings.buffers()[1], np.int64, strings.offset + len(strings) + 1)[strings.offset :]


def split_lists(lists: pa.Array) -> tuple[Ints, pa.Array]:
    """Return the length of each list, which is 0 for a null, and all elements. Inner lists are concatenated."""
    lengths = np.asarray(pc.list_value_length(lists).cast(pa.int64()).fill_null(0))
    elements = get_storage(lists.flatten())
    if not is_list_type(elements.type):
        return lengths, elements
    inner_lengths, elements = split_lists(elements)
    return sum_by_list(lengths, inner_lengths), elements


def split_maps(maps: pa.MapArray) -> tuple[Ints, pa.Array, pa.Array]:
    """Return the entry count of each map, and the keys and the values of all entries."""
    # A map has the layout of a list of structs. Arrow's cast to that fails on some slices.
    list_type, buffers = pa.list_(maps.values.type), maps.buffers()[:2]
    lists = pa.Array.from_buffers(list_type, len(maps), buffers, offset=maps.offset, children=[maps.values])
    lengths, entries = split_lists(lists)
    keys, values = entries.flatten()
    return lengths, keys, values


def build_lists(lengths: Ints, elements: pa.Array) -> pa.LargeListArray:
    """Return the lists that `lengths` divide `elements` into. An empty list is null."""
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), elements, mask=pa.array(lengths == 0))


def sum_by_list(lengths: Ints, values: np.ndarray) -> Ints:
    """Return the sum of each list, given one integer or boolean in `values` per element."""
    sums = np.zeros(len(lengths), np.int64)
    sums[lengths > 0] = np.add.reduceat(values, (np.cumsum(lengths) - lengths)[lengths > 0], dtype=np.int64)
    return sums


def join_lists(lengths: Ints, strings: pa.Array) -> pa.Array:
    """Return the strings of each list joined by `PART_SEPARATOR`, without its nulls."""
    lengths, strings = _drop_null_elements(lengths, strings)
    return pc.binary_join(build_lists(lengths, strings), pa.scalar(PART_SEPARATOR, pa.large_string()))


def join_tokens(lengths: Ints, strings: pa.Array) -> pa.Array:
    """Like `join_lists`, but join a list with spaces if it is a tokenized text."""
    lengths, strings = _drop_null_elements(lengths, strings)
    phrase_counts = sum_by_list(lengths, np.asarray(pc.match_substring(strings, " ")))
    is_tokenized = (lengths >= MIN_SEQUENCE_LENGTH) & (phrase_counts == 0)
    separators = pc.if_else(is_tokenized, " ", PART_SEPARATOR).cast(pa.large_string())
    return pc.binary_join(build_lists(lengths, strings), separators)


def _drop_null_elements(lengths: Ints, elements: pa.Array) -> tuple[Ints, pa.Array]:
    if not elements.null_count:
        return lengths, elements
    return sum_by_list(lengths, np.asarray(elements.is_valid())), elements.drop_null()
