"""Held-out rows that are exact duplicates of training rows."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from leakcheck.analysis.overlap.cross_split import find_cross_split_partners
from leakcheck.analysis.overlap.duplicate_candidates import DuplicateCandidates
from leakcheck.analysis.overlap.reversed_pairs import ReversedPairs
from leakcheck.checks import check
from leakcheck.checks.data._comparisons import list_compared_segments, report_dropped_backtests
from leakcheck.checks.data._overlap import (
    OverlapContext,
    build_example_pairs,
    build_overlap_finding,
    format_first_example,
)
from leakcheck.core.facts import Lazy, UnavailableError
from leakcheck.core.text import format_count, format_list, pluralize
from leakcheck.findings import Examined, Finding, FlaggedRows, Skipped
from leakcheck.splits.backtests.plan import BacktestPlan
from leakcheck.stats.arrays import find_first_occurrences
from leakcheck.stats.information import apply_benjamini_hochberg
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.layout import Comparison
lazy from leakcheck.models.overlap_impact import estimate_pair_impact


@check("duplicate-rows")
def check_duplicate_rows(
    dataset: Dataset,
    overlap_context: Lazy[OverlapContext],
    candidates: Lazy[DuplicateCandidates],
    reversed_pairs: Lazy[ReversedPairs],
    backtest_plan: Lazy[BacktestPlan],
    alpha: float,
    margin_bits: float,
) -> Iterator[Finding | Examined | Skipped]:
    """Report significant cross-split duplicates: as an error if they remain significant without `margin_bits`."""
    comparisons = dataset.require_comparisons()
    context = overlap_context.get()
    if not (content_columns := context.record_schema.content_columns):
        raise UnavailableError("no feature has values in every split, so there is nothing to compare rows by")
    duplicates = context.duplicates.get()
    yield Examined(dataset.size(list_compared_segments(dataset)))
    yield from report_dropped_backtests(backtest_plan)
    for comparison, equal_count in zip(comparisons, candidates.get().cross_split_counts, strict=True):
        held_out, train = find_cross_split_partners(duplicates.rows, comparison)
        # All duplicates of one record count as a single test.
        bits = duplicates.significance_bits[held_out[find_first_occurrences(duplicates.rows.keys[held_out])]]
        test_count, comparison_alpha = dataset.size(comparison.held_out_segments), alpha / len(comparisons)
        if not apply_benjamini_hochberg(bits, test_count, comparison_alpha).any():
            if equal_count:
                yield Skipped(
                    f"{format_count(equal_count, 'row')} of {comparison.held_out_name} "
                    f"{pluralize(equal_count, 'is', 'are')} also in {comparison.train_name}, but the features "
                    "hold too little information to tell duplicates from chance; declare a record id under `id`"
                )
            continue
        order = np.argsort(duplicates.rows.positions[held_out])
        positions, partners = duplicates.rows.positions[held_out[order]], duplicates.rows.positions[train[order]]
        reasons, kinds = [f"same: {format_list(content_columns, 8)}"] * len(positions), ["duplicate"] * len(positions)
        flagged = FlaggedRows(positions, partners, reasons, kinds=kinds, similarities=np.ones(len(positions)))
        examples = build_example_pairs(context, "Rows and their duplicates", positions, partners)
        is_certain = apply_benjamini_hochberg(bits - margin_bits, test_count, comparison_alpha).any()
        yield replace(
            build_overlap_finding(dataset, comparison, flagged, "is also in", "are also in"),
            severity="error" if is_certain else "warning",
            details=(
                f"equal in {format_list(content_columns, 6)}, which chance does not explain",
                *format_first_example(examples),
            ),
            evidence={"records": len(bits), "median_bits": round(float(np.median(bits)), 1)},
            price=estimate_pair_impact(context.impact_context.get(), comparison, positions, partners, "the duplicates"),
            exhibit=examples,
        )
    if (pairs := reversed_pairs.get_optional()) and pairs.significance_bits >= -math.log2(alpha):
        is_error = pairs.is_certain and pairs.significance_bits - margin_bits >= -math.log2(alpha)
        for comparison in comparisons:
            if finding := _report_reversed_pairs(context, comparison, pairs):
                yield replace(finding, severity="error" if is_error else "warning")


def _report_reversed_pairs(context: OverlapContext, comparison: Comparison, pairs: ReversedPairs) -> Finding | None:
    """Report the held-out rows whose reverse is a training row, unless they are already reported as duplicates."""
    duplicates = context.duplicates.get().rows
    positions, partners = pairs.find_cross_split_pairs(comparison)
    is_new = ~np.isin(positions, duplicates.positions[find_cross_split_partners(duplicates, comparison)[0]])
    order = np.flatnonzero(is_new)[np.argsort(positions[is_new])]
    if not (count := len(order)):
        return None
    positions, partners = positions[order], partners[order]
    swaps = format_list([f"{first} with {second}" for first, second in pairs.swapped_columns])
    flagged = FlaggedRows(
        positions, partners, [f"swapped: {swaps}"] * count, kinds=["reversed pair"] * count, similarities=np.ones(count)
    )
    examples = build_example_pairs(context, "Rows and their reversed pairs", positions, partners)
    caveat = "the target agrees too" if pairs.is_certain else "if the order matters, these are different records"
    return replace(
        build_overlap_finding(context.dataset, comparison, flagged, "is a reversed row of", "are reversed rows of"),
        columns=pairs.swapped_columns[0],
        details=(f"the same pair after swapping {swaps}; {caveat}", *format_first_example(examples)),
        fix="split before adding the reversed rows, or keep both orders in one split with `leakcheck split`",
        evidence={"bits": round(pairs.significance_bits, 1)},
        price=estimate_pair_impact(context.impact_context.get(), comparison, positions, partners, "the reversed pairs"),
        exhibit=examples,
    )
