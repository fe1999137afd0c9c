"""Held-out rows that are near-duplicates of training rows."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from leakcheck.analysis.overlap.blocking_keys import MAX_BLOCK_SIZE
from leakcheck.analysis.overlap.cross_split import find_cross_split_partners
from leakcheck.analysis.overlap.linkage import RecordLinks
from leakcheck.analysis.overlap.linkage_limits import estimate_row_information
from leakcheck.analysis.overlap.record_comparison import AGREEMENT_STATES
from leakcheck.analysis.overlap.significance import compute_min_score
from leakcheck.analysis.overlap.text.search import TextSearch
from leakcheck.analysis.overlap.vectors.passages import ProseColumns
from leakcheck.checks import check
from leakcheck.checks.data._comparisons import list_compared_segments, report_dropped_backtests
from leakcheck.checks.data._overlap import (
    OverlapContext,
    build_example_pairs,
    build_overlap_finding,
    format_first_example,
)
from leakcheck.checks.data._value_matches import ValueMatchContext, report_value_matches
from leakcheck.checks.data._vector_coverage import report_vector_coverage
from leakcheck.core.facts import Lazy
from leakcheck.core.text import format_count, format_list, pluralize
from leakcheck.findings import Examined, Finding, FlaggedRows, Skipped
from leakcheck.spec.model import Spec
from leakcheck.splits.backtests.plan import BacktestPlan
from leakcheck.stats.arrays import Ints, find_first_occurrences
from leakcheck.stats.information import apply_benjamini_hochberg
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.layout import Comparison
lazy from leakcheck.models.overlap_impact import estimate_pair_impact

# With fewer rows, the tail of the null distribution is too uncertain for a near-duplicate to be significant.
MIN_ROW_COUNT = 100
# With fewer rows, no word is known to be rare, so only long texts can match.
MIN_TEXT_ROW_COUNT = 20


@check("linked-records")
def check_linked_records(
    dataset: Dataset,
    columns: Columns,
    grouping: Grouping,
    spec: Spec,
    record_links: Lazy[RecordLinks],
    text_search: Lazy[TextSearch],
    overlap_context: Lazy[OverlapContext],
    value_context: Lazy[ValueMatchContext],
    prose_columns: Lazy[ProseColumns],
    backtest_plan: Lazy[BacktestPlan],
    alpha: float,
) -> Iterator[Finding | Examined | Skipped]:
    """Report significant cross-split near-duplicates, and the input that record linkage could not examine."""
    comparisons = dataset.require_comparisons()
    searches, context = value_context.get().searches, overlap_context.get()
    links = record_links.get_optional() if searches else record_links.get()
    comparison_alpha = alpha / len(comparisons) / (bool(links) + len(searches))
    for comparison in comparisons:
        # A row with an exact duplicate is left to `duplicate-rows`.
        duplicates = context.duplicates.get().rows
        reported_positions = duplicates.positions[find_cross_split_partners(duplicates, comparison)[0]]
        if links and (finding := _report_links(context, links, comparison, reported_positions, comparison_alpha)):
            assert finding.flagged
            reported_positions = np.append(reported_positions, np.asarray(finding.flagged.positions))
            yield finding
        yield from report_value_matches(value_context.get(), comparison, reported_positions, comparison_alpha)
    if searches or (links and links.is_searched):
        yield Examined(dataset.size(list_compared_segments(dataset)))
    yield from report_dropped_backtests(backtest_plan)
    yield from report_vector_coverage(searches, columns, prose_columns.get(), spec)
    # Otherwise `group-overlap` reports such pairs, or they are the successive rows of a forecast.
    if grouping.columns and not grouping.is_disjoint and not spec.predicts_later_period:
        yield Skipped(
            f"rows that share their {format_list(grouping.columns)} were not compared; remove `group` to compare them"
        )
    if links:
        yield from _report_unmatchable_rows(context, links)
        if links.is_searched and (uncompared_count := len(context.record_schema.uncompared_fields)):
            yield Skipped(
                f"near-duplicates were searched in the {len(context.record_schema.fields)} most varied columns, "
                f"without {format_count(uncompared_count, 'other column')}; "
                "to compare those, audit a table with fewer columns",
                cause="search-limit",
            )
    if search := text_search.get_optional():
        yield from _report_unmatchable_texts(search, bool(links), context.record_schema.row_count)


def _report_unmatchable_rows(context: OverlapContext, links: RecordLinks) -> Iterator[Skipped]:
    record_schema, row_count = context.record_schema, context.record_schema.row_count
    min_score = compute_min_score(row_count)
    if row_count < MIN_ROW_COUNT:
        yield Skipped(f"it takes {MIN_ROW_COUNT} rows to tell near-duplicates from chance, and there are {row_count}")
    elif not links.is_searched or estimate_row_information(record_schema, context.record_stats) < min_score:
        yield Skipped(
            "the features hold too little information to tell near-duplicates from chance; "
            "keep identifying columns in the data"
        )
    elif count := links.oversized_block_rows:
        yield Skipped(
            f"{format_count(count, 'row')} {pluralize(count, 'was', 'were')} compared with few others or none, "
            f"since each resembles more than {MAX_BLOCK_SIZE} others"
        )


def _report_unmatchable_texts(search: TextSearch, has_record_linkage: bool, row_count: int) -> Iterator[Skipped]:
    if row_count < MIN_TEXT_ROW_COUNT and not has_record_linkage:
        yield Skipped(f"it takes {MIN_TEXT_ROW_COUNT} rows to tell shared text from chance, and there are {row_count}")
    elif search.short_row_count and not has_record_linkage:
        yield Skipped(
            f"{format_count(search.short_row_count, 'held-out row')} had too few words, or only boilerplate, "
            "to tell shared text from chance; keep identifying columns"
        )
    if names := search.unsearched_columns:
        yield Skipped(
            f"only the first {len(search.columns)} text columns were searched, without {format_list(names)}; "
            "list the others under `not_features`"
        )


def _report_links(
    context: OverlapContext, links: RecordLinks, comparison: Comparison, reported_positions: Ints, alpha: float
) -> Finding | None:
    dataset, field_names = context.dataset, context.record_stats.names
    pair_indices, positions, partners = links.find_cross_split_pairs(comparison)
    if not len(pair_indices):
        return None
    # Keep each held-out row's best match.
    selected = find_first_occurrences(positions)
    selected = selected[~np.isin(positions[selected], reported_positions)]
    best_pairs, test_count = pair_indices[selected], dataset.size(comparison.held_out_segments)
    bits = links.significance_bits[best_pairs]
    if not apply_benjamini_hochberg(bits, test_count, alpha).any():
        return None
    is_certain = apply_benjamini_hochberg(bits[links.is_certain[best_pairs]], test_count, alpha).any()
    states, similarity = links.pairs.states[best_pairs], links.pairs.similarity[best_pairs]
    reasons = _format_reasons(field_names, states)
    kinds = ["near-duplicate"] * len(selected)
    flagged = FlaggedRows(
        positions[selected], partners[selected], reasons, kinds=kinds, similarities=similarity.round(3)
    )
    examples = build_example_pairs(context, "Rows and their near-duplicates", positions[selected], partners[selected])
    verbs = (
        ("has a near-duplicate in", "have a near-duplicate in")
        if is_certain
        else ("closely resembles a row in", "closely resemble a row in")
    )
    modal_states = np.array([np.bincount(field_states).argmax() for field_states in states.T], np.int8)
    return replace(
        build_overlap_finding(dataset, comparison, flagged, *verbs),
        severity="error" if is_certain else "warning",
        details=(f"typically, {_format_agreement(field_names, modal_states, 6)}", *format_first_example(examples)),
        evidence={
            "median_bits": round(float(np.median(bits)), 1),
            "median_likeness": round(float(np.median(similarity)), 3),
        },
        price=estimate_pair_impact(
            context.impact_context.get(), comparison, positions, partners, "the near-duplicates"
        ),
        exhibit=examples,
    )


def _format_reasons(names: Sequence[str], states: NDArray[np.int8]) -> list[str]:
    """Format each row of `states`, which has shape (pairs, fields). Each distinct pattern is formatted once."""
    format_pattern = cache(lambda pattern: _format_agreement(names, np.frombuffer(pattern, np.int8), len(names)))
    return [format_pattern(pair_states.tobytes()) for pair_states in states]


def _format_agreement(names: Sequence[str], states: NDArray[np.int8], max_names: int) -> str:
    """Return text such as "same: born and region; close: surname; differs: street"."""
    return "; ".join(
        f"{label}: {format_list(matching_names, max_names)}"
        for state, label in enumerate(AGREEMENT_STATES)
        if (matching_names := [names[index] for index in np.flatnonzero(states == state).tolist()])
    )
