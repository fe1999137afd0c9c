"""Test candidate keys of an undeclared group by the similarity of their rows.

An ordinary category, such as a postal code, weakly predicts a few columns. An entity id strongly predicts many.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from leakcheck.analysis.overlap.group_keys import MIN_GROUPS, GroupKey, PartKey
from leakcheck.analysis.overlap.group_similarity import AttributeMatrix, GroupSimilarity, RowTriplets, sample_triplets
from leakcheck.analysis.overlap.record import ComparisonField, RecordSchema
from leakcheck.stats.arrays import Bools, Floats, argsort_descending, compute_dense_ranks
from leakcheck.stats.hashing import hash_uniform
from leakcheck.stats.ordering import compute_midranks
from leakcheck.tables.column_values import CategoryColumn, NumberColumn, VectorColumn
from leakcheck.tables.rows import Rows

MIN_PAIRS = 30
# Unless the column is an id, this fraction of the rows must be in a group of two or more.
MIN_GROUPED_ROW_FRACTION = 0.4
# A column is weighted by its information, up to this cap, so that 50 indicator columns are not 50 attributes.
MAX_ATTRIBUTE_WEIGHT_BITS = 3.0
# A column is similar at this within-group similarity, and constant if this fraction of same-group pairs is also equal.
MIN_SIMILARITY = 0.5
MIN_CONSTANT_FRACTION = 0.95
# Minimum count of key columns plus similar columns. Two alone may be a code and its description.
MIN_GROUP_COLUMNS = 3
# Without an id, up to this many attributes form a composite key.
MAX_KEY_COLUMNS = 4
# A group must reach one of these (feature similarity, target similarity) pairs.
SIMILARITY_THRESHOLDS = ((0.7, 0.0), (0.5, 0.1), (0.3, 0.25), (0.1, 0.9))
# Without a target, a weak group effect on it is assumed.
DEFAULT_TARGET_SIMILARITY = 0.1
# Repeated measures: if several columns vary slightly within small groups, the other features may be noise.
REPEATED_MEASURES_THRESHOLD = (0.0, 0.25)
HIGH_SIMILARITY = 0.7
MIN_HIGH_SIMILARITY_COLUMNS = 3
MAX_REPEATED_MEASURES_ROWS = 30
# A vector counts as this many attributes, each a random projection of it.
PROJECTION_COUNT = 6


class GroupCandidate(Struct, frozen=True):
    """Columns whose values appear to identify an entity."""

    # An id column, a part of one, or the attributes that are constant within each group.
    key: GroupKey
    is_id: bool
    # The other features that are similar within groups, the most similar first.
    similar_columns: tuple[str, ...]
    feature_similarity: float
    target_similarity: float | None
    # Bonferroni-corrected for the keys that were tried.
    p_value: float
    # False if only rows of one segment are similar, as when a train and a test patient merely have the same age.
    is_cross_segment: bool

    @property
    def columns(self) -> tuple[str, ...]:
        return self.key.columns


class GroupSearch(Struct, frozen=True):
    """Rows in random order, encoded for the comparison of candidate keys."""

    rows: Rows
    # The fields that a key may start from.
    initial_fields: tuple[ComparisonField, ...]
    # The field of each column of `attributes`. Only the target has `is_optional`. It is last, with weight 0.
    fields: tuple[ComparisonField, ...]
    attributes: AttributeMatrix
    weights: Floats
    sampling_weight: float

    @staticmethod
    def from_rows(record_schema: RecordSchema, rows: Rows, added_fields: Sequence[ComparisonField]) -> GroupSearch:
        """Encode the compared features, `added_fields` and the target of `rows`."""
        target_fields = [field for field in record_schema.all_fields if field.column.role == "target"]
        fields, attributes = encode_fields(rows, [*record_schema.required_fields, *added_fields, *target_fields])
        weights = np.array(
            [0 if field.is_optional else min(field.information_bits, MAX_ATTRIBUTE_WEIGHT_BITS) for field in fields]
        )
        initial_fields = list_key_fields(record_schema, rows)
        return GroupSearch(rows, initial_fields, fields, attributes, weights, record_schema.sampling_weight)

    def iter_column_candidates(self) -> Iterator[GroupCandidate]:
        """Yield the id columns and the composite keys that act as groups."""
        for field in self.initial_fields:
            yield from self._iter_candidates(field)

    def is_repeated(self, triplets: RowTriplets) -> bool:
        """Return whether enough of the rows of the whole table are in a group of two or more."""
        return triplets.grouped_row_fraction * self.sampling_weight >= MIN_GROUPED_ROW_FRACTION

    def _iter_candidates(self, initial_field: ComparisonField) -> Iterator[GroupCandidate]:
        """Test `initial_field` as a key, then greedily add the attribute with the highest `excess_equal_fraction`."""
        key_fields, keys = [initial_field], encode_key(self.rows, initial_field.name)
        while has_enough_groups(triplets := sample_triplets(keys)):
            stats = GroupSimilarity.from_triplets(self.attributes, triplets)
            key_names = {field.name for field in key_fields}
            is_non_key = np.array([field.name not in key_names for field in self.fields]) & (self.weights > 0)
            is_constant = is_non_key & _find_constant_attributes(stats)
            if candidate := self._evaluate_key(key_fields, triplets, stats, is_non_key, is_constant):
                yield candidate
            excess = stats.excess_equal_fraction * (is_non_key & (stats.equal_fraction < MIN_CONSTANT_FRACTION))
            if len(key_fields) == MAX_KEY_COLUMNS or is_constant.sum() > 1 or not excess.any():
                return
            key_fields.append(self.fields[excess.argmax()])
            added_codes = compute_dense_ranks(self.attributes.values[:, excess.argmax()])
            refined_keys = compute_dense_ranks(keys) * len(keys) + added_codes
            keys = np.where(np.isnan(keys), np.nan, refined_keys)

    def _evaluate_key(
        self,
        key_fields: list[ComparisonField],
        triplets: RowTriplets,
        stats: GroupSimilarity,
        is_non_key: Bools,
        is_constant: Bools,
    ) -> GroupCandidate | None:
        initial_field = key_fields[0]
        is_id = len(key_fields) == 1 and can_be_id(self.rows, initial_field)
        # An alias of the key, such as a county's name beside its code, is not an attribute of the group.
        has_same_cardinality = np.isclose(
            [field.match_probability for field in self.fields], initial_field.match_probability, rtol=0.05, atol=0
        )
        is_alias = is_constant & has_same_cardinality
        is_alias &= [field.column.storage_type in ("label", "vector") for field in self.fields]
        weights = self.weights * (is_non_key & ~is_alias)
        is_similar = (weights > 0) & (stats.similarity >= MIN_SIMILARITY)
        is_repeated = self.is_repeated(triplets) or initial_field.column.kind == "id"
        is_identifying = is_id or (is_constant.any() and len(key_fields) + is_constant.sum() >= MIN_GROUP_COLUMNS)
        if not (is_repeated and is_identifying and len(key_fields) + is_similar.sum() >= MIN_GROUP_COLUMNS):
            return None
        target_similarity = float(stats.similarity[-1]) if self.fields[-1].is_optional else None
        group_size = initial_field.match_probability * len(self.rows) * self.sampling_weight
        if not self.is_threshold_met(stats, weights, target_similarity, group_size):
            return None
        constant_fields = [] if is_id else [self.fields[index] for index in np.flatnonzero(is_constant)]
        key = GroupKey(tuple(dict.fromkeys(field.name for field in (*key_fields, *constant_fields))))
        test_count = len(self.initial_fields) * MAX_KEY_COLUMNS
        return self.build_candidate(key, is_id, triplets, stats, weights, target_similarity, test_count)

    @staticmethod
    def is_threshold_met(
        stats: GroupSimilarity, weights: Floats, target_similarity: float | None, group_size: float
    ) -> bool:
        """Return whether the features with `weights`, and the target, are as similar as one entity's."""
        is_measure = (weights > 0) & ~_find_constant_attributes(stats) & (stats.similarity >= HIGH_SIMILARITY)
        thresholds = [*SIMILARITY_THRESHOLDS]
        if is_measure.sum() >= MIN_HIGH_SIMILARITY_COLUMNS and group_size <= MAX_REPEATED_MEASURES_ROWS:
            thresholds.append(REPEATED_MEASURES_THRESHOLD)
        feature_similarity = np.average(stats.similarity, weights=weights)
        target_similarity = DEFAULT_TARGET_SIMILARITY if target_similarity is None else target_similarity
        return any(
            feature_similarity >= min_feature and target_similarity >= min_target
            for min_feature, min_target in thresholds
        )

    def build_candidate(
        self,
        key: GroupKey,
        is_id: bool,
        triplets: RowTriplets,
        stats: GroupSimilarity,
        weights: Floats,
        target_similarity: float | None,
        test_count: int,
    ) -> GroupCandidate:
        """Test the similarity of the features with `weights`, or that of the target if all of them are 0."""
        feature_similarity = float(np.average(stats.similarity, weights=weights)) if weights.any() else 0
        weights = weights if weights.any() else np.array([float(field.is_optional) for field in self.fields])
        gains = stats.distance_gains @ weights
        cross_gains = gains[self.rows.segment_ids[triplets.anchors] != self.rows.segment_ids[triplets.same_group_rows]]
        z_score = gains.mean() / max(gains.std(), 1e-9) * math.sqrt(len(gains))
        is_similar = (weights > 0) & (stats.similarity >= MIN_SIMILARITY)
        similar_names = (self.fields[index].name for index in argsort_descending(stats.similarity) if is_similar[index])
        is_explicit = is_id or isinstance(key, PartKey)
        return GroupCandidate(
            key,
            is_id,
            tuple(dict.fromkeys(similar_names)),
            feature_similarity,
            target_similarity,
            math.erfc(z_score / math.sqrt(2)) / 2 * test_count,
            bool(cross_gains.mean() > gains.mean() / 2) if len(cross_gains) >= MIN_PAIRS / 3 else is_explicit,
        )


