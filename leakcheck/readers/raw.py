"""Raw columns: decoded values as numbers, timestamps or strings, before the schema is inferred."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any
from unicodedata import is_normalized, normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.readers.dates import to_epoch_seconds
from leakcheck.readers.lists import cast_array, get_storage, get_string_offsets, is_numeric_type, is_string_type
from leakcheck.readers.nested_text import format_as_text
from leakcheck.readers.numbers import MAX_EXACT_INTEGER, parse_numbers
from leakcheck.readers.uuids import lowercase_uuids
from leakcheck.stats.arrays import Bools, Floats, Ints

DEFAULT_MISSING_VALUES = ("NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "None", "#N/A", "<NA>", "NaT", r"\N")
# Enough values to show that a column is not plain numbers or dates, without casting all of them.
_PROBE_VALUE_COUNT = 64
# A failed cast of this many values costs about as much as a probe.
_MAX_UNPROBED_VALUES = 2_000
# A stored dictionary is reused if its size is below this fraction of the row count. Otherwise decoding is faster.
MAX_DICTIONARY_FRACTION = 0.1
# The first UTF-8 byte of U+0300. NFC changes no string whose characters are all below that.
_FIRST_COMBINING_BYTE = 0xCC
_WORD_START = re.compile("(?i)(?!inf|nan)[a-z]")
ARROW_INTERVAL = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])


class RawNumbers(Struct, frozen=True):
    """Float64 values, with NaN for a missing value. `is_from_text` is set if they were parsed from strings."""

    values: Floats
    is_from_text: bool = False


class RawTimestamps(Struct, frozen=True):
    """Unix seconds, with NaN for a missing value. `is_from_text` is set if they were parsed from strings."""

    seconds: Floats
    has_timezone: bool
    is_from_text: bool = False


class RawStrings(Struct, frozen=True):
    """Dictionary-encoded strings, trimmed and NFC-normalized, with code -1 for a missing value."""

    codes: NDArray[np.int32]
    dictionary: pa.Array

    def count_entries(self) -> Ints:
        """Return the row count of each dictionary entry."""
        return np.bincount(self.codes + 1, minlength=len(self.dictionary) + 1)[1:]


class RawLists(Struct, frozen=True):
    """Lists of numbers, as the length of each row's list, which is 0 if it has none, and the values of all."""

    lengths: Ints
    values: NDArray[Any]
    # If the lists were parsed from strings, the strings that are no lists.
    others: RawStrings | None = None


RawScalars = RawNumbers | RawTimestamps | RawStrings
RawColumn = RawScalars | RawLists
# A column whose strings are encoded, but not yet normalized.
type ConvertedColumn = RawColumn | pa.DictionaryArray


class RawChunk(Struct, frozen=True):
    """The raw columns of one chunk."""

    # The chunk's index among the chunks of all files.
    index: int
    file_index: int
    row_count: int
    columns: Mapping[str, RawColumn]


def convert_column(
    column: pa.Array, missing_values: tuple[str, ...], keep_text: bool, is_dot_ambiguous: bool
) -> ConvertedColumn:
    """Convert an Arrow column for `normalize_columns`. The strings in `missing_values` are missing.

    Strings that are all plain numbers or ISO dates are cast at once, which is many times faster than parsing a
    dictionary. That loses the original text, so `keep_text` disables it. `is_dot_ambiguous` means that the dot in 1.234
    may be a thousands separator.
    """
    column = get_storage(column)
    arrow_type = column.type
    if pa.types.is_dictionary(arrow_type):
        has_strings = is_string_type(arrow_type.value_type)
        if has_strings and len(column.dictionary) < len(column) * MAX_DICTIONARY_FRACTION:
            return column
        values = column.dictionary.cast(pa.large_string()) if has_strings else column.dictionary
        return convert_column(values.take(column.indices), missing_values, keep_text, is_dot_ambiguous)
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        has_timezone = bool(getattr(arrow_type, "tz", None))
        return RawTimestamps(to_epoch_seconds(column), has_timezone)
    if pa.types.is_duration(arrow_type):
        return RawNumbers(_to_floats(column.cast(pa.duration("us"), safe=False).cast(pa.int64())) / 1e6)
    if pa.types.is_interval(arrow_type):
        return RawNumbers(_convert_intervals(column))
    if is_numeric_type(arrow_type):
        values = _to_floats(column)
        if pa.types.is_floating(arrow_type) or not (keep_text or _has_inexact_integers(values)):
            return RawNumbers(mask_missing_values(values, missing_values))
    strings = format_as_text(column)
    converted = None if keep_text else _try_cast_strings(strings, missing_values, is_dot_ambiguous)
    return converted or strings.dictionary_encode()


