"""The search for matching texts, within each text column and across them."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial

import numpy as np

from leakcheck.analysis.overlap.record import RecordSchema
from leakcheck.analysis.overlap.significance import FALSE_DISCOVERY_RATE
from leakcheck.analysis.overlap.text.corpus import CorpusStats
from leakcheck.analysis.overlap.text.shingles import COLUMN_BITS, ShingleScanner, find_shared_shingles
from leakcheck.analysis.overlap.text.text_columns import TextColumns
from leakcheck.analysis.overlap.value_matches import MatchKind, ValueMatches, ValueSearch
from leakcheck.core.facts import UnavailableError, fact
from leakcheck.execution.workers import zip_handles
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Bools, Ints, compute_dense_ranks
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.sample import Sample
lazy from leakcheck.analysis.overlap.text.candidates import Candidates, find_candidates
lazy from leakcheck.analysis.overlap.text.classification import INFORMATION_FRACTION, ClassifiedPairs, PairClassifier

# These bound a bucket's memory even if every row is a candidate. Aligning a held-out text with its partners takes about
# a hundred times its size, and tokenizing a partner ten times.
HELD_OUT_BYTES_PER_BUCKET = 2**21
OTHER_BYTES_PER_BUCKET = 2**25
# A column or chat turn holds groups or system prompts if this fraction of its repeated matches also repeat on their
# own side of the split. A random split of groups of three rows gives 0.4.
MIN_SELF_REPEATING_FRACTION = 0.25
# Authors reuse a problem or a form with other names and numbers. So edited texts below this similarity are errors only
# if at least this many rows have one.
MIN_ISOLATED_SIMILARITY = 0.9
MIN_EDITED_ROWS = 5


@dataclass(frozen=True)
class TextSearch(ValueSearch):
    """The matching texts."""

    # The text columns beyond the number that a unit id can address.
    unsearched_columns: tuple[str, ...]
    # The held-out rows without a match whose text has too little information for even a verbatim copy to be one.
    short_row_count: int


@fact
def search_texts(
    dataset: Dataset,
    text_columns: TextColumns,
    record_schema: RecordSchema,
    sample: Sample,
    grouping: Grouping,
    spec: Spec,
) -> TextSearch:
    """Find the matches of each held-out row or, if the layout has no comparisons, of every row."""
    columns, names = text_columns.columns[: 2**COLUMN_BITS], text_columns.names[: 2**COLUMN_BITS]
    if not columns:
        raise UnavailableError("no column holds text")
    comparisons, all_segments = dataset.layout.comparisons, set(record_schema.segment_ids)
    held_out_segments = {index for comparison in comparisons for index in comparison.held_out_segments} or all_segments
    corpus = CorpusStats.from_sample(columns, sample, dataset)
    held_out, others = (
        ShingleScanner(columns, corpus, tuple(sorted(segment_ids)))
        for segment_ids in (held_out_segments, all_segments - held_out_segments)
    )
    held_out_bytes, other_bytes = (sum(dataset.scan(scanner.count_bytes, names)) for scanner in (held_out, others))
    bucket_count = held_out_bytes // HELD_OUT_BYTES_PER_BUCKET + other_bytes // OTHER_BYTES_PER_BUCKET
    test_count = dataset.size(held_out_segments)
    min_bits = float(np.log2(max(test_count, 1) / FALSE_DISCOVERY_RATE))
    min_unit_bits = (min_bits + float(np.log2(record_schema.row_count))) / INFORMATION_FRACTION
    shared = find_shared_shingles(dataset, held_out, others, min_unit_bits)
    candidates = find_candidates(dataset.workers, shared.entries, comparisons, bucket_count)
    rows = dataset.held_fetch(Candidates.get_row_positions, candidates, {*names, *grouping.columns})
    classifier = PairClassifier(
        columns, corpus, grouping.columns, record_schema.content_columns, record_schema.row_count, min_bits
    )
    buckets = dataset.workers.gather_results(classifier.classify_bucket, zip_handles(candidates, rows))
    matches = ValueMatches.concatenate([bucket.matches for bucket in buckets])
    matches = _downgrade_template_rows(matches, buckets)
    if spec.predicts_later_period and not spec.predicts_new_groups:
        # A forecast is expected to see the same entity, with its description, at a later time.
        is_expected = np.concatenate([bucket.is_repeated for bucket in buckets])
    else:
        is_expected = _find_grouped_matches(matches, buckets)
    matches = _select_significant_matches(matches.take(~is_expected), test_count)
    short_row_count = sum(
        dataset.workers.gather_results(partial(_count_unmatched, matches.left), shared.short_positions)
    )
    return TextSearch(names, _downgrade_isolated_edits(matches), text_columns.names[len(names) :], short_row_count)


def _count_unmatched(matched_positions: Ints, positions: Ints) -> int:
    return int(np.isin(positions, matched_positions, invert=True).sum())


def _find_grouped_matches(matches: ValueMatches, buckets: Sequence[ClassifiedPairs]) -> Bools:
    """Return a mask of the matches whose text is a system prompt or a group, which `group-overlap` reports."""
    part_indices = np.concatenate([bucket.part_indices for bucket in buckets])
    is_repeated = np.concatenate([bucket.is_repeated for bucket in buckets])
    is_self_repeating = np.concatenate([bucket.side_copy_counts > 1 for bucket in buckets])
    slots = compute_dense_ranks(part_indices << COLUMN_BITS | matches.left_column_ids)
    repeated_counts, self_repeating_counts = (
        np.bincount(slots, mask) for mask in (is_repeated, is_repeated & is_self_repeating)
    )
    is_grouped: Bools = is_repeated & (self_repeating_counts >= MIN_SELF_REPEATING_FRACTION * repeated_counts)[slots]
    return is_grouped


def _downgrade_template_rows(matches: ValueMatches, buckets: Sequence[ClassifiedPairs]) -> ValueMatches:
    """Make edits of a frequent text warnings if they are few, or outnumbered by the rows of small templates.

    Some slots of a template resemble each other by chance, whereas a text with many versions has many matches.
    """
    is_frequent = np.concatenate([bucket.is_frequent for bucket in buckets])
    may_be_template = np.concatenate([bucket.may_be_template for bucket in buckets])
    is_version = is_frequent & matches.is_certain & (matches.kinds == MatchKind.EDITED_TEXT)
    version_count, template_count = (len(np.unique(matches.left[mask])) for mask in (is_version, may_be_template))
    if version_count >= max(template_count, MIN_EDITED_ROWS):
        return matches
    return replace(matches, is_certain=matches.is_certain & ~is_version)


def _downgrade_isolated_edits(matches: ValueMatches) -> ValueMatches:
    if len(np.unique(matches.left[matches.is_certain])) >= MIN_EDITED_ROWS:
        return matches
    is_isolated = (matches.kinds == MatchKind.EDITED_TEXT) & (matches.similarity < MIN_ISOLATED_SIMILARITY)
    return replace(matches, is_certain=matches.is_certain & ~is_isolated)


def _select_significant_matches(matches: ValueMatches, test_count: int) -> ValueMatches:
    """Apply Benjamini-Hochberg to the best match of each row, and sort so that the partitioning does not matter."""
    bits = matches.significance_bits.round(6)
    order = np.lexsort(
        (matches.kinds, matches.right_column_ids, matches.left_column_ids, matches.right, -bits, matches.left)
    )
    return replace(matches, significance_bits=bits).take(order).select_discoveries(test_count)
