"""The layout that the data declares: one source per split or a split column, and optionally a fold column."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa
from msgspec import Struct

from leakcheck.core.facts import fact
from leakcheck.core.options import RunOptions
from leakcheck.spec.model import SPLIT_NAMES, Spec
from leakcheck.splits.derived_layouts import build_fold_comparisons, build_split_comparisons
from leakcheck.stats.arrays import Ints
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.identifier_detection import are_identifier_strings
from leakcheck.tables.layout import UNUSED_SEGMENT, Layout, Segment
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.rows import Rows, SegmentIds
from leakcheck.tables.table import Table

SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "validate", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "hold-out"), "test"),
    **dict.fromkeys(("deploy", "deployment"), "deploy"),
    "unused": "unused",
}
# As in scikit-learn's PredefinedSplit, such a row is in the training set of every fold.
NO_FOLD_LABELS = (None, "-1")
# Enough for leave-one-site-out. A column with more values is an id column, named by mistake.
MAX_FOLDS = 1000
_FOLD_NUMBER_PATTERN = re.compile(r"\d{1,3}|1000")
# A row's source index, and its values in the split column and the fold column.
type SplitLabels = tuple[int, str | None, str | None]


class DeclaredLayout(Struct, frozen=True):
    """The layout that the sources and their split and fold columns define, before any backtests."""

    layout: Layout


@fact
def build_declared_layout(spec: Spec, table: Table, grouping: Grouping, options: RunOptions) -> DeclaredLayout:
    """Build one segment per split and fold. Raises `InputError` if the split or fold column is invalid."""
    columns = (spec.data.split_column, spec.data.fold_column)
    row_counts = Counter[SplitLabels]()
    for partition_counts in table.scan_partitions(partial(_count_split_labels, columns)):
        row_counts.update(partition_counts)
    redactor = _build_label_redactor(row_counts, spec, grouping, options)
    segment_by_labels = {
        labels: _resolve_segment(labels, spec, table, redactor, row_count) for labels, row_count in row_counts.items()
    }
    segments = sorted(
        {segment for segment in segment_by_labels.values() if segment.split != "unused"}, key=_get_sort_key
    )
    if not segments or segments[0].split != "train":
        problem = f"no row has the value `train` in {columns[0]!r}. Set it for the training rows."
        raise spec.origin.build_error(("data", "split_column"), problem)
    if len(segments) > MAX_FOLDS + len(SPLIT_NAMES):
        problem = f"{columns[1]!r} has more than {MAX_FOLDS:,} values. Name the column of fold numbers."
        raise spec.origin.build_error(("data", "fold_column"), problem)
    segment_ids = {segment: index for index, segment in enumerate(segments)}
    id_by_labels = {labels: segment_ids.get(segment, UNUSED_SEGMENT) for labels, segment in segment_by_labels.items()}
    if _should_redact_fold_names(row_counts, segment_by_labels, spec, redactor):
        fold_numbers = count(1)
        segments = [
            Segment(segment.split, f"fold {next(fold_numbers)}") if segment.fold_name else segment
            for segment in segments
        ]
    comparisons = (*build_fold_comparisons(segments), *build_split_comparisons(segments))
    return DeclaredLayout(Layout(tuple(segments), comparisons, partial(_assign_segments, columns, id_by_labels)))


def _build_label_redactor(
    row_counts: Mapping[SplitLabels, int], spec: Spec, grouping: Grouping, options: RunOptions
) -> Redactor:
    """Return a redactor for the split and fold columns. The `Redactor` fact itself depends on the layout."""
    private_columns = {*grouping.columns, *spec.id}
    for index, name in enumerate((spec.data.split_column, spec.data.fold_column), start=1):
        values = pa.array({labels[index] for labels in row_counts} - {None}, pa.string())
        if name and are_identifier_strings(name, values):
            private_columns.add(name)
    return Redactor(options.show_values, frozenset(private_columns))


def _resolve_segment(labels: SplitLabels, spec: Spec, table: Table, redactor: Redactor, row_count: int) -> Segment:
    source_index, split_label, fold_label = labels
    source, column = table.sources[source_index], spec.data.split_column
    if source != "table" or not column:
        split = "train" if source == "table" else source
    elif (alias := (split_label or "").casefold()) in SPLIT_ALIASES:
        split = SPLIT_ALIASES[alias]
    else:
        description = "a missing value"
        if split_label:
            description = redactor.format_category(column, f"the value {split_label!r:.30}", row_count)
        problem = f"{column!r} holds {description}. Mark each row {', '.join(SPLIT_NAMES)} or unused."
        raise spec.origin.build_error(("data", "split_column"), problem)
    return Segment(split, f"fold {fold_label}" if split == "train" and fold_label not in NO_FOLD_LABELS else None)


def _should_redact_fold_names(
    row_counts: Mapping[SplitLabels, int],
    segment_by_labels: Mapping[SplitLabels, Segment],
    spec: Spec,
    redactor: Redactor,
) -> bool:
    """Return whether the fold labels may be ids, as in leave-one-patient-out, which messages must not show."""
    fold_sizes = Counter[str]()
    for labels, segment in segment_by_labels.items():
        if segment.fold_name:
            fold_sizes[str(labels[2])] += row_counts[labels]
    if all(_FOLD_NUMBER_PATTERN.fullmatch(label) for label in fold_sizes):
        return False
    return not redactor.can_show_category(spec.data.fold_column or "", min(fold_sizes.values()))


def _get_sort_key(segment: Segment) -> tuple[int, int, str]:
    return SPLIT_NAMES.index(segment.split), len(segment.fold_name or ""), segment.fold_name or ""


def _encode_split_labels(columns: Sequence[str | None], rows: Rows) -> tuple[list[SplitLabels], Ints]:
    """Return the distinct labels of a partition, and each row's index into them."""
    source_index = int(rows.segment_ids[0])
    if not any(columns):
        return [(source_index, None, None)], np.zeros(len(rows), np.int64)
    splits, folds = ([*rows.get_categories(name).dictionary.to_pylist(), None] if name else [None] for name in columns)
    split_codes, fold_codes = (
        rows.get_categories(name).codes.astype(np.int64) % len(dictionary) if name else np.zeros(len(rows), np.int64)
        for name, dictionary in zip(columns, (splits, folds), strict=True)
    )
    joint_codes, inverse = np.unique(split_codes * len(folds) + fold_codes, return_inverse=True)
    code_pairs = zip(*np.divmod(joint_codes, len(folds)), strict=True)
    return [(source_index, splits[split_code], folds[fold_code]) for split_code, fold_code in code_pairs], inverse


def _count_split_labels(columns: Sequence[str | None], rows: Rows) -> dict[SplitLabels, int]:
    distinct_labels, inverse = _encode_split_labels(columns, rows)
    return dict(zip(distinct_labels, np.bincount(inverse).tolist(), strict=True))


def _assign_segments(columns: Sequence[str | None], id_by_labels: Mapping[SplitLabels, int], rows: Rows) -> SegmentIds:
    distinct_labels, inverse = _encode_split_labels(columns, rows)
    return np.array([id_by_labels[labels] for labels in distinct_labels], np.int16).take(inverse)