def normalize_columns(columns: Mapping[str, ConvertedColumn], missing_values: tuple[str, ...]) -> dict[str, RawColumn]:
    """Return `columns` with their strings normalized, and the empty string and `missing_values` as missing."""
    encoded = {name: column for name, column in columns.items() if isinstance(column, pa.DictionaryArray)}
    normalized = _normalize_dictionaries(list(encoded.values()), missing_values) if encoded else ()
    return {**columns, **dict(zip(encoded, normalized, strict=True))}


def encode_strings(strings: pa.Array, missing_values: tuple[str, ...] = ()) -> RawStrings:
    """Dictionary-encode and normalize `strings`, with the empty string and `missing_values` as missing."""
    return next(_normalize_dictionaries([strings.dictionary_encode()], missing_values))


def _normalize_dictionaries(
    columns: Sequence[pa.DictionaryArray], missing_values: tuple[str, ...]
) -> Iterator[RawStrings]:
    """Normalize the dictionaries of all `columns` together, since a call to Arrow costs more than a few entries do."""
    originals = [RawStrings(_get_codes(column), cast_array(column.dictionary, pa.large_string())) for column in columns]
    entries = pa.concat_arrays([column.dictionary for column in originals])
    normalized = lowercase_uuids(_compose_characters(pc.utf8_trim_whitespace(entries)))
    if not (is_used := np.concatenate([column.count_entries() for column in originals]) > 0).all():
        normalized = pc.if_else(is_used, normalized, None)
    normalized, start = _mask_missing_strings(normalized, missing_values), 0
    for column in originals:
        dictionary = normalized.slice(start, len(column.dictionary))
        start += len(dictionary)
        is_unchanged = not dictionary.null_count and dictionary.equals(column.dictionary)
        yield column if is_unchanged else replace_dictionary(column.codes, dictionary)


def _compose_characters(strings: pa.Array) -> pa.Array:
    """Return `strings` in NFC, since macOS stores accented letters decomposed. Arrow's own kernel is far slower."""
    if np.frombuffer(strings.buffers()[2] or b"", np.uint8).max(initial=0) < _FIRST_COMBINING_BYTE:
        return strings
    is_non_ascii = pc.invert(pc.string_is_ascii(strings)).fill_null(False)
    entries = strings.filter(is_non_ascii).to_pylist()
    if all(is_normalized("NFC", entry) for entry in entries):
        return strings
    composed = pa.array([normalize("NFC", entry) for entry in entries], strings.type)
    return pc.replace_with_mask(strings, is_non_ascii, composed)


def replace_dictionary(codes: NDArray[np.int32], entries: pa.Array) -> RawStrings:
    """Return the column with each dictionary entry replaced by that of `entries`, which may be duplicate or null."""
    merged = entries.dictionary_encode()
    return RawStrings(np.append(_get_codes(merged), np.int32(-1))[codes], merged.dictionary)


def mask_missing_values(values: Floats, missing_values: tuple[str, ...] | None) -> Floats:
    """Return `values` with NaN for each number that `missing_values` lists, such as -999, in any notation."""
    if not missing_values or missing_values == DEFAULT_MISSING_VALUES:
        return values
    return np.where(np.isin(values, parse_numbers(pa.array(missing_values, pa.string()), ".")), np.nan, values)


