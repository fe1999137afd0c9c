"""Detect input in which record linkage cannot find a near-duplicate."""

import numpy as np

from leakcheck.analysis.overlap.record import RecordSchema
from leakcheck.analysis.overlap.record_comparison import RecordStats
from leakcheck.stats.arrays import subsample_evenly

# Enough rows for a median.
INSPECTED_COUNT = 200


def estimate_row_information(record_schema: RecordSchema, record_stats: RecordStats) -> float:
    """Return the median over rows of the highest score, in bits, that a near-duplicate of the row could reach."""
    reference_rows = record_schema.reference_rows.select_columns(record_stats.names)
    rows = reference_rows.take(subsample_evenly(np.arange(len(reference_rows)), INSPECTED_COUNT))
    comparators = record_stats.select_fields(record_schema.content_columns).build_comparator(rows).field_comparators
    # Unequal continuous values are compared by their two-sided rank distance.
    max_bits = np.log2(len(reference_rows) / 2)
    bits = [
        comparator.information_bits.clip(max=max_bits)
        if comparator.stats.is_continuous
        else comparator.information_bits
        for comparator in comparators
    ]
    return float(np.median(np.sum(bits, axis=0)))
