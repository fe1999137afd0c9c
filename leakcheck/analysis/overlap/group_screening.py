"""Screen the uncompared columns of a wide table for the attributes of an undeclared group."""

import math
from itertools import batched

import numpy as np

from leakcheck.analysis.overlap.group_search import (
    MAX_REPEATED_MEASURES_ROWS,
    MIN_SIMILARITY,
    REPEATED_MEASURES_THRESHOLD,
    can_be_id,
    encode_fields,
    encode_key,
    has_enough_groups,
    list_key_fields,
)
from leakcheck.analysis.overlap.group_similarity import (
    MIN_Z_SCORE,
    AttributeMatrix,
    GroupSimilarity,
    RowTriplets,
    sample_triplets,
)
from leakcheck.analysis.overlap.record import ComparisonField, RecordSchema
from leakcheck.stats.arrays import Floats, argsort_descending
from leakcheck.tables.rows import Rows

# A key that is similar in only a few features needs this target similarity to be a group.
MIN_TARGET_SIMILARITY = REPEATED_MEASURES_THRESHOLD[1]
# Keeps the time linear in the column count.
MAX_SCREENED_KEYS = 8
# Few enough that the selected columns cannot dominate the mean similarity of the compared ones.
MAX_ADDED_COLUMNS = 16
# Bounds the memory of the encoded columns.
BLOCK_COLUMN_COUNT = 256


def find_similar_fields(record_schema: RecordSchema, rows: Rows) -> list[ComparisonField]:
    """Return the uncompared fields that are similar within the groups of an id column of the shuffled `rows`."""
    if not (record_schema.uncompared_fields and (key_triplets := _sample_key_triplets(record_schema, rows))):
        return []
    source_rows = record_schema.distinct_rows
    order = np.argsort(source_rows.positions)
    row_indices = order[np.searchsorted(source_rows.positions, rows.positions, sorter=order)]
    encoded_fields: list[ComparisonField] = []
    block_similarities = []
    for block in batched(record_schema.uncompared_fields, BLOCK_COLUMN_COUNT, strict=False):
        block_rows = source_rows.select_columns([field.name for field in block]).take(row_indices)
        fields, attributes = encode_fields(block_rows, block)
        encoded_fields += fields
        by_key = [
            _compute_significant_similarity(attributes, triplets) * [field.name != key_name for field in fields]
            for key_name, triplets in key_triplets.items()
        ]
        block_similarities.append(np.max(by_key, axis=0))
    similarity = np.concatenate(block_similarities)
    indices = argsort_descending(similarity)[:MAX_ADDED_COLUMNS]
    selected = (encoded_fields[index] for index in indices if similarity[index] >= MIN_SIMILARITY)
    return list({field.name: field for field in selected}.values())


def _sample_key_triplets(record_schema: RecordSchema, rows: Rows) -> dict[str, RowTriplets]:
    """Return the triplets of the id columns whose small groups best predict the target, by column name."""
    if not (target_field := record_schema.target_field):
        return {}
    _, target = encode_fields(rows, [target_field])
    scored_keys = []
    for field in list_key_fields(record_schema, rows):
        # A larger group must be similar in many features, which the compared columns already show.
        if field.match_probability * record_schema.row_count > MAX_REPEATED_MEASURES_ROWS:
            continue
        if can_be_id(rows, field) and has_enough_groups(triplets := sample_triplets(encode_key(rows, field.name))):
            stats = GroupSimilarity.from_triplets(target, triplets)
            if stats.similarity[-1] >= MIN_TARGET_SIMILARITY:
                scored_keys.append((_compute_z_scores(stats)[-1], field.name, triplets))
    scored_keys.sort(key=lambda scored_key: -scored_key[0])
    return {name: triplets for _, name, triplets in scored_keys[:MAX_SCREENED_KEYS]}


def _compute_significant_similarity(attributes: AttributeMatrix, triplets: RowTriplets) -> Floats:
    """Return each column's within-group similarity, or 0 if its z-score is below `MIN_Z_SCORE`."""
    stats = GroupSimilarity.from_triplets(attributes, triplets)
    return np.where(_compute_z_scores(stats) >= MIN_Z_SCORE, stats.similarity, 0)


def _compute_z_scores(stats: GroupSimilarity) -> Floats:
    gains = stats.distance_gains
    standard_errors = gains.std(axis=0).clip(1e-9) / math.sqrt(len(gains))
    return np.asarray(gains.mean(axis=0) / standard_errors, np.float64)
