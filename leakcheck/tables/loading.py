"""Loads chunk streams: reads the partitions, collects type statistics, infers the schema and converts the values."""

from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from functools import partial
from itertools import accumulate, chain, compress, count, groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.core.errors import InputError
from leakcheck.execution.workers import Handle, Workers
from leakcheck.readers.chunks import Chunk, iter_chunks
from leakcheck.readers.flattening import ChunkFlattener, NestingPlan, NestingStats, revise_plan
from leakcheck.readers.formats import ChunkStream
from leakcheck.readers.headers import (
    UNNAMED_PREFIX,
    ColumnNameResolver,
    is_within,
    require_declared_columns,
    require_header,
)
from leakcheck.readers.pandas_types import decode_periods
from leakcheck.readers.raw import DEFAULT_MISSING_VALUES, RawChunk
from leakcheck.readers.source_file import SourceFile
from leakcheck.spec.model import Spec
from leakcheck.spec.read_options import ReadOptions
from leakcheck.stats.arrays import Ints
from leakcheck.tables.contention import limit_contention
from leakcheck.tables.conversion import PartitionConverter
from leakcheck.tables.rows import Rows
from leakcheck.tables.schema import Field
from leakcheck.tables.schema_inference import InferredSchema, get_identifier_columns, infer_read_options, infer_schema
from leakcheck.tables.type_counting import compute_type_stats
from leakcheck.tables.type_stats import ChunkTypeStats, TypeStats
lazy from leakcheck.tables.field_alignment import align_fields

# Concatenating chunks copies them, and on a large table spills them again. So only chunks under the first fraction of a
# partition are concatenated, until they reach the second.
SMALL_CHUNK_FRACTION = 0.2
MIN_PARTITION_FILL = 0.7

# Type statistics are computed as a partition is read, while it is still in memory.
_RawPartition = tuple[list[RawChunk], list[ChunkTypeStats], list[NestingStats]]


class _ReadJob(Struct, frozen=True):
    index: int
    file_index: int
    # Its column names are already resolved.
    chunk: Chunk
    # Whether the point in 1.234 may be a thousands separator.
    is_dot_ambiguous: bool


def load_partitions(
    spec: Spec, streams: Sequence[ChunkStream], workers: Workers
) -> tuple[tuple[SourceFile, ...], Mapping[str, Field], list[Handle], Ints]:
    """Return the files, the fields, the handles of the typed partitions, and each partition's first position."""
    keep_text = get_identifier_columns(spec)
    nesting_plan = _plan_nesting(spec)
    while True:
        formatted_times = frozenset(spec.time_columns if spec.read.date_format else ())
        read_partition = partial(_read_partition, spec.read, formatted_times | keep_text, formatted_times, nesting_plan)
        unconfirmed_indices: set[int] = set()
        jobs = _iter_read_jobs(spec, streams, workers, unconfirmed_indices)
        handles = workers.persist_results(read_partition, _group_jobs(jobs, streams))
        partition_stats = workers.gather_results(_get_stats, handles)
        stats_by_partition = [type_stats for type_stats, _ in partition_stats]
        nesting_stats = [stats for _, chunk_stats in partition_stats for stats in chunk_stats]
        # Rarely, the chunks disagree about how a column is nested. All are then read again in the same way.
        if (revised_plan := revise_plan(nesting_plan, nesting_stats)) != nesting_plan:
            nesting_plan = revised_plan
            handles.clear()
            continue
        chunk_stats = list(chain.from_iterable(stats_by_partition))
        chunk_starts = tuple(accumulate((stats.row_count for stats in chunk_stats), initial=0))
        files, file_stats = _aggregate_by_file(streams, chunk_stats, chunk_starts, nesting_stats, nesting_plan)
        for index in sorted(unconfirmed_indices):
            require_header(spec, files[index], [*files[:index], *files[index + 1 :]])
        require_declared_columns(spec, [file for file in files if file.row_count])
        if (read_options := infer_read_options(spec, file_stats)) != spec.read:
            spec = replace(spec, read=read_options)
            handles.clear()
            continue
        schema = infer_schema(spec, files, file_stats)
        # Rarely, a column that one partition cast to numbers has another type overall. It is then read again as text.
        if not (miscast_columns := _find_miscast_columns(schema, file_stats)):
            break
        keep_text |= miscast_columns
        handles.clear()
    sources = list(dict.fromkeys(file.source for file in files))
    converter = PartitionConverter(schema, spec.read, tuple(sources.index(file.source) for file in files), chunk_starts)
    sizes = np.array([sum(stats.row_count for stats in type_stats) for type_stats in stats_by_partition])
    handles[:] = compress(handles, sizes)
    partitions = workers.map_handles(partial(_convert_partition, converter), handles)
    # Arrow's pool retains freed memory, which NumPy needs from here on.
    pa.default_memory_pool().release_unused()
    return files, schema.fields, partitions, (np.cumsum(sizes) - sizes)[sizes > 0]


