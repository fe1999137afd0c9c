"""Detects input files whose number or date formats differ, so that their rows cannot share one output file."""

from collections import Counter
from collections.abc import Iterable, Mapping

import pyarrow as pa

from leakcheck.core.errors import InputError
from leakcheck.readers.raw import DEFAULT_MISSING_VALUES, RawChunk, convert_column, normalize_columns
from leakcheck.readers.source_file import SourceFile
from leakcheck.spec.read_options import ReadOptions
from leakcheck.tables.schema import Field
from leakcheck.tables.type_counting import compute_type_stats

_CONFLICT_DESCRIPTIONS = {"number": "another decimal mark", "date": "day and month in another order"}


def find_alternate_format_columns(
    batches: Iterable[tuple[SourceFile, Mapping[str, pa.ChunkedArray]]],
    fields: Mapping[str, Field],
    read_options: ReadOptions,
) -> set[str]:
    """Return the columns that use a decimal comma or month-first dates. Raises `InputError` if files disagree."""
    margins = Counter[tuple[str, str]]()
    for file, columns in batches:
        converted = {
            name: convert_column(
                column.combine_chunks(), DEFAULT_MISSING_VALUES, keep_text=False, is_dot_ambiguous=file.delimiter == ";"
            )
            for name, column in columns.items()
            if name in fields and fields[name].storage_type in _CONFLICT_DESCRIPTIONS
        }
        normalized = normalize_columns(converted, DEFAULT_MISSING_VALUES)
        chunk_stats = compute_type_stats(read_options.date_format, RawChunk(0, 0, 0, normalized))
        for name, type_stats in chunk_stats.column_stats.items():
            parse_counts = type_stats.dates if fields[name].storage_type == "date" else type_stats.numbers
            margins[name, file.name] += parse_counts.alternate_count - parse_counts.default_count
    alternate_paths = {name: path for (name, path), margin in margins.items() if margin > 0}
    for (name, path), margin in margins.items():
        if margin < 0 and name in alternate_paths:
            conflict = _CONFLICT_DESCRIPTIONS[fields[name].storage_type]
            raise InputError(
                f"{alternate_paths[name]}: {name!r} has {conflict} than in {path}, so their "
                "rows would be misread in one file. Save them in one format, or write an --assignment."
            )
    return set(alternate_paths)
