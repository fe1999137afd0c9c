"""Test the parts of a path or composite id as groups.

Each part is compared with a sibling, so that its parent directory, a counter's trend or its class is no evidence.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from leakcheck.analysis.overlap.group_keys import MIN_GROUPS, PartKey, has_file_names, iter_part_keys
from leakcheck.analysis.overlap.group_search import (
    MIN_GROUP_COLUMNS,
    MIN_GROUPED_ROW_FRACTION,
    MIN_SIMILARITY,
    GroupCandidate,
    GroupSearch,
    can_be_id,
    has_enough_groups,
)
from leakcheck.analysis.overlap.group_similarity import GroupSimilarity, sample_triplets
from leakcheck.analysis.overlap.record import RecordSchema
from leakcheck.stats.arrays import Floats, argsort_descending, compute_dense_ranks, find_first_occurrences
from leakcheck.stats.hashing import sample_indices

# A file's features are its content, which the table lacks, so a token of its path needs only this target similarity.
MIN_FILE_TARGET_SIMILARITY = 0.5
# A part is a class directory if it has at most this many values per class.
MAX_PARTS_PER_CLASS = 1.1
# Parts are screened on this many rows, if the least repeated group would still have this many pairs among them.
SCREENED_ROW_COUNT = 1_500
MIN_SCREENED_PAIRS = 8


def list_part_keys(record_schema: RecordSchema) -> list[PartKey]:
    """Return the parts of the string columns, without those that a subsample shows to be nearly unique."""
    rows, keys = record_schema.reference_rows, []
    indices = sample_indices(SCREENED_ROW_COUNT, rows.positions, 0)
    min_pair_count = MIN_GROUPED_ROW_FRACTION / 2 * len(indices) ** 2 / record_schema.row_count
    for field in record_schema.all_fields:
        is_eligible = field.column.role in ("feature", "unused", "id") and field.column.storage_type == "label"
        if is_eligible and field.match_probability <= 1 / MIN_GROUPS:
            screened = rows.select_columns([field.name]).take(indices)
            keys += [
                key
                for key in iter_part_keys(field.name, rows.get_categories(field.name))
                if min_pair_count < MIN_SCREENED_PAIRS
                or len(indices) - len(np.unique(key(screened))) > min_pair_count / 4
            ]
    return keys


def iter_part_candidates(search: GroupSearch, keys: Sequence[PartKey]) -> Iterator[GroupCandidate]:
    """Yield those of `keys` that act as groups among the rows of `search`."""
    has_target = search.fields[-1].is_optional
    has_classes = has_target and can_be_id(search.rows, search.fields[-1])
    for key in keys:
        triplets = sample_triplets(ranks := key.rank_parts(search.rows))
        if not (has_enough_groups(triplets) and search.is_repeated(triplets)):
            continue
        group_size = len(ranks) / (np.nanmax(ranks) + 1) * search.sampling_weight
        if has_classes:
            classes = _find_part_classes(ranks, search.attributes.values[:, -1].astype(np.float64))
            # Each split may have its own directory for a class, so only the largest segment is counted.
            segment_ids = search.rows.segment_ids
            is_counted = (segment_ids == np.bincount(segment_ids).argmax()) & ~np.isnan(ranks)
            if len(np.unique(ranks[is_counted])) <= MAX_PARTS_PER_CLASS * len(np.unique(classes[is_counted])):
                continue
            if not key.is_single_token:
                triplets = sample_triplets(classes * len(ranks) + ranks)
        stats = GroupSimilarity.from_triplets(search.attributes, triplets)
        weights = search.weights * [field.name not in key.columns for field in search.fields]
        # Entities are often numbered by class, so that siblings have the same target.
        target_similarity = float(stats.unadjusted_similarity[-1]) if has_target else None
        similar_count = np.count_nonzero((weights > 0) & (stats.similarity >= MIN_SIMILARITY))
        if 1 + similar_count >= MIN_GROUP_COLUMNS and search.is_threshold_met(
            stats, weights, target_similarity, group_size
        ):
            yield search.build_candidate(key, False, triplets, stats, weights, target_similarity, len(keys))
        elif (
            has_target
            and key.is_single_token
            and stats.similarity[-1] >= MIN_FILE_TARGET_SIMILARITY
            and (not weights.any() or has_file_names(search.rows.get_categories(key.columns[0])))
        ):
            yield search.build_candidate(key, False, triplets, stats, 0 * weights, target_similarity, len(keys))


def _find_part_classes(ranks: Floats, classes: Floats) -> Floats:
    """Return, for each row, the dense rank of the commonest of `classes` in its part."""
    part_ids, class_ids = compute_dense_ranks(ranks), compute_dense_ranks(classes)
    pairs, counts = np.unique(part_ids * len(ranks) + class_ids, return_counts=True)
    pair_parts, pair_classes = np.divmod(pairs[argsort_descending(counts)], len(ranks))
    return np.asarray(pair_classes[find_first_occurrences(pair_parts)][part_ids], np.float64)