def _plan_nesting(spec: Spec) -> NestingPlan:
    """Return the plan in which every column that `spec` names is one column, unless it is only excluded."""
    declared = [(name, role) for name, _, role in spec.iter_declared_columns()]
    return NestingPlan(
        declared_names=frozenset(name for name, _ in declared),
        scalar_names=frozenset(name for name, role in declared if role not in ("feature", "unused")),
        collapsed_names=frozenset(name for name, role in declared if role == "feature"),
    )


def _iter_read_jobs(
    spec: Spec, streams: Sequence[ChunkStream], workers: Workers, unconfirmed_indices: set[int]
) -> Iterator[_ReadJob]:
    """Yield one job per chunk, adding each stream with an unconfirmed header to `unconfirmed_indices`."""
    name_resolver = ColumnNameResolver(name for name, _, _ in spec.iter_declared_columns())
    chunk_indices, partition_rows = count(), workers.limits.partition_rows
    for file_index, stream in enumerate(streams):
        is_dot_ambiguous = stream.separator == ";" or spec.read.decimal == ","
        for chunk in stream.iter_chunks(workers.is_remote and not partition_rows):
            if not chunk.is_header_confirmed:
                unconfirmed_indices.add(file_index)
            file_name = stream.path or f"the {stream.source} frame"
            names = tuple(name_resolver.resolve_names(chunk.column_names, file_name, chunk.is_header_confirmed))
            for chunk_slice in iter_chunks(chunk.read(), partition_rows) if partition_rows else [chunk]:
                yield _ReadJob(
                    next(chunk_indices), file_index, replace(chunk_slice, column_names=names), is_dot_ambiguous
                )


def _group_jobs(jobs: Iterator[_ReadJob], streams: Sequence[ChunkStream]) -> Iterator[list[_ReadJob]]:
    """Group the jobs into partitions. Small chunks of one source share one, so that many small files load quickly."""
    for (_, is_small), consecutive_jobs in groupby(
        jobs, lambda job: (streams[job.file_index].source, job.chunk.partition_fraction < SMALL_CHUNK_FRACTION)
    ):
        batch, fill_fraction = [], 0.0
        for job in consecutive_jobs:
            batch.append(job)
            fill_fraction += job.chunk.partition_fraction
            if fill_fraction > MIN_PARTITION_FILL or not is_small:
                yield batch
                batch, fill_fraction = [], 0.0
        if batch:
            yield batch


def _read_partition(
    read_options: ReadOptions,
    keep_text: frozenset[str],
    formatted_times: frozenset[str],
    nesting_plan: NestingPlan,
    batch: Sequence[_ReadJob],
) -> _RawPartition:
    missing_values = DEFAULT_MISSING_VALUES if read_options.missing is None else read_options.missing
    raw_chunks, type_stats, nesting_stats = [], [], []
    for job in batch:
        table = decode_periods(job.chunk.read())
        flattener = ChunkFlattener(nesting_plan, missing_values, keep_text, job.is_dot_ambiguous)
        with limit_contention(len(table), table.num_columns * len(batch)):
            # `read.date_format` applies to text, and a workbook stores 45292 or 20240131 as a float.
            raw_columns = flattener.flatten_columns(
                (name, _format_floats(column) if name in formatted_times else column)
                for name, column in zip(job.chunk.column_names, table.columns, strict=True)
            )
            raw_chunks.append(RawChunk(job.index, job.file_index, len(table), raw_columns))
            type_stats.append(compute_type_stats(read_options.date_format, raw_chunks[-1]))
        nesting_stats.append(flattener.stats)
    return raw_chunks, type_stats, nesting_stats


