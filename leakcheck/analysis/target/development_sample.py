"""The development rows as float arrays, which every search for a target leak reads."""

from collections.abc import Mapping, Sequence
from copy import replace
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from leakcheck.analysis.target.indexed_columns import IndexedColumns
from leakcheck.analysis.target.leaks import ValueCondition
from leakcheck.core.facts import fact
from leakcheck.core.grids import SECONDS_PER_DAY
from leakcheck.core.options import RunOptions
from leakcheck.models.development import FOLD_COUNT, DevelopmentSet
from leakcheck.models.reference import encode_one_hot_classes
from leakcheck.readers.numbers import MAX_EXACT_INTEGER
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import (
    MAX_MAGNITUDE,
    Bools,
    Floats,
    Ints,
    Matrix,
    compute_dense_ranks,
    find_first_occurrences,
    make_finite,
    subsample_evenly,
)
from leakcheck.stats.hashing import SeedOffset, shuffle_indices
from leakcheck.stats.ordering import encode_levels
from leakcheck.stats.strata import Strata
from leakcheck.tables.column_values import CategoryColumn, ColumnValues, NumberColumn, TimestampColumn
from leakcheck.tables.columns import Column, Columns
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target

# Every column is screened on this many rows, and only the candidates are verified on all rows.
SCREENING_ROWS = 800
# Each class gets at least the rows that a near-duplicate of the target needs to be reported.
SCREENING_ROWS_PER_STRATUM = 50
# A column with fewer values in the screening sample is also screened on the rows in which it has one.
MIN_SCREENED_VALUES = 60
# A column with more distinct values holds measurements or names, not classes, codes or bins.
MAX_LEVELS = 30
# A numeric column with more distinct values holds measurements, not codes.
MAX_NUMERIC_CODES = 12
# A target value that this fraction of the rows have is a default or a cap.
MIN_POINT_MASS_FRACTION = 0.05
# Maximum rate at which a group-constant target differs from its group's first row, relative to the non-mode rate.
GROUP_TARGET_TOLERANCE = 0.05
# This many pairs of rows show that most columns vary within groups.
SCREENED_PAIRS = 16


class TargetDiscretization(Struct, frozen=True):
    """The target as classes. `is_value_based` is true if exact values define them, and false for a threshold."""

    class_ids: Ints
    # The definition of each class, or None for one that is too broad to be informative.
    class_conditions: Sequence[ValueCondition | None]
    is_value_based: bool