def _get_codes(encoded: pa.DictionaryArray) -> NDArray[np.int32]:
    # Stored codes may be unsigned, or so narrow that adding 1 overflows.
    indices = cast_array(encoded.indices, pa.int32())
    return np.asarray(indices.fill_null(-1) if indices.null_count else indices)


def _to_floats(column: pa.Array) -> Floats:
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # The direct cast does not always give the nearest float.
    values: Floats = cast_array(column, pa.float64()).to_numpy(zero_copy_only=False)
    # A stored NaN may be a signaling one, for which NumPy warns in most operations.
    if pa.types.is_floating(column.type) and np.count_nonzero(is_nan := np.isnan(values)) > column.null_count:
        values = np.where(is_nan, np.nan, values)
    return values


def _convert_intervals(column: pa.Array) -> Floats:
    """Return SQL intervals in seconds. As in DuckDB and PostgreSQL, a month has 30 days."""
    parts = np.frombuffer(
        column.buffers()[1] or b"", ARROW_INTERVAL, len(column), column.offset * ARROW_INTERVAL.itemsize
    )
    seconds = (30.0 * parts["months"] + parts["days"]) * SECONDS_PER_DAY + parts["nanoseconds"] / 1e9
    values: Floats = np.where(column.is_valid(), seconds, np.nan)
    return values


def _has_inexact_integers(values: Floats) -> bool:
    return bool(np.isfinite(values.compress(np.abs(values) >= MAX_EXACT_INTEGER)).any())


def _mask_missing_strings(strings: pa.Array, missing_values: tuple[str, ...]) -> pa.Array:
    is_missing = pc.is_in(strings, options=build_missing_lookup(missing_values))
    return pc.if_else(is_missing, None, strings) if is_missing.true_count else strings


@cache
def build_missing_lookup(missing_values: tuple[str, ...]) -> pc.SetLookupOptions:
    """Return the options with which `pc.is_in` matches the empty string and `missing_values`."""
    return pc.SetLookupOptions(pa.array(["", *missing_values], pa.large_string()))


def _try_cast_strings(
    strings: pa.Array, missing_values: tuple[str, ...], is_dot_ambiguous: bool
) -> RawNumbers | RawTimestamps | None:
    """Cast `strings` to numbers or timestamps. Return None if that fails, is ambiguous or would lose digits."""
    # A cast that fails is slow, and most string columns begin with a word.
    if any(text and _WORD_START.match(text) and text not in missing_values for text in strings[:1].to_pylist()):
        return None
    initials = _get_initials(strings)
    if _build_missing_initials(missing_values).take(initials).any():
        strings = _mask_missing_strings(strings, missing_values)
    for arrow_type in (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            if len(strings) > _MAX_UNPROBED_VALUES:
                strings[:_PROBE_VALUE_COUNT].cast(arrow_type)
            converted = strings.cast(arrow_type)
        except pa.ArrowInvalid:
            continue
        if arrow_type != pa.float64():
            return RawTimestamps(to_epoch_seconds(converted), has_timezone=bool(arrow_type.tz), is_from_text=True)
        values = _to_floats(converted)
        is_ambiguous = is_dot_ambiguous and pc.any(pc.match_substring(strings, ".")).as_py()
        # A float would lose a code's leading zero, or its last digits.
        if is_ambiguous or ((initials == ord("0")) & (values >= 1)).any() or _has_inexact_integers(values):
            return None
        return RawNumbers(mask_missing_values(values, missing_values), is_from_text=True)
    return None


def _get_initials(strings: pa.Array) -> NDArray[np.uint8]:
    """Return the first byte of each large string, or 0 for an empty one."""
    offsets = get_string_offsets(strings)
    characters = np.frombuffer(strings.buffers()[2] or b"\0", np.uint8)
    initials: NDArray[np.uint8] = characters.take(offsets[:-1], mode="clip") * (offsets[1:] > offsets[:-1])
    return initials


@cache
def _build_missing_initials(missing_values: tuple[str, ...]) -> Bools:
    """Return for each byte whether it is the initial of the empty string or of one of `missing_values`."""
    return np.isin(np.arange(256), _get_initials(pa.array(["", *missing_values], pa.large_string())))
