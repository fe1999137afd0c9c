"""Selects and summarizes the data that the report displays."""

from collections.abc import Mapping, Sequence
from copy import replace

import pyarrow.compute as pc
from msgspec import structs

from leakcheck.commands.overview.distributions import summarize_distribution
from leakcheck.commands.overview.joint_impact import estimate_joint_impact
from leakcheck.core.facts import Facts
from leakcheck.findings import Finding
from leakcheck.results.overview import ColumnSummary, HistogramData, Overview, SplitSummary
from leakcheck.results.scorecard import Scorecard
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats, Ints
from leakcheck.tables.column_values import NumberColumn
from leakcheck.tables.columns import Column, Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.profile import Profile
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample
lazy from leakcheck.analysis.shift.vectors import compute_vector_norms
lazy from leakcheck.commands.overview.shifts.builder import build_shift_overviews
lazy from leakcheck.commands.overview.time_series import build_time_overview

# Readers do not look through more charts than this.
MAX_COLUMNS = 48
SHIFT_RULES = ("feature-shift", "target-shift", "concept-shift", "extrapolation")


def build_overview(facts: Facts, findings: Sequence[Finding], accepted: Sequence[Finding] = ()) -> Overview:
    """Return the report's summary of the data. Columns that `findings` name take priority."""
    spec, dataset, sample = facts.get(Spec), facts.get(Dataset), facts.get(Sample)
    columns, redactor = facts.get(Columns), facts.get(Redactor)
    plotted_columns = _select_columns(columns, findings, redactor)
    min_category_rows = max(redactor.min_category_rows, 1)
    # Viewing the test targets would leak them, so they are hidden unless a finding already describes them.
    has_test_shift = any(finding.rule == "target-shift" and "test" in finding.splits for finding in findings)
    hidden_splits = () if has_test_shift else ("test",)
    segments = {split: dataset.layout.parts_of(split) for split in dataset.layout.splits}
    indices = {split: sample.rows.is_in_segments(segments[split]).nonzero()[0] for split in segments}
    summaries = []
    for column in [*plotted_columns, *columns.features("text", "vector")][:MAX_COLUMNS]:
        indices_by_split = {
            split: indices[split]
            for split in segments
            if len(indices[split])
            and dataset.has_column(split, column.name)
            and not (column.role == "target" and split in hidden_splits)
        }
        summaries.append(_summarize_column(facts, column, indices_by_split, min_category_rows))
    shifts = [finding for finding in (*findings, *accepted) if finding.rule in SHIFT_RULES]
    roles = {"target": (spec.target,), "group": facts.get(Grouping).columns, "time": (spec.time,)}
    return Overview(
        tuple(SplitSummary(split, dataset.size(segments[split]), len(indices[split])) for split in segments),
        {role: declared for role, names in roles.items() if (declared := tuple(filter(None, names)))},
        tuple(column.name for column in columns.features()),
        tuple(filter(None, summaries)),
        build_time_overview(facts, plotted_columns, hidden_splits, min_category_rows) if spec.time else None,
        # Otherwise the scorecard is omitted, since it would fit one model per fold only for a chart.
        facts.get_optional(Scorecard) if spec.predictions or spec.backtests else None,
        hidden_splits,
        redactor.can_show_rows(),
        estimate_joint_impact(facts, findings),
        build_shift_overviews(facts, shifts) if shifts else (),
    )


def _summarize_column(
    facts: Facts, column: Column, indices_by_split: Mapping[str, Ints], min_category_rows: int
) -> ColumnSummary | None:
    """Summarize `column` in each split of `indices_by_split`, which indexes the sample."""
    dataset, profile, rows = facts.get(Dataset), facts.get(Profile), facts.get(Sample).rows
    reference_segments = dataset.layout.parts_of(*list(indices_by_split)[:-1])
    has_range = column.storage_type in ("number", "date")
    reference_range = profile.get_bounds(column.name, reference_segments) if has_range else None
    title = column.name
    if column.kind in ("text", "vector"):
        title, sizes = _measure_sizes(column, rows)
        rows = replace(rows, columns={column.name: NumberColumn(sizes)})
    distribution = summarize_distribution(column, rows, indices_by_split, reference_range, min_category_rows)
    if distribution is None:
        return None
    if isinstance(distribution, HistogramData) and has_range and title == column.name:
        splits = {
            split: structs.replace(summary, bounds=profile.get_bounds(column.name, dataset.layout.parts_of(split)))
            for split, summary in distribution.splits.items()
        }
        distribution = structs.replace(distribution, splits=splits)
    missing_fractions = {}
    for split in indices_by_split:
        segments = dataset.layout.parts_of(split)
        missing_fractions[split] = profile.blank(column.name, segments) / dataset.size(segments)
    return ColumnSummary(title, column.role, missing_fractions, distribution, column.name)


def _measure_sizes(column: Column, rows: Rows) -> tuple[str, Floats]:
    """Return the chart title and the lengths of a text or norms of a vector, which reveal none of its content."""
    if column.kind == "vector":
        return f"norm of {column.name}", compute_vector_norms(column.name, rows).round(3)
    texts = rows.get_categories(column.name)
    return f"length of {column.name}", texts.map_to_rows(pc.utf8_length(texts.dictionary).to_numpy())


def _select_columns(columns: Columns, findings: Sequence[Finding], redactor: Redactor) -> list[Column]:
    """Return the target, the features that `findings` name, then the other features. Ids and text are excluded."""
    plottable = {column.name: column for column in columns.features("number", "category", "date")}
    flagged_names = [name for finding in findings for name in finding.columns if name in plottable]
    features = [plottable[name] for name in dict.fromkeys([*flagged_names, *plottable])]
    targets = [column for column in columns if column.role == "target"]
    return [column for column in (*targets, *features) if redactor.can_show_columns(column.name)][:MAX_COLUMNS]
