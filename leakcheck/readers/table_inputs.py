"""Opens any input that a spec names: a file, a Delta table, or a table in a database."""

from functools import partial

from leakcheck.core.inputs import format_path
from leakcheck.core.limits import DEFAULT_LIMITS, ExecutionLimits
from leakcheck.readers.data_files import DataFile, DataInput, DeltaSnapshot
from leakcheck.readers.formats import ChunkStream, open_file
from leakcheck.spec.read_options import ReadOptions
lazy from leakcheck.readers.batches import iter_table_chunks
lazy from leakcheck.readers.delta import read_delta
lazy from leakcheck.readers.postgresql import read_postgresql
lazy from leakcheck.readers.sqlite import read_sqlite
lazy from leakcheck.readers.table_spool import TableSpool


def open_input(item: DataInput, read_options: ReadOptions, limits: ExecutionLimits = DEFAULT_LIMITS) -> ChunkStream:
    """Open `item`. A table is queried once, when it is first iterated, and every iteration yields those rows."""
    if isinstance(item, DataFile):
        return open_file(item, read_options, limits=limits)
    if isinstance(item, DeltaSnapshot):
        name, read_tables = format_path(item.path), partial(read_delta, item)
    else:
        name = item.name
        read_tables = partial(read_sqlite, item, read_options.decimal) if item.path else partial(read_postgresql, item)
    spool = TableSpool(name, read_tables, read_options.decimal)
    return ChunkStream(item.source, name, lambda _: iter_table_chunks(spool, limits.chunk_rows))