def has_enough_groups(triplets: RowTriplets) -> bool:
    """Return whether `triplets` suffice to measure a similarity."""
    return triplets.group_count >= MIN_GROUPS and len(triplets.anchors) >= MIN_PAIRS


def _find_constant_attributes(stats: GroupSimilarity) -> Bools:
    return (stats.equal_fraction >= MIN_CONSTANT_FRACTION) & (stats.similarity >= MIN_SIMILARITY)


def can_be_id(rows: Rows, field: ComparisonField) -> bool:
    """Return whether `field` holds strings or integers."""
    column = rows.columns[field.name]
    return isinstance(column, CategoryColumn) or (
        field.column.storage_type == "number" and not (np.floor(column.values) < column.values).any()
    )


def list_key_fields(record_schema: RecordSchema, rows: Rows) -> tuple[ComparisonField, ...]:
    """Return the fields that a key may start from."""
    compared_names = {field.name for field in record_schema.required_fields}
    return tuple(
        field
        for field in record_schema.all_fields
        if field.column.role in ("feature", "unused", "id")
        and field.column.kind != "vector"
        and 0 < field.match_probability <= 1 / MIN_GROUPS
        and (field.name in compared_names or (field.name in rows.columns and can_be_id(rows, field)))
    )


def encode_key(rows: Rows, name: str) -> Floats:
    """Return column `name` as sortable group keys. NaN is missing."""
    column = rows.columns[name]
    return column.values if isinstance(column, NumberColumn) else _encode_attributes(rows, name)[0]


def encode_fields(rows: Rows, fields: Sequence[ComparisonField]) -> tuple[tuple[ComparisonField, ...], AttributeMatrix]:
    """Return the field of each attribute column, and the attributes. A vector field has several columns."""
    encoded = [_encode_attributes(rows, field.name) for field in fields]
    column_fields = tuple(field for field, columns in zip(fields, encoded, strict=True) for _ in columns)
    values = np.column_stack([column for columns in encoded for column in columns]).astype(np.float32)
    return column_fields, AttributeMatrix.from_values(values)


def _encode_attributes(rows: Rows, name: str) -> list[Floats]:
    """Return the category codes or the midranks of column `name`, or of each projection of a vector. NaN is missing."""
    column = rows.columns[name]
    if isinstance(column, CategoryColumn):
        attributes = [column.codes.astype(np.float64)]
    elif isinstance(column, VectorColumn):
        shape = PROJECTION_COUNT, column.values.shape[1]
        directions = hash_uniform(np.arange(math.prod(shape)), 0).reshape(shape) - 0.5
        attributes = list(map(compute_midranks, directions @ np.nan_to_num(column.values).T))
    else:
        attributes = [compute_midranks(column.values)]
    return [np.where(column.is_missing(), np.nan, values) for values in attributes]
