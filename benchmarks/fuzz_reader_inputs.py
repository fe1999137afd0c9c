"""The values and mutations of fuzz_readers.py. `rng` is a `random.Random`."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
from fuzz_inputs import generate_text

# The fragments of numbers, of dates, and of lists and objects.
TEXT_TOKENS = [
    [*"0159.,-+e%$€()' ", "000", "999", "inf", "nan", "true", "1e308", "9007199254740993", "\u2212", "45000"],
    [*"-/.:TZ+ ", "2024-02-29", "0001-01-01", "9999-12-31", "13/1/68", " 24:00", ":60", "Q1", "sept", " pm", "05"],
    [*"[]{}(),:' .", '"a"', "[1, 2]", "{'a': ", "1e999", "np.float64(", "array(", "...", "None", "\\U00ffffff", "nan"],
]
# Each format, and the seconds that it resolves.
DATE_FORMATS = {
    **dict.fromkeys(("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", "%a, %d %B %Y", "%d%b%Y"), 86_400),
    **dict.fromkeys(("%Y/%m/%d %H:%M", "%m/%d/%Y %I:%M %p", "%d-%b-%y %H:%M"), 60),
    **dict.fromkeys(("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f%z", "%a, %d %b %Y %H:%M:%S GMT"), 1),
}
NUMBER_FORMATS = ["{:.2f}", "{:,.2f}", "{:+,.3f}", "${:,.2f}", "{:,.2f} €", "{:.9e}", " {:,.2f} ", "{:,.0%}"]
NON_WORKBOOK_SCALARS = [10**400, "\ud800", datetime(2024, 1, 31, tzinfo=UTC)]
SCALARS = [
    *NON_WORKBOOK_SCALARS,
    *(None, True, 0, -1, 2**63, 0.5, 45_000.5, 1e308, float("nan"), float("-inf"), Decimal("1.5")),
    *("", "a", "two words", "NA", "1,5", "[1]", '{"a": 1}', "2024-01-31", "Total", "#DIV/0!"),
    *(date(2024, 1, 31), date.min, datetime.max, time(1), timedelta(days=400)),
]
KEYS = ["a", "a.b", "b", "", "role", "content", "type", "text", "input_ids", "attention_mask", "\0", 1]
ARROW_TYPES = [
    *(pa.int8(), pa.uint64(), pa.float16(), pa.float32(), pa.bool_(), pa.decimal32(9, 2), pa.decimal256(40, -3)),
    *(pa.string(), pa.string_view(), pa.binary(), pa.binary_view(), pa.date32(), pa.date64(), pa.time32("s")),
    *(pa.timestamp("s"), pa.timestamp("ns", "+01:00"), pa.timestamp("ms", "Mars/Base"), pa.duration("s"), pa.null()),
    *(pa.month_day_nano_interval(), pa.uuid(), pa.json_(), pa.bool8()),
]


def generate_utf8_text(rng, tokens, max_count=8):
    """Like `generate_text`, without lone surrogates."""
    return generate_text(rng, tokens, max_count).replace("\ud800", "")


def mutate_bytes(rng, content):
    """Return `content` with a few bytes replaced, deleted or repeated, or without its end."""
    mutated = bytearray(content)
    for _ in range(rng.randrange(1, 4)):
        start = rng.randrange(len(mutated) + 1)
        replacement = rng.choice([bytes([rng.randrange(256)]), b"\xff", b"\0", b"9", b"9", b"", mutated[start:][:8]])
        mutated[start : start + 1] = replacement
    return bytes(mutated if rng.randrange(8) else mutated[:start])


def generate_nested_value(rng, depth=0):
    """Return a scalar, or lists, tuples, dicts and arrays of them."""
    size = rng.randrange(4)
    match rng.randrange(6 if depth < 3 else 2):
        case 0:
            return rng.choice(SCALARS)
        case 1:
            return rng.choice([1, "a", [0.5, 1.5], [1] * 8, np.ones((size, 2)), np.arange(size), np.array(["a"])])
        case 2 | 3:
            return {rng.choice(KEYS): generate_nested_value(rng, depth + 1) for _ in range(size)}
    return rng.choice([list, tuple])(generate_nested_value(rng, depth + 1) for _ in range(size))


def generate_arrow_column(rng, size, depth=0):
    """Return `size` values of a random Arrow type, which may be nested. The array is a slice, and may hold nulls."""
    size += 1
    is_null = pa.array([not rng.randrange(5) for _ in range(size)])
    if depth == 2 or not rng.randrange(3):
        return _generate_flat_column(rng, size, is_null)[1:]
    child, offsets = generate_arrow_column(rng, size, depth + 1), pa.array(range(size + 1), pa.int32())
    indices = pa.array(range(size), pa.int32(), mask=np.asarray(is_null))
    builders = [
        lambda: pa.ListArray.from_arrays(offsets, child, mask=is_null),
        lambda: pa.ListViewArray.from_arrays(offsets[:-1], [1] * size, child, mask=is_null),
        lambda: pa.FixedSizeListArray.from_arrays(child, 1, mask=is_null),
        lambda: pa.StructArray.from_arrays([child] * 2, list(map(str, rng.choices(KEYS, k=2))), mask=is_null),
        lambda: pa.MapArray.from_arrays(offsets, rng.choice([["a"] * size, list(range(size))]), child, mask=is_null),
        lambda: child if pa.types.is_dictionary(child.type) else pa.DictionaryArray.from_arrays(indices, child),
        lambda: pa.RunEndEncodedArray.from_arrays(offsets[1:], _generate_flat_column(rng, size, is_null)),
        lambda: pa.UnionArray.from_sparse(pa.array([0] * size, pa.int8()), [child]),
    ]
    return rng.choice(builders)()[1:]


def _generate_flat_column(rng, size, is_null):
    arrow_type = rng.choice(ARROW_TYPES)
    storage_type = getattr(arrow_type, "storage_type", arrow_type)
    if "string" in str(storage_type) or str(storage_type).startswith("binary"):
        text = generate_utf8_text(rng, rng.choice(TEXT_TOKENS))
        return pa.array([text] * size, mask=np.asarray(is_null)).cast(storage_type).cast(arrow_type)
    if arrow_type == pa.null():
        return pa.nulls(size)
    content = (
        bytes(rng.choice([0, 0, 1, 0x7F, 0xFF]) for _ in range(32)) * size if rng.randrange(2) else bytes(32 * size)
    )
    validity = pa.array(~np.asarray(is_null)).buffers()[1]
    column = pa.Array.from_buffers(arrow_type, size, [validity, pa.py_buffer(content)])
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return pa.nulls(size, arrow_type)
    return column
