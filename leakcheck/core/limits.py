"""Sizes that bound the memory and time of a run."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from leakcheck.core.errors import InputError, format_suggestion

Count = Annotated[int, Meta(ge=1)]


class ExecutionLimits(Struct, frozen=True):
    """Per-run limits. Only the `sample_*` limits can change a finding on the same rows.

    `chunk_rows` can change which rows are read: a CSV totals row is verified by its sums only in a file of one chunk.
    """

    # Chunks are sliced to at most this many rows after they are read.
    partition_rows: Count | None = None
    # Arrays beyond this size are spilled to disk. It is twice the size of a million rows by 30 columns.
    memory_bytes: Annotated[int, Meta(ge=0)] = 512 * 2**20
    # A join bucket of this size takes about 100 MB. Smaller ones would divide each partition into too many slices.
    keys_per_bucket: Count = 4_000_000
    # Candidate pairs that one record linkage task compares, which bounds the rows that it fetches.
    pairs_per_bucket: Count = 200_000
    # Partial results are merged this many at a time, so that no process holds those of every partition.
    merge_fan_in: Annotated[int, Meta(ge=2)] = 32
    # Sampled rows per split. A fraction's 95% margin of error is then about 0.006, far below any reported effect.
    sample_rows: Count = 25_000
    # Text and vectors in each split's sample. Analyses hold several copies of it.
    sample_bytes: Count = 32 * 2**20
    # A test's power depends on the group count, so rather than sample fewer groups, each group is subsampled.
    sample_groups: Count = 2_000
    # A reachable Dask scheduler answers well within this.
    connect_timeout_seconds: Annotated[float, Meta(gt=0)] = 10
    # Rows that a reader decodes at a time, approximately for CSV. By default this follows from the column count.
    chunk_rows: Count | None = None
    # Parsing holds a row in memory several times over. A longer row is usually caused by an unclosed quote.
    max_row_bytes: Annotated[int, Meta(ge=2**20)] = 256 * 2**20


DEFAULT_LIMITS = ExecutionLimits()


def parse_limits(values: Mapping[str, object]) -> ExecutionLimits:
    """Return the default limits with `values` applied. Raises `InputError` for an unknown name or invalid value."""
    names = ExecutionLimits.__struct_fields__
    for name, value in values.items():
        if name not in names:
            raise InputError(f"Unknown limit {name!r}. {format_suggestion(name, names)}")
        try:
            msgspec.convert({name: value}, ExecutionLimits, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"Invalid limit {name}={value}: {str(error).partition(' - at ')[0]}.") from None
    return msgspec.convert(values, ExecutionLimits, strict=False)
