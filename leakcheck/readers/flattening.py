"""Turns each Arrow column into raw columns: one per field of an object, named like `meta.product`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import replace

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from leakcheck.core.errors import InputError
from leakcheck.core.patterns import compile_lazily
from leakcheck.readers.lists import (
    build_lists,
    get_storage,
    is_list_type,
    is_numeric_type,
    is_string_type,
    split_lists,
    split_maps,
    sum_by_list,
)
from leakcheck.readers.nested_text import REMAINDER_KEY, format_as_text, is_message_type
from leakcheck.readers.python_values import MAX_NESTING_DEPTH, convert_values, is_sparse
from leakcheck.readers.raw import (
    ConvertedColumn,
    RawColumn,
    RawLists,
    RawNumbers,
    convert_column,
    encode_strings,
    normalize_columns,
)
from leakcheck.readers.serialized import count_serialized, parse_number_lists, parse_value
from leakcheck.stats.arrays import Ints

# A tokenizer's masks depend only on the padding and the token count, so they are read as that count.
_MASK_NAME = compile_lazily(r"(attention|special_tokens|loss|completion|assistant)_masks?$|token_type_ids$")
# Arrow lacks kernels for these types with some values, or inside other types.
_PARTLY_SUPPORTED_TYPES = r"(run_end_encoded|(sparse|dense)_union|dictionary)(?=<)"

type _NamedColumns = Iterator[tuple[str, ConvertedColumn]]


class NestingPlan(Struct, frozen=True):
    """The decisions about nested columns that must be the same in every chunk."""

    # Columns that the spec names, which are extracted even from a map.
    declared_names: frozenset[str]
    # Columns that are read as one scalar per row, whatever they hold.
    scalar_names: frozenset[str]
    # Objects that are read as one string, since their keys are data or the spec needs them as one column.
    collapsed_names: frozenset[str]
    # Names that both a top-level column and a field have. The column keeps the name.
    reserved_names: frozenset[str] = frozenset()
    # Whether a column's strings are parsed as lists and objects. For any other column, each chunk decides.
    is_serialized: Mapping[str, bool] = field(default_factory=dict)


class NestingStats(Struct):
    """What one chunk showed about its nested columns."""

    # By object that was expanded: the number of its values, and of those of each of its keys.
    object_counts: Counter[str] = field(default_factory=Counter)
    key_counts: dict[str, Counter[str]] = field(default_factory=dict)
    map_names: set[str] = field(default_factory=set)
    reserved_names: set[str] = field(default_factory=set)
    # By string column, the result of `count_serialized`.
    serialized_margins: dict[str, int] = field(default_factory=dict)
    # By flattened column, the top-level column that it came from.
    root_names: dict[str, str] = field(default_factory=dict)


def revise_plan(plan: NestingPlan, chunk_stats: Sequence[NestingStats]) -> NestingPlan:
    """Return `plan`, extended by each decision on which the chunks disagreed."""
    object_counts, key_counts = Counter[str](), defaultdict[str, Counter[str]](Counter)
    margins = defaultdict[str, list[int]](list)
    for stats in chunk_stats:
        object_counts.update(stats.object_counts)
        for name, counts in stats.key_counts.items():
            key_counts[name].update(counts)
        for name, margin in stats.serialized_margins.items():
            margins[name] += [margin] if margin else []
    map_names = {
        name
        for name, counts in key_counts.items()
        if is_sparse(object_counts[name], len(counts), counts.total())
        or any(name in stats.map_names for stats in chunk_stats)
    }
    is_serialized = {
        name: sum(values) >= 0 for name, values in margins.items() if values and min(values) < 0 < max(values)
    }
    return replace(
        plan,
        collapsed_names=plan.collapsed_names | map_names,
        reserved_names=plan.reserved_names.union(*(stats.reserved_names for stats in chunk_stats)),
        is_serialized=is_serialized | dict(plan.is_serialized),
    )


class ChunkFlattener(Struct, frozen=True):
    """Flattens and normalizes the columns of one chunk, and fills `stats` meanwhile."""

    plan: NestingPlan
    missing_values: tuple[str, ...]
    # See `convert_column` for these two.
    keep_text: frozenset[str]
    is_dot_ambiguous: bool
    stats: NestingStats = field(default_factory=NestingStats)

    def flatten_columns(self, columns: Iterable[tuple[str, pa.ChunkedArray]]) -> dict[str, RawColumn]:
        """Return the raw columns by name."""
        raw_columns: dict[str, ConvertedColumn] = {}
        for root_name, column in columns:
            for name, raw_column in self._flatten_column(root_name, column):
                if name in raw_columns:
                    self.stats.reserved_names.add(name)
                raw_columns[name], self.stats.root_names[name] = raw_column, root_name
        return normalize_columns(raw_columns, self.missing_values)

    def _flatten_column(self, name: str, column: pa.ChunkedArray) -> _NamedColumns:
        try:
            yield from self._flatten_array(
                name, column.chunk(0) if column.num_chunks == 1 else column.combine_chunks(), 0
            )
        except ValueError, NotImplementedError, OverflowError:
            if not (match := re.search(_PARTLY_SUPPORTED_TYPES, str(column.type))):
                raise
            raise InputError(
                f"column {name!r} has the Arrow type {match.group()}, with values that PyArrow cannot decode. "
                "Cast it to the plain type of its values, or drop it."
            ) from None

    def _flatten_array(self, name: str, array: pa.Array, depth: int, can_parse: bool = True) -> _NamedColumns:
        array = get_storage(array)
        is_scalar = name in self.plan.scalar_names or depth > MAX_NESTING_DEPTH
        if pa.types.is_struct(array.type) or pa.types.is_map(array.type):
            yield from self._flatten_objects(name, array, depth, is_scalar or name in self.plan.collapsed_names)
        elif is_list_type(array.type) and not is_scalar:
            yield from self._flatten_lists(name, array, depth)
        elif can_parse and not is_scalar and self._is_serialized(name, array):
            yield from self._parse_strings(name, format_as_text(array), depth)
        else:
            yield name, self._convert_array(name, array)

    def _convert_array(self, name: str, array: pa.Array) -> ConvertedColumn:
        return convert_column(array, self.missing_values, name in self.keep_text, self.is_dot_ambiguous)

    def _flatten_objects(self, name: str, objects: pa.Array, depth: int, is_collapsed: bool) -> _NamedColumns:
        key_counts = _count_keys(objects)
        object_count = len(objects) - objects.null_count
        if is_collapsed or is_sparse(object_count, len(+key_counts), key_counts.total()):
            self.stats.map_names.add(name)
            yield name, self._convert_array(name, objects)
            prefixes = {f"{declared_name}." for declared_name in self.plan.declared_names}
            keys = [key for key in key_counts if any(prefix.startswith(f"{name}.{key}.") for prefix in prefixes)]
        else:
            self.stats.object_counts[name], self.stats.key_counts[name] = object_count, +key_counts
            keys = list(key_counts)
        for key, member in zip(keys, _select_members(objects, keys), strict=True):
            member_name = name if key == REMAINDER_KEY else f"{name}.{key}"
            if member_name in self.plan.reserved_names and key != REMAINDER_KEY:
                member_name = f"{name}[{key}]"
            yield from self._flatten_array(member_name, member, depth + 1, can_parse=key != REMAINDER_KEY)

    def _flatten_lists(self, name: str, lists: pa.Array, depth: int) -> _NamedColumns:
        lengths, elements = split_lists(lists)
        if is_numeric_type(elements.type) or pa.types.is_boolean(elements.type):
            if elements.null_count or pa.types.is_decimal(elements.type):
                elements = elements.cast(pa.float64(), safe=False)
            yield name, _build_number_lists(name, RawLists(lengths, elements.to_numpy(zero_copy_only=False)))
        elif pa.types.is_struct(elements.type) and elements.type.num_fields and not is_message_type(elements.type):
            # A list of objects is read like an object of lists, which is how Hugging Face stores it.
            members = [
                build_lists(sum_by_list(lengths, np.asarray(member.is_valid())), member.drop_null())
                for member in map(_decode_strings, elements.flatten())
            ]
            objects = pa.StructArray.from_arrays(members, elements.type.names, mask=pa.array(lengths == 0))
            yield from self._flatten_array(name, objects, depth + 1)
        else:
            yield name, self._convert_array(name, lists)

    def _is_serialized(self, name: str, array: pa.Array) -> bool:
        is_dictionary = pa.types.is_dictionary(array.type)
        if not is_string_type(array.type.value_type if is_dictionary else array.type):
            return False
        if name in self.plan.is_serialized:
            return self.plan.is_serialized[name]
        margin = count_serialized(array, self.missing_values)
        self.stats.serialized_margins[name] = margin
        return margin > 0

    def _parse_strings(self, name: str, strings: pa.Array, depth: int) -> _NamedColumns:
        lengths, numbers, is_list = parse_number_lists(strings)
        others = encode_strings(strings.take(pa.array(np.arange(len(strings)), mask=is_list)), self.missing_values)
        if np.count_nonzero(lengths) > np.count_nonzero(others.codes >= 0):
            yield name, _build_number_lists(name, RawLists(lengths, numbers, others))
            return
        missing_values = {None, "", *self.missing_values}
        values = [None if text in missing_values else parse_value(text) for text in strings.to_pylist()]
        yield from self._flatten_array(name, convert_values(values), depth + 1, can_parse=False)


def _build_number_lists(name: str, lists: RawLists) -> RawLists | RawNumbers:
    if not _MASK_NAME.search(name):
        return lists
    return RawNumbers(np.where(lists.lengths, sum_by_list(lists.lengths, lists.values != 0), np.nan))


def _decode_strings(array: pa.Array) -> pa.Array:
    """Replace string and binary views, which Arrow cannot filter."""
    return format_as_text(array) if array.type in (pa.string_view(), pa.binary_view()) else array


def _count_keys(objects: pa.Array) -> Counter[str]:
    """Return the number of non-null values under each key of the structs or maps `objects`."""
    if pa.types.is_struct(objects.type):
        members = zip(objects.type.names, objects.flatten(), strict=True)
        return Counter({key: len(member) - member.null_count for key, member in members})
    _, keys, values = split_maps(objects)
    return Counter(format_as_text(keys).filter(values.is_valid()).to_pylist())


def _select_members(objects: pa.Array, keys: Sequence[str]) -> Iterator[pa.Array]:
    """Yield the values of the structs or maps `objects` under each of `keys`."""
    if pa.types.is_struct(objects.type):
        members = dict(zip(objects.type.names, objects.flatten(), strict=True))
        yield from (members[key] for key in keys)
        return
    lengths, entry_keys, values = split_maps(objects)
    encoded, values = format_as_text(entry_keys).dictionary_encode(), _decode_strings(values)
    codes, row_indices = np.asarray(encoded.indices), np.repeat(np.arange(len(objects)), lengths)
    for key in keys:
        entry_indices: Ints = np.flatnonzero(codes == encoded.dictionary.index(key).as_py())
        indices = np.full(len(objects), -1)
        indices[row_indices[entry_indices]] = entry_indices
        yield values.take(pa.array(indices, mask=indices < 0))
