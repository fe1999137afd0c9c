"""The `linked-records` findings for rows that match in one text or vector value."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from leakcheck.analysis.overlap.value_matches import MatchKind, ValueMatches, ValueSearch
from leakcheck.analysis.overlap.value_searches import ValueSearches
from leakcheck.checks.data._overlap import MAX_EXAMPLE_PAIRS, build_overlap_finding
from leakcheck.core.facts import Lazy, fact
from leakcheck.core.text import format_list, format_percent
from leakcheck.findings import Finding, FlaggedRows, TextSpan, ValuePair, ValuePairTable
from leakcheck.models.leak_impact import ImpactContext
from leakcheck.stats.arrays import Ints, find_first_occurrences, subsample_evenly
from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.layout import Comparison
from leakcheck.tables.redaction import Redactor
from leakcheck.tables.row_references import locate_rows
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample
lazy from leakcheck.analysis.overlap.shared_spans import build_excerpt, find_template_ngrams
lazy from leakcheck.models.overlap_impact import estimate_pair_impact

# Enough sampled values to tell a template, which most of them share, from the text of one record.
TEMPLATE_SAMPLE_SIZE = 15

_NEAR_DUPLICATE_VERBS = ("has a near-duplicate in", "have a near-duplicate in")
_SHARED_TEXT_VERBS = ("shares text with a row in", "share text with a row in")
_VERBS_BY_KIND = {
    MatchKind.SAME_TEXT: ("has text that is also in", "have text that is also in"),
    MatchKind.EDITED_TEXT: _NEAR_DUPLICATE_VERBS,
    MatchKind.CONTAINED_TEXT: _SHARED_TEXT_VERBS,
    MatchKind.OVERLAPPING_TEXT: _SHARED_TEXT_VERBS,
    MatchKind.PARAPHRASE: ("has a paraphrase in", "have a paraphrase in"),
    MatchKind.CLOSE_VECTOR: _NEAR_DUPLICATE_VERBS,
}


class ValueMatchContext(Struct, frozen=True):
    """The searches, and the facts that their findings need."""

    dataset: Dataset
    searches: tuple[ValueSearch, ...]
    sample: Lazy[Sample]
    redactor: Lazy[Redactor]
    impact_context: Lazy[ImpactContext]


@fact
def build_value_match_context(
    dataset: Dataset,
    value_searches: ValueSearches,
    sample: Lazy[Sample],
    redactor: Lazy[Redactor],
    impact_context: Lazy[ImpactContext],
) -> ValueMatchContext:
    """Collect the facts of a `ValueMatchContext`."""
    return ValueMatchContext(dataset, value_searches.searches, sample, redactor, impact_context)


def report_value_matches(
    context: ValueMatchContext, comparison: Comparison, reported_positions: Ints, alpha: float
) -> Iterator[Finding]:
    """Yield one finding per search with a significant match, for the rows that no earlier finding has reported."""
    test_count = context.dataset.size(comparison.held_out_segments)
    for search in context.searches:
        pairs = search.matches.select_cross_split(comparison)
        pairs = pairs.take(~np.isin(pairs.right, reported_positions))
        best_pairs = pairs.take(find_first_occurrences(pairs.right))
        is_significant, is_certain = search.test_significance(best_pairs, test_count, alpha)
        if not is_significant:
            continue
        reported_positions = np.append(reported_positions, best_pairs.right)
        yield replace(
            _build_finding(context, comparison, search.columns, best_pairs),
            severity="error" if is_certain else "warning",
            price=estimate_pair_impact(
                context.impact_context.get(), comparison, pairs.right, pairs.left, "the near-duplicates"
            ),
        )


def _build_finding(
    context: ValueMatchContext, comparison: Comparison, names: tuple[str, ...], pairs: ValueMatches
) -> Finding:
    """Describe `pairs`, which has one entry per held-out row."""
    labels = [_format_kind(kind) for kind in MatchKind]
    kinds = [labels[kind] for kind in pairs.kinds.tolist()]
    reasons = [
        names[held_out_id] if held_out_id == train_id else f"{names[held_out_id]} against {names[train_id]}"
        for held_out_id, train_id in zip(pairs.right_column_ids.tolist(), pairs.left_column_ids.tolist(), strict=True)
    ]
    flagged = FlaggedRows(pairs.right, pairs.left, reasons, kinds=kinds, similarities=pairs.similarity.round(3))
    examples = _build_examples(context, names, pairs, reasons)
    kind_counts = Counter(kinds).most_common()
    summary = format_list([f"{kind} in {count:,}" for kind, count in kind_counts] if kind_counts[1:] else kinds[:1])
    similarity = float(np.median(pairs.similarity))
    uncertain_count = int(np.count_nonzero(~pairs.is_certain))
    verbs = _VERBS_BY_KIND[MatchKind(int(np.bincount(pairs.kinds).argmax()))]
    return replace(
        build_overlap_finding(context.dataset, comparison, flagged, *verbs),
        columns=tuple(names[index] for index in np.union1d(pairs.left_column_ids, pairs.right_column_ids)),
        details=(
            f"{format_list([reason for reason, _ in Counter(reasons).most_common()])}: {summary}, "
            f"with a median similarity of {format_percent(similarity)}",
            *[f"{uncertain_count:,} of them may be distinct records"] * (0 < uncertain_count < len(pairs)),
            f"for example, {examples.pairs[0].row_reference} and {examples.pairs[0].other_row_reference}",
        ),
        evidence={"median_likeness": round(similarity, 3), "kinds": dict(kind_counts)},
        exhibit=examples,
    )


def _format_kind(kind: int) -> str:
    return MatchKind(kind).name.lower().replace("_", " ")


def _build_examples(
    context: ValueMatchContext, names: tuple[str, ...], pairs: ValueMatches, reasons: list[str]
) -> ValuePairTable:
    """Return a few pairs, evenly spaced from the most to the least similar."""
    selected = subsample_evenly(np.lexsort((-pairs.similarity, ~pairs.is_certain)), MAX_EXAMPLE_PAIRS)
    examples = pairs.take(selected)
    positions = np.concatenate([examples.right, examples.left])
    references = locate_rows(context.dataset, positions).format_references()
    rows = context.dataset.fetch(positions, names) if context.redactor.get().can_show_rows() else None
    value_pairs = (
        ValuePair(
            references[index],
            references[len(selected) + index],
            reasons[selected[index]],
            _format_kind(examples.kinds[index]),
            round(float(examples.similarity[index]), 3),
            _build_excerpts(context.sample.get(), rows, names, examples.take(np.array([index]))) if rows else (),
        )
        for index in range(len(selected))
    )
    return ValuePairTable("Rows and their matches", tuple(value_pairs))


def _build_excerpts(
    sample: Sample, rows: Rows, names: tuple[str, ...], pair: ValueMatches
) -> tuple[tuple[TextSpan, ...], ...]:
    """Return the held-out and the training excerpt of the only entry of `pair`, or nothing for vectors."""
    held_out_name, train_name = names[pair.right_column_ids[0]], names[pair.left_column_ids[0]]
    if not isinstance(rows.columns[train_name], CategoryColumn):
        return ()
    held_out_text = rows.columns[held_out_name].format_value(rows.find_indices(pair.right)[0])
    train_text = rows.columns[train_name].format_value(rows.find_indices(pair.left)[0])
    dictionary = sample.rows.get_categories(train_name).dictionary
    sampled_texts = dictionary.take(subsample_evenly(np.arange(len(dictionary)), TEMPLATE_SAMPLE_SIZE)).to_pylist()
    template_ngrams = find_template_ngrams(sampled_texts)
    return (
        build_excerpt(held_out_text, train_text, template_ngrams),
        build_excerpt(train_text, held_out_text, template_ngrams),
    )