def _format_floats(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_floating(column.type):
        return column
    return pc.if_else(pc.is_nan(column), None, column.cast(pa.large_string()))


def _get_stats(partition: _RawPartition) -> tuple[list[ChunkTypeStats], list[NestingStats]]:
    return partition[1:]


def _convert_partition(converter: PartitionConverter, partition: _RawPartition) -> Rows:
    with limit_contention(partition[0][0].row_count, len(converter.schema.fields) * len(partition[0])):
        return converter(partition[0])


def _aggregate_by_file(
    streams: Sequence[ChunkStream],
    chunk_stats: Sequence[ChunkTypeStats],
    chunk_starts: Sequence[int],
    nesting_stats: Sequence[NestingStats],
    nesting_plan: NestingPlan,
) -> tuple[tuple[SourceFile, ...], list[dict[str, TypeStats]]]:
    """Return the source files, and for each the type statistics by column. Raises `InputError` for an empty source."""
    file_stats: list[dict[str, TypeStats]] = [{} for _ in streams]
    row_counts = [0] * len(streams)
    for chunk, start in zip(chunk_stats, chunk_starts, strict=False):
        row_counts[chunk.file_index] += chunk.row_count
        totals = file_stats[chunk.file_index]
        for name, stats in chunk.column_stats.items():
            shifted = stats.shift_positions(start)
            totals[name] = totals[name] + shifted if name in totals else shifted
    root_names = {name: root for stats in nesting_stats for name, root in stats.root_names.items() if name != root}
    top_level_names: list[dict[str, None]] = [{} for _ in streams]
    for chunk, stats_of_chunk in zip(chunk_stats, nesting_stats, strict=True):
        top_level_names[chunk.file_index] |= dict.fromkeys(stats_of_chunk.root_names.values())
    nested_names = {name for stats in nesting_stats for name in stats.key_counts}
    if root_names:
        file_stats = align_fields(file_stats, top_level_names, root_names, nesting_plan.declared_names)
    # A trailing separator on each row creates a column with no name and no values.
    file_stats = [
        {
            name: stats
            for name, stats in totals.items()
            if stats.non_missing_count or not name.startswith(UNNAMED_PREFIX)
        }
        for totals in file_stats
    ]
    starts = list(accumulate(row_counts, initial=0))
    files = tuple(
        SourceFile(
            stream.source,
            stream.path,
            tuple(file_stats[index]),
            starts[index],
            row_counts[index],
            stream.separator,
            frozenset(name for name in nested_names if is_within(name, top_level_names[index])),
        )
        for index, stream in enumerate(streams)
    )
    nonempty_sources = {file.source for file in files if file.row_count}
    if empty_files := [file for file in files if file.source not in nonempty_sources]:
        raise InputError(f"{empty_files[0].name}: there are no rows. Save the table again, or leave it out.")
    return files, file_stats


def _find_miscast_columns(schema: InferredSchema, file_stats: Sequence[Mapping[str, TypeStats]]) -> set[str]:
    """Return the columns that were cast from text, but whose inferred type or format needs the original strings."""
    names = set()
    for parse_plans, stats_by_column in zip(schema.parse_plans, file_stats, strict=True):
        has_decimal_comma = any(
            plan.storage_type == "number" and plan.is_alternate_format for plan in parse_plans.values()
        )
        for name, stats in stats_by_column.items():
            if stats.converted_count and (
                parse_plans[name].storage_type == "label" or (has_decimal_comma and stats.non_integer_count)
            ):
                names.add(name)
    return names
