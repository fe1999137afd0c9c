"""The reader for JSON Lines."""

import codecs
import io
import json
from collections.abc import Iterator, Sequence
from itertools import batched, chain, islice
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
lazy from pyarrow.json import ParseOptions, read_json
lazy from pyarrow.json import ReadOptions as ArrowReadOptions

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.core.limits import ExecutionLimits
from leakcheck.readers.chunks import PARTITION_BYTES
from leakcheck.readers.nested_text import format_object
from leakcheck.readers.numbers import MAX_EXACT_INTEGER
from leakcheck.readers.object_paths import DataPath
from leakcheck.readers.python_values import convert_values
from leakcheck.readers.quotes import count_line_ends
from leakcheck.readers.streams import find_last_line_end, iter_blocks
from leakcheck.spec.read_options import ReadOptions

# Records are Python objects until they are converted, so a batch is bounded in lines as well as in bytes.
JSON_BATCH_LINES = 100_000
# Each key has a fixed cost in each block, so the blocks of wide records are joined.
MIN_BLOCK_BYTES_PER_KEY = 2**14
MAX_JOINED_BLOCKS = 8
# Arrow parses a block in this many parts, on as many threads.
PARTS_PER_BLOCK = 4
# Enough lines to show most keys with a value.
_PROBE_LINE_COUNT = 64
_JSON_LINES_HINT = 'Save one record on each line, as `to_json(orient="records", lines=True)` does.'
_RECORD_DECODER = msgspec.json.Decoder(dict)


def read_json_lines(path: DataPath, read_options: ReadOptions, limits: ExecutionLimits) -> Iterator[pa.Table]:
    """Yield one table per batch of records. The columns and their types may differ between batches."""
    for block, first_line_number in _iter_numbered_blocks(path, read_options, limits):
        if (table := _try_parse_flat_records(block)) is not None:
            yield table
            continue
        for columns in _parse_columns(path, block, first_line_number, limits):
            yield pa.table({name: convert_values(values, read_options.decimal) for name, values in columns.items()})


def read_json_columns(
    path: DataPath, read_options: ReadOptions, limits: ExecutionLimits
) -> Iterator[dict[str, list[Any]]]:
    """Yield each batch of records as columns of parsed JSON values."""
    for block, first_line_number in _iter_numbered_blocks(path, read_options, limits):
        yield from _parse_columns(path, block, first_line_number, limits)


def _iter_numbered_blocks(
    path: DataPath, read_options: ReadOptions, limits: ExecutionLimits
) -> Iterator[tuple[bytes, int]]:
    """Yield each block of whole lines, with the number of its first line."""
    line_number = 1
    blocks = iter_blocks(path, read_options, PARTITION_BYTES, limits.max_row_bytes, find_last_line_end)
    for first_block in blocks:
        key_count = first_block[: first_block.find(b"\n")].count(b'":')
        joined_count = min(key_count * MIN_BLOCK_BYTES_PER_KEY // PARTITION_BYTES, MAX_JOINED_BLOCKS - 1)
        block = b"".join([part.removeprefix(codecs.BOM_UTF8) for part in (first_block, *islice(blocks, joined_count))])
        yield block, line_number
        line_number += count_line_ends(block)


def _try_parse_flat_records(block: bytes) -> pa.Table | None:
    """Parse `block` with Arrow, which is several times faster. Return None unless each key has one scalar type.

    Arrow would read some strings as timestamps, so the first lines must show which keys have strings.
    """
    lines = list(islice(io.BytesIO(block), _PROBE_LINE_COUNT))
    try:
        records = [_RECORD_DECODER.decode(line) for line in lines]
    except ValueError, RecursionError, msgspec.DecodeError:
        return None
    key_types = {(key, type(value)) for record in records for key, value in record.items()}
    if not key_types or any(value_type in (dict, list) for _, value_type in key_types):
        return None
    schema = pa.schema([(key, pa.large_string()) for key, value_type in key_types if value_type is str])
    try:
        part_options = ArrowReadOptions(block_size=max(len(block), PARTITION_BYTES) // PARTS_PER_BLOCK)
        table = read_json(pa.BufferReader(block), part_options, ParseOptions(schema))
        table.validate(full=True)
        names = dict.fromkeys([*chain.from_iterable(records), *table.column_names])
    except pa.ArrowException, UnicodeError:
        return None
    is_line_delimited = len(table) == count_line_ends(block) + (not block.endswith(b"\n"))
    return table.select(list(names)) if is_line_delimited and all(map(_is_exact_scalar, table.columns)) else None


def _is_exact_scalar(column: pa.ChunkedArray) -> bool:
    """Arrow rounds an integer that does not fit in 64 bits, or that shares its key with a float."""
    if column.type == pa.float64():
        return bool((pc.max(pc.abs(column)).as_py() or 0) < MAX_EXACT_INTEGER)
    return column.type in (pa.int64(), pa.large_string(), pa.bool_(), pa.null())


def _parse_columns(
    path: DataPath, block: bytes, line_number: int, limits: ExecutionLimits
) -> Iterator[dict[str, list[Any]]]:
    for lines in batched(_split_lines(block), limits.chunk_rows or JSON_BATCH_LINES, strict=False):
        records = _parse_records(path, line_number, lines)
        if line_number == 1 and len(records) == 1 and _is_whole_table(records[0]):
            raise InputError(f"{format_path(path)}: the whole table is one JSON object. {_JSON_LINES_HINT}")
        line_number += len(lines)
        names = dict.fromkeys(chain.from_iterable(records))
        yield {format_object(name): [record.get(name) for record in records] for name in names}


def _split_lines(block: bytes) -> list[bytes]:
    # `split` is several times faster, and a carriage return before a line feed is whitespace in JSON.
    return block.removesuffix(b"\n").split(b"\n") if b"\n" in block else block.splitlines()


def _is_whole_table(only_record: dict[str, Any]) -> bool:
    """Detect the default output of pandas' `to_json`, which would be read as a single row."""
    return all(isinstance(value, dict | list) for value in only_record.values())


def _parse_records(path: DataPath, first_line_number: int, lines: Sequence[bytes]) -> list[dict[str, Any]]:
    records = []
    for line_number, line in enumerate(lines, first_line_number):
        try:
            records.append(_RECORD_DECODER.decode(line))
        except ValueError, RecursionError, msgspec.DecodeError:
            # Python's `json` writes NaN and lone surrogates, which msgspec rejects.
            if (text := line.decode()).strip():
                records.append(_parse_lenient_record(path, line_number, text))
    return records


def _parse_lenient_record(path: DataPath, line_number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except ValueError, RecursionError:
        record = None
    if not isinstance(record, dict):
        raise InputError(f"{format_path(path)}, line {line_number}: not a JSON object. {_JSON_LINES_HINT}")
    return record
