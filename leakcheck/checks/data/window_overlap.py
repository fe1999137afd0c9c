"""Held-out rows that are overlapping windows of the series that the training rows come from."""

from collections.abc import Iterator
from math import log

import numpy as np
from msgspec.structs import replace

from leakcheck.analysis.temporal.series.sliding_windows import MAX_COMPONENTS, WindowLayout
from leakcheck.checks import check
from leakcheck.checks.data._comparisons import list_compared_segments, report_dropped_backtests
from leakcheck.checks.data._overlap import build_overlap_finding
from leakcheck.core.facts import Lazy
from leakcheck.core.text import format_count, format_list
from leakcheck.findings import BarChartData, CheckReport, Examined, FlaggedRows, LeakImpact, ScatterChartData, Skipped
from leakcheck.models.leak_impact import ImpactContext
from leakcheck.spec.model import Spec
from leakcheck.splits.backtests.plan import BacktestPlan
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.layout import Comparison
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.row_references import locate_rows
lazy from leakcheck.analysis.temporal.series.window_overlap import WindowOverlap, build_block_keys, find_window_overlaps
lazy from leakcheck.models.overlap_impact import MAX_GRAPH_ROWS, estimate_overlap_impact


@check("window-overlap")
def check_window_overlap(
    dataset: Dataset,
    window_layout: Lazy[WindowLayout],
    spec: Spec,
    redactor: Lazy[Redactor],
    impact_context: Lazy[ImpactContext],
    backtest_plan: Lazy[BacktestPlan],
    alpha: float,
    min_interleaved_share: float,
) -> Iterator[CheckReport]:
    """Report a comparison in which held-out windows lie between training windows that overlap them."""
    comparisons = dataset.require_comparisons()
    layout = window_layout.get()
    yield Examined(dataset.size(list_compared_segments(dataset)))
    yield from report_dropped_backtests(backtest_plan)
    if count := layout.limited_row_count:
        yield Skipped(
            f"a sample of {format_count(count, 'row')} may hold too few neighboring windows", is_sampling=True
        )
    if layout.component_count > MAX_COMPONENTS:
        yield Skipped(
            f"the search for windows covered {MAX_COMPONENTS:,} of {layout.component_count:,} numeric values per row; "
            "audit the others by listing some columns under `not_features`"
        )
    if layout.log_p_value > log(alpha):
        return
    for comparison, overlap in zip(comparisons, find_window_overlaps(dataset, layout, spec.target), strict=True):
        if overlap.interleaved_count <= min_interleaved_share * dataset.size(comparison.held_out_segments):
            continue
        width = sum(map(len, layout.chains))
        reasons = {
            shift: f"shares {len(layout.list_links(abs(shift)))} values" for shift in set(overlap.shifts.tolist())
        }
        flagged = FlaggedRows(
            overlap.positions, overlap.partners, [reasons[shift] for shift in overlap.shifts.tolist()]
        )
        example = int(np.abs(overlap.shifts).argmin())
        references = locate_rows(dataset, np.array([overlap.positions[example], overlap.partners[example]]))
        held_out_reference, train_reference = references.format_references()
        source, copy = layout.list_links(abs(overlap.shifts[example]))[0][:: np.sign(overlap.shifts[example])]
        names = sorted(layout.columns, key=list(dataset.table.fields).index)
        yield replace(
            build_overlap_finding(dataset, comparison, flagged, "overlaps a window of", "overlap windows of"),
            columns=tuple(name for name in names if name != spec.target),
            details=(
                f"{format_list(names, 4)} hold sliding windows: neighboring rows share "
                f"{len(layout.list_links(1)):,} of {format_count(width, 'value')}",
                f"for example, {source.label} of {held_out_reference} is {copy.label} of {train_reference}",
            ),
            evidence={"shared_values": len(layout.list_links(1)), "interleaved_rows": overlap.interleaved_count},
            price=_estimate_impact(impact_context.get(), layout, comparison),
            exhibit=_build_chart(dataset, layout, overlap, example)
            if redactor.get().can_show_rows()
            else _build_overlap_bars(layout, overlap, dataset.size(comparison.held_out_segments)),
        )


def _estimate_impact(context: ImpactContext, layout: WindowLayout, comparison: Comparison) -> LeakImpact | None:
    if context.dataset.table.row_count > MAX_GRAPH_ROWS or not context.target.get_optional():
        return None
    block_keys = build_block_keys(context.dataset, layout, context.spec.target)
    return estimate_overlap_impact(context, comparison, [block_keys], (), "the overlapping windows")


def _build_overlap_bars(layout: WindowLayout, overlap: WindowOverlap, row_count: int) -> BarChartData:
    """Count the held-out rows by the values that they share with their nearest training row, without any value."""
    shifts, counts = np.unique(np.abs(overlap.shifts), return_counts=True)
    labels = [format_count(len(layout.list_links(shift)), "value") for shift in shifts.tolist()]
    fractions = np.append(counts, row_count - counts.sum()) / row_count
    title = "Held-out rows, by the values shared with a training row"
    return BarChartData(title, (*labels, "none found"), {"rows": tuple(fractions.tolist())}, is_fraction=True)


def _build_chart(dataset: Dataset, layout: WindowLayout, overlap: WindowOverlap, example: int) -> ScatterChartData:
    """Draw the longest chain of two overlapping rows, at their offset from each other."""
    chain, positions = max(layout.chains, key=len), np.array([overlap.partners[example], overlap.positions[example]])
    rows = dataset.fetch(positions, layout.columns)
    values = np.array([component.read_values(rows) for component in chain]).T[
        np.searchsorted(rows.positions, positions)
    ]
    references, offsets = locate_rows(dataset, positions).format_references(), (int(overlap.shifts[example]), 0)
    series: dict[str, tuple[tuple[float, float], ...]] = {
        reference: tuple(enumerate(row_values.tolist(), offset))
        for reference, row_values, offset in zip(references, values, offsets, strict=True)
    }
    return ScatterChartData("Two rows are one series", "step in the series", "value", series, is_line_chart=True)
