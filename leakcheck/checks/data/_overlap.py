"""Findings and example pairs that the duplicate, near-duplicate and group checks share."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.duplicates import Duplicates
from leakcheck.analysis.overlap.record import RecordSchema
from leakcheck.analysis.overlap.record_comparison import AGREEMENT_STATES, RecordStats
from leakcheck.core.facts import Lazy, fact
from leakcheck.core.text import format_count, format_percent, pluralize
from leakcheck.findings import ComparedRowPair, Finding, FlaggedRows, RowPairTable
from leakcheck.models.leak_impact import ImpactContext
from leakcheck.stats.arrays import Ints
from leakcheck.tables.column_values import ColumnValues
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.layout import Comparison
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.row_references import locate_rows

MAX_EXAMPLE_PAIRS = 4
MAX_VALUE_LENGTH = 200


class OverlapContext(Struct, frozen=True):
    """The facts that the duplicate and near-duplicate checks share."""

    dataset: Dataset
    record_schema: RecordSchema
    record_stats: RecordStats
    duplicates: Lazy[Duplicates]
    redactor: Lazy[Redactor]
    impact_context: Lazy[ImpactContext]


@fact
def build_overlap_context(
    dataset: Dataset,
    record_schema: RecordSchema,
    record_stats: RecordStats,
    duplicates: Lazy[Duplicates],
    redactor: Lazy[Redactor],
    impact_context: Lazy[ImpactContext],
) -> OverlapContext:
    """Collect the facts of an `OverlapContext`."""
    return OverlapContext(dataset, record_schema, record_stats, duplicates, redactor, impact_context)


def build_overlap_finding(
    dataset: Dataset, comparison: Comparison, flagged: FlaggedRows, singular: str, plural: str
) -> Finding:
    """Return a finding such as "20 rows of test (2.0%) are also in train", where `plural` is "are also in"."""
    row_count = len(flagged.positions)
    percentage = format_percent(row_count / dataset.size(comparison.held_out_segments))
    return Finding(
        f"{format_count(row_count, 'row')} of {comparison.held_out_name} ({percentage}) "
        f"{pluralize(row_count, singular, plural)} {comparison.train_name}",
        location=dataset.get_split_location(comparison.splits[-1]),
        splits=comparison.splits,
        count=row_count,
        flagged=flagged,
    )


def build_example_pairs(context: OverlapContext, title: str, positions: Ints, partners: Ints) -> RowPairTable | None:
    """Compare a few evenly spaced pairs of `positions` and `partners` by field. Return None if there are no fields."""
    dataset, record_stats = context.dataset, context.record_stats
    if not record_stats.field_stats:
        return None
    selected = np.unique(np.arange(MAX_EXAMPLE_PAIRS) * len(positions) // MAX_EXAMPLE_PAIRS)
    pair_positions = np.array([positions[selected], partners[selected]])
    rows = dataset.fetch(pair_positions.ravel(), record_stats.names)
    left, right = np.searchsorted(rows.positions, pair_positions)
    states = record_stats.build_comparator(rows).compare_pairs(left, right).states.T
    references = locate_rows(dataset, pair_positions.ravel()).format_references()
    columns = [rows.columns[name] for name in record_stats.names] if context.redactor.get().can_show_rows() else []
    pairs = (
        ComparedRowPair(
            references[index],
            references[len(selected) + index],
            tuple(AGREEMENT_STATES[state] for state in states[index]),
            tuple((_format_value(column, left[index]), _format_value(column, right[index])) for column in columns),
        )
        for index in range(len(selected))
    )
    return RowPairTable(title, tuple(record_stats.names), tuple(pairs))


def format_first_example(examples: RowPairTable | None) -> Sequence[str]:
    """Return a detail line that cites the first pair of `examples`, or no lines."""
    pairs = examples.pairs[:1] if examples else ()
    return [f"for example, {pair.row_reference} and {pair.other_row_reference}" for pair in pairs]


def _format_value(column: ColumnValues, index: int) -> str:
    return "" if column.is_missing()[index] else column.format_value(index)[:MAX_VALUE_LENGTH]