class DevelopmentSample(Struct, frozen=True, dict=True):
    """Shuffled development rows. In `values`, categories are codes, dates are days, and infinities are NaN."""

    development: DevelopmentSet
    # Each row's index in `development.rows`.
    row_indices: Ints
    target: Target
    target_values: Floats
    # From `DevelopmentSet.weights`.
    weights: Floats
    values: IndexedColumns
    columns: Mapping[str, Column]
    # The categories of each categorical column, indexed by code.
    dictionaries: Mapping[str, pa.Array]
    # A vector column is searched as a number: the component at this index, which correlates most with the target.
    components: Mapping[str, int]
    # The features of binary values or arrays of varying length, whose content is not searched.
    digest_names: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.target_values)

    def take(self, rows: Ints | Bools) -> DevelopmentSample:
        """Return the subsample at `rows`."""
        return replace(
            self,
            row_indices=self.row_indices[rows],
            target_values=self.target_values[rows],
            weights=self.weights[rows],
            values=self.values.take(rows),
        )

    def take_present(self, name: str) -> DevelopmentSample:
        """Return the rows in which the column `name` has a value."""
        return self.take(np.flatnonzero(~np.isnan(self.values[name])))

    def is_sparse(self, name: str) -> bool:
        """Return whether `screening_sample` omits rows, and has too few values of the feature `name` to screen it."""
        return self.screening_sample is not self and self.screened_value_counts[name] < MIN_SCREENED_VALUES

    def is_categorical(self, name: str) -> bool:
        """Return whether `values[name]` holds category codes."""
        return name in self.dictionaries

    def correct_alpha(self, alpha: float) -> float:
        """Return `alpha` with a Bonferroni correction for the choice of `components`."""
        component_count = sum(self.columns[name].field.dimension - 1 for name in self.components)
        return alpha / (1 + component_count / max(len(self.values), 1))

    def list_group_constant_features(self, group_numbers: Floats) -> list[str]:
        """Return a superset of the features whose non-missing values are equal within each group."""
        order = np.argsort(group_numbers)
        firsts = np.flatnonzero(np.diff(group_numbers[order]) == 0)
        names = self.feature_names
        for indices in (subsample_evenly(firsts, SCREENED_PAIRS), firsts):
            blocks, names = self.values.take(order[np.append(indices, indices + 1)]).iter_blocks(names), []
            for block_names, block in blocks:
                differences = np.abs(block[:, : len(indices)] - block[:, len(indices) :])
                names += compress(block_names, ~(differences > 0).any(axis=1))
        return names

    def split_target_at(self, threshold: float) -> TargetDiscretization:
        """Return the two classes of a numeric target: up to `threshold`, and above it."""
        name = self.target.name
        sides = [ValueCondition(name, "<=", (threshold,)), ValueCondition(name, ">", (threshold,))]
        return TargetDiscretization(1 * (self.target_values > threshold), sides, is_value_based=False)

    @cached_property
    def feature_names(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.role == "feature"]

    @cached_property
    def screened_value_counts(self) -> dict[str, int]:
        """The number of values of each feature in `screening_sample`."""
        counts: dict[str, int] = {}
        for names, block in self.screening_sample.values.iter_blocks(self.feature_names):
            counts.update(zip(names, np.count_nonzero(~np.isnan(block), axis=1).tolist(), strict=True))
        return counts

    @cached_property
    def target_levels(self) -> tuple[Ints, Ints]:
        """Each row's index among the distinct target values, and the row count of each value."""
        return encode_levels(self.target_values)

    @cached_property
    def screening_sample(self) -> DevelopmentSample:
        """About `SCREENING_ROWS` rows. Rare target values get up to half of them."""
        if len(self) <= SCREENING_ROWS:
            return self
        levels, counts = self.target_levels
        is_mode = levels == counts.argmax()
        is_selected = ~is_mode & (np.cumsum(~is_mode) <= max(SCREENING_ROWS // 2, SCREENING_ROWS * (~is_mode).mean()))
        is_selected |= is_mode & (np.cumsum(is_mode) <= SCREENING_ROWS - is_selected.sum())
        strata = Strata.from_values(self.target_values, len(self.target.classes))
        quota = strata.compute_quota(SCREENING_ROWS_PER_STRATUM, SCREENING_ROWS // 2)
        subsample = self.take(
            strata.fill_quota(is_selected, self.target_values, np.arange(len(self), dtype=float), quota)
        )
        return replace(subsample, values=subsample.values.copy_if_small())

    @cached_property
    def discretizations(self) -> list[TargetDiscretization]:
        """The target's own levels, or for a continuous target a split at the median and one at a point mass."""
        (levels, counts), name, y = self.target_levels, self.target.name, self.target_values
        distinct = np.unique(y)
        if self.target.task != "numeric" or len(counts) <= MAX_NUMERIC_CODES:
            conditions = [ValueCondition(name, "in", (value,)) for value in distinct]
            return [TargetDiscretization(levels, conditions, is_value_based=True)]
        mode, median_split = distinct[counts.argmax()], self.split_target_at(float(np.median(y)))
        not_mode = ValueCondition(name, "not in", (mode,)) if counts.max() > len(self) / 2 else None
        mode_split = TargetDiscretization(1 * (y != mode), [ValueCondition(name, "in", (mode,)), not_mode], True)
        return [median_split, mode_split] if counts.max() >= MIN_POINT_MASS_FRACTION * len(self) else [median_split]


@fact
def build_development_sample(
    development: DevelopmentSet, columns: Columns, target: Target, grouping: Grouping, spec: Spec, options: RunOptions
) -> DevelopmentSample:
    """Shuffle and encode the features and the time. Keep one row per group if the target is constant within groups."""
    rows = development.rows
    indices = shuffle_indices(rows.positions, options.seed + SeedOffset.DEVELOPMENT_SAMPLE)
    for group_ids in grouping.filter_clusterings(development.group_ids, FOLD_COUNT):
        if _is_constant_within_groups(development.target_values[indices], compute_dense_ranks(group_ids[indices])):
            # Further rows of a group are not independent, and would make a coincidence look significant.
            indices = indices[np.sort(find_first_occurrences(group_ids[indices]))]
    # The prediction time is not a feature, but the target may be a later date minus it.
    time_columns = [columns[spec.time]] if spec.time and spec.time != target.name else []
    searched_columns = {
        column.name: column
        for column in (*columns.features(), *time_columns)
        if column.kind != "digest" or column.distinct_count <= MAX_LEVELS or rows.is_missing(column.name).any()
    }
    column_values, components = dict(rows.columns), {}
    # Among many digests, equal ones are copies of one record. So only their missingness is searched.
    digest_names = [column.name for column in columns.features("digest") if column.distinct_count > MAX_LEVELS]
    for name in digest_names:
        digests = rows.get_categories(name)
        column_values[name] = replace(digests, codes=np.minimum(digests.codes, 0))
    for name in (column.name for column in columns.features("vector")):
        vectors, column = rows.get_vectors(name), searched_columns[name]
        components[name] = _select_component(vectors[indices], development.target_values[indices], target)
        column_values[name] = NumberColumn(vectors[:, components[name]].astype(float))
        searched_columns[name] = replace(column, kind="number")
    dictionaries = {
        name: rows.get_categories(name).dictionary
        for name, column in searched_columns.items()
        if column.storage_type == "label" and not _is_long_integer_column(rows, column)
    }
    arrays = {name: _encode_as_floats(column_values[name], name in dictionaries) for name in searched_columns}
    return DevelopmentSample(
        development,
        indices,
        target,
        development.target_values[indices],
        development.weights[indices],
        IndexedColumns(arrays, indices).copy_if_small(),
        searched_columns,
        dictionaries,
        components,
        digest_names,
    )


def _select_component(vectors: Matrix, target_values: Floats, target: Target) -> int:
    """Return the index of the component that correlates most with the target, or with one of its classes."""
    values, y = make_finite(vectors), np.clip(target_values, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    responses = encode_one_hot_classes(y)[0] if target.task == "multiclass" else y[:, None]
    values, responses = values - values.mean(axis=0), responses - responses.mean(axis=0)
    covariances = responses.T @ values / np.maximum(np.linalg.norm(responses, axis=0), 1e-300)[:, None]
    return int((np.abs(covariances).max(axis=0) / np.maximum(values.std(axis=0, dtype=float), 1e-30)).argmax())


def _is_constant_within_groups(target_values: Floats, group_ids: Ints) -> bool:
    first_rows = find_first_occurrences(group_ids)
    repeat_count = len(group_ids) - len(first_rows)
    differing_count = np.count_nonzero(target_values != target_values[first_rows][group_ids])
    mode_fraction = encode_levels(target_values)[1].max() / len(group_ids)
    return bool(differing_count <= GROUP_TARGET_TOLERANCE * repeat_count * (1 - mode_fraction))


def _is_long_integer_column(rows: Rows, column: Column) -> bool:
    """Detect integers, such as nanosecond times, that were read as strings for precision. A formula needs floats."""
    if column.kind != "id":
        return False
    dictionary = rows.get_categories(column.name).dictionary
    return bool(
        pc.all(pc.ascii_is_decimal(dictionary)).as_py()
        and MAX_EXACT_INTEGER < pc.max(dictionary.cast(pa.float64())).as_py() < MAX_MAGNITUDE
    )


def _encode_as_floats(column: ColumnValues, is_categorical: bool) -> Floats:
    if isinstance(column, CategoryColumn):
        if is_categorical:
            return np.where(column.is_missing(), np.nan, column.codes)
        return column.map_to_rows(column.dictionary.cast(pa.float64()).to_numpy())
    assert isinstance(column, NumberColumn)
    values = column.values / SECONDS_PER_DAY if isinstance(column, TimestampColumn) else column.values
    is_huge = np.abs(column.values) >= MAX_MAGNITUDE
    return np.where(is_huge, np.nan, values) if is_huge.any() else values
