"""Reads a bounded prefix of a table, from which its relation to the other tables is inferred."""

from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec import Struct

from leakcheck.core.options import RunOptions
from leakcheck.execution.workers import ThreadWorkers, identity
from leakcheck.readers.chunks import Chunk
from leakcheck.readers.data_files import find_data_files
from leakcheck.readers.formats import ChunkFactory
from leakcheck.readers.table_inputs import open_input
from leakcheck.spec.load import load_spec
from leakcheck.tables.loading import load_partitions
from leakcheck.tables.rows import Rows, concatenate_rows
from leakcheck.tables.schema import Field
from leakcheck.tables.table import Table

# Of a table in many files, this many are read, evenly spaced. They share the size of one partition.
MAX_PREVIEWED_FILES = 16


class TablePreview(Struct, frozen=True):
    """The leading rows of the table whose files are `paths`."""

    paths: Sequence[Path]
    fields: Mapping[str, Field]
    rows: Rows

    def list_columns(self, *storage_types: str) -> list[str]:
        """Return the names of the columns of `storage_types`."""
        return [name for name, field in self.fields.items() if field.storage_type in storage_types]

    def count_values(self, name: str) -> int:
        """Return the number of distinct values of the column `name`."""
        return len(np.unique(self.rows.hash_column(name)[~self.rows.is_missing(name)]))


def load_preview(paths: Sequence[Path], read_options: Mapping[str, str]) -> TablePreview:
    """Read about one partition of the files `paths`. Raises `InputError` if they cannot be read."""
    spec, limits = load_spec(None, {"table": list(paths), "read": read_options}), RunOptions().limits
    files = find_data_files(spec)
    streams = [open_input(file, spec.read) for file in files[:: ceil(len(files) / MAX_PREVIEWED_FILES)]]
    streams = [
        replace(stream, iter_chunks=partial(_iter_leading_chunks, stream.iter_chunks, 1 / len(streams)))
        for stream in streams
    ]
    workers = ThreadWorkers(limits)
    table = Table(*load_partitions(spec, streams, workers), workers)
    return TablePreview(paths, table.fields, concatenate_rows(table.scan_partitions(identity)))


def _iter_leading_chunks(iter_chunks: ChunkFactory, max_fraction: float, by_reference: bool) -> Iterator[Chunk]:
    """Yield chunks until they fill `max_fraction` of a partition, truncating the last one."""
    for chunk in iter_chunks(by_reference):
        if chunk.partition_fraction >= max_fraction:
            yield replace(chunk, read=partial(_read_prefix, chunk, max_fraction / chunk.partition_fraction))
            return
        max_fraction -= chunk.partition_fraction
        yield chunk


def _read_prefix(chunk: Chunk, fraction: float) -> pa.Table:
    table = chunk.read()
    return table.slice(0, ceil(fraction * len(table)))
