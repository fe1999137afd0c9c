"""The numeric features to test, and the sets of rows that a transform may have been fitted on."""

from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from functools import cached_property
from itertools import combinations

import numpy as np
from msgspec import Struct

from leakcheck.analysis.preprocessing.computed_columns import align_precisions, select_components
from leakcheck.core.facts import fact
from leakcheck.stats.arrays import MAX_MAGNITUDE, Bools, Floats, Ints, select_finite
from leakcheck.stats.blockwise import iter_blocks
from leakcheck.stats.precision import Precision, infer_precisions
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset, add_computed_columns
from leakcheck.tables.layout import Comparison, Fold, Layout
from leakcheck.tables.profile import Profile, compute_profile
from leakcheck.tables.sample import Sample
from leakcheck.tables.schema import Field

# A mean or a quantile of stored values has up to this many times the floating-point error of one value.
STATISTIC_ERROR_FACTOR = 10


class FitScope(Struct, frozen=True):
    """A set of segments that includes held-out rows. A valid transform is fitted on `train_segments` instead."""

    segment_ids: tuple[int, ...]
    splits: tuple[str, ...]
    comparison: Comparison
    fold: Fold

    @property
    def train_segments(self) -> tuple[int, ...]:
        return self.fold.train_segments

    @property
    def held_out_segments(self) -> tuple[int, ...]:
        return tuple(segment_id for segment_id in self.segment_ids if segment_id not in self.train_segments)

    @property
    def is_held_out_only(self) -> bool:
        """Whether the scope has no training rows, so that the held-out rows were transformed separately."""
        return self.segment_ids == self.held_out_segments


class NumericFeatures(Struct, frozen=True, dict=True):
    """The non-constant numeric features with their (min, max) bounds, and the scopes to test them in."""

    bounds: Mapping[str, tuple[float, float]]
    scopes: tuple[FitScope, ...]
    # These three include the computed columns.
    dataset: Dataset
    sample: Sample
    profile: Profile
    # The numeric features that are not in `bounds` because their squares would overflow.
    overflowing: tuple[str, ...]
    # The vector column of each feature that is a component.
    vector_names: Mapping[str, str]

    @cached_property
    def precisions(self) -> Mapping[str, Precision]:
        """The precision of each feature, inferred from the sample."""
        blocks = self.iter_blocks(list(self.bounds))
        return {
            name: precision
            for names, block in blocks
            for name, precision in zip(names, infer_precisions(block), strict=True)
        }

    def iter_blocks(self, names: Sequence[str], indices: Ints | None = None) -> Iterator[tuple[Sequence[str], Floats]]:
        """Yield consecutive `names`, and their values in the sampled rows at the sorted `indices`, as a new block."""
        rows = self.sample.rows
        if indices is None or len(indices) == len(rows):
            return iter_blocks(names, rows.get_numbers, len(rows))
        return iter_blocks(names, lambda name: rows.get_numbers(name).take(indices), len(indices))

    def get_column_name(self, name: str) -> str:
        """Return the stored column that the feature `name` is read from."""
        return self.vector_names.get(name, name)

    def is_integer(self, name: str) -> bool:
        """Return whether column `name` has only integers in the sample."""
        return self.precisions[name].half_step >= 0.5

    def find_distinct_values(self, name: str) -> Floats:
        """Return the sorted distinct finite values of column `name` in the sample."""
        return select_finite(np.unique(self.sample.rows.get_numbers(name)))

    def compute_mean_error(self, name: str, means: Floats) -> Floats:
        """Return the error bound of each of `means`, which were computed and then saved in column `name`."""
        precision = self.precisions[name]
        float_error = STATISTIC_ERROR_FACTOR * precision.relative_tolerance * float(np.abs(means).max())
        return precision.compute_error_bound(means) + float_error

    def mask_held_out_rows(self) -> Bools:
        """Return which sampled rows are held out in the comparison of any scope."""
        segment_ids = (segment_id for scope in self.scopes for segment_id in scope.comparison.held_out_segments)
        return self.sample.rows.is_in_segments(segment_ids)

    def has_train_range(self, name: str, scope: FitScope) -> bool:
        """Return whether column `name` has the same bounds in `scope` as in the training rows.

        If so, a fit on either gives the same scaler, as when every period of a panel contains every site.
        """
        return self.profile.get_bounds(name, scope.segment_ids) == self.profile.get_bounds(name, scope.train_segments)


@fact
def select_numeric_features(dataset: Dataset, columns: Columns, profile: Profile, sample: Sample) -> NumericFeatures:
    """Select the numeric features, and components of the vector features, that vary and do not overflow."""
    scopes = _build_scopes(dataset.layout, dataset.require_comparisons())
    names = [column.name for column in columns.features("number")]
    computed_columns, vector_names = align_precisions(names, sample), dict[str, str]()
    for column in columns.features("vector"):
        components = select_components(column.name, sample)
        components = {label: read for label, read in components.items() if label not in dataset.table.fields}
        computed_columns |= components
        vector_names |= dict.fromkeys(components, column.name)
    if computed_columns:
        fields = {**dataset.table.fields, **{label: Field(label, "number") for label in vector_names}}
        dataset = replace(dataset, table=replace(dataset.table, fields=fields), computed_columns=computed_columns)
        sample = replace(sample, rows=add_computed_columns(sample.rows, computed_columns))
        profile = compute_profile(dataset)
    bounds = {name: profile.get_bounds(name, range(len(dataset.layout.segments))) for name in (*names, *vector_names)}
    varying = {name: endpoints for name, endpoints in bounds.items() if endpoints and endpoints[0] < endpoints[1]}
    usable = {name: endpoints for name, endpoints in varying.items() if max(map(abs, endpoints)) < MAX_MAGNITUDE}
    overflowing = tuple(name for name in varying if name not in usable)
    return NumericFeatures(usable, scopes, dataset, sample, profile, overflowing, vector_names)


def _build_scopes(layout: Layout, comparisons: Sequence[Comparison]) -> tuple[FitScope, ...]:
    """Return each non-training split alone, then train with each subset of the others, from smallest to largest."""
    held_out_splits = layout.splits[1:]
    split_sets: list[tuple[str, ...]] = [(split,) for split in held_out_splits]
    split_sets += [
        (layout.splits[0], *extra_splits)
        for count in range(len(held_out_splits) + 1)
        for extra_splits in combinations(held_out_splits, count)
    ]
    scopes = []
    for splits in split_sets:
        segment_ids = layout.parts_of(*splits)
        # Attribute the scope to the affected comparison whose held-out split is last in `layout.splits`.
        affected = [
            (comparison, fold)
            for comparison in comparisons
            for fold in comparison.folds[:1]
            if set(fold.held_out_segments) & set(segment_ids)
        ]
        if affected:
            comparison, fold = max(affected, key=lambda pair: layout.splits.index(pair[0].splits[-1]))
            scopes.append(FitScope(segment_ids, splits, comparison, fold))
    return tuple(scopes)
