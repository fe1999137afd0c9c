"""The fraction of each split that a sample may hold, given the size of its text and vectors."""

from functools import partial

import numpy as np
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.core.facts import fact
from leakcheck.core.options import RunOptions
from leakcheck.readers.chunks import MAX_SHORT_VALUE_BYTES
from leakcheck.stats.arrays import Floats, sum_elementwise
from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows

# However large the rows are, this many are expected in a sample, so that it is almost never empty.
MIN_EXPECTED_ROWS = 20


class ByteBudget(Struct, frozen=True):
    """The highest sampling rate, by segment, at which a split's long values stay within `sample_bytes`."""

    max_rates: Floats


@fact
def compute_byte_budget(dataset: Dataset, options: RunOptions) -> ByteBudget:
    """Measure the long values of each split, if the table has any."""
    table, layout, max_bytes = dataset.table, dataset.layout, options.limits.sample_bytes
    names = [
        name
        for name, field in table.fields.items()
        if field.dimension or field.byte_count > min(MAX_SHORT_VALUE_BYTES * table.row_count, max_bytes)
    ]
    rates = np.ones(len(layout.segments))
    if names:
        byte_counts = dataset.fold(partial(_measure_segments, len(rates)), sum_elementwise, names)
        for segments in (list(layout.parts_of(split)) for split in layout.splits):
            min_rate = MIN_EXPECTED_ROWS / max(dataset.size(segments), 1)
            rates[segments] = min(max(max_bytes / max(byte_counts[segments].sum(), 1), min_rate), 1)
    return ByteBudget(rates)


def _measure_segments(segment_count: int, rows: Rows) -> Floats:
    sizes = np.zeros(len(rows))
    for column in rows.columns.values():
        if isinstance(column, CategoryColumn):
            sizes += column.map_to_rows(np.asarray(pc.binary_length(column.dictionary)), missing=0)
        else:
            sizes += column.values[:1].nbytes
    return np.bincount(rows.segment_ids, sizes, segment_count).astype(np.float64)
