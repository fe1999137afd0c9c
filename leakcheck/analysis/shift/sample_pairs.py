"""The pairs of samples that the shift tests compare, each with its sampling design."""

from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from functools import cached_property

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.alignment import LevelAlignment
from leakcheck.analysis.shift.identifier_columns import find_groups_and_times
from leakcheck.analysis.shift.identifiers import is_named_as_id
from leakcheck.core.facts import UndeclaredError, fact
from leakcheck.models.encoding import select_model_features
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Bools, Floats, Ints, compute_ranks_within_groups, select_finite
from leakcheck.stats.dependence import SamplingDesign, assign_blocks
from leakcheck.stats.hashing import SeedOffset, shuffle_indices
from leakcheck.tables.columns import Column, Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping, encode_groups
from leakcheck.tables.rows import Rows
from leakcheck.tables.sample import Sample

# Further folds or backtests add run time, but little information.
MAX_COMPARED_FOLDS = 10
# A run of a tenth of the rows, the smallest shift that is reported, then reaches both halves.
CLASSIFIER_BLOCK_COUNT = 24
# This many numeric columns show whether a table is slow.
MAX_SLOW_TEST_COLUMNS = 16


class SplitPair(Struct, frozen=True):
    """Two splits, a fold and its training rows, or deploy and all other splits."""

    reference_names: tuple[str, ...]
    current_name: str
    # The value for `Finding.splits`, with the current split last.
    splits: tuple[str, ...]
    reference_segments: tuple[int, ...]
    current_segments: tuple[int, ...]
    # The folds or backtests of one comparison share one finding, and one fraction of alpha.
    fold_count: int = 1

    @property
    def is_fold(self) -> bool:
        return len(self.splits) == 1

    @property
    def is_deploy(self) -> bool:
        return self.splits[-1] == "deploy"


class SamplePair(Struct, frozen=True, eq=False, dict=True):
    """The sampled rows of a split pair."""

    split_pair: SplitPair
    sample: Rows
    # Indices into `sample`: the reference rows, then the current rows, each in time order or else row order.
    row_indices: Ints
    design: SamplingDesign
    # The features that both samples have. Those detected as ids or times are in `identifiers` instead.
    features: tuple[Column, ...]
    identifiers: tuple[Column, ...]
    # The features that one sample lacks, or stores as another type.
    unavailable_features: tuple[str, ...]
    # The declared groups, or else a detected column of group ids.
    grouping: Grouping
    time_name: str | None

    def replace_rows(self, sample: Rows, population_sizes: tuple[int, int]) -> SamplePair:
        """Return the same comparison on `sample`, which is drawn from that many reference and current rows."""
        indices = _find_sample_indices(sample, self.split_pair, self.time_name)
        design = _build_design(sample, indices, population_sizes, self.grouping, self.time_name)
        design = replace(design, slow_factor=self.design.slow_factor, hidden_factor=self.design.hidden_factor)
        return replace(self, sample=sample, row_indices=np.concatenate(indices), design=design)

    @property
    def model_features(self) -> list[Column]:
        return select_model_features(self.features)

    @cached_property
    def is_classifier_fit(self) -> Bools:
        """The half of the rows on which a score that tells the samples apart is fitted. The others test it."""
        return self.design.split_in_half(CLASSIFIER_BLOCK_COUNT)

    def get_numbers(self, name: str) -> Floats:
        """Return the values of the numeric column `name` at `row_indices`."""
        return self.sample.get_numbers(name).take(self.row_indices)

    def get_codes(self, name: str) -> Ints:
        """Return the dictionary codes of the categorical column `name` at `row_indices`."""
        return self.sample.get_categories(name).codes[self.row_indices].astype(np.int64)

    def draw_balanced_indices(self, row_mask: Bools, max_count: int, seed: int) -> Ints:
        """Return up to `max_count` random rows in `row_mask` from each sample, with the samples alternating."""
        indices = np.flatnonzero(row_mask)
        indices = indices[shuffle_indices(self.sample.positions[self.row_indices[indices]], seed + SeedOffset.SUBSET)]
        ranks = compute_ranks_within_groups(self.design.is_current[indices].astype(np.int64))
        order = np.argsort(ranks, kind="stable")
        return indices[order[ranks[order] < max_count]]

    def split_and_sort(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the sorted finite `values` of the reference rows, and those of the current rows."""
        reference, current = np.split(values, self.design.sample_sizes[:1])
        return np.sort(select_finite(reference)), np.sort(select_finite(current))


class SamplePairs(Struct, frozen=True, dict=True):
    """Every sample pair of the audit. There is at least one."""

    all_pairs: tuple[SamplePair, ...]

    def allocate_alpha(self, sample_pair: SamplePair, alpha: float) -> float:
        """Return the Bonferroni level for `sample_pair`, when a rule tests `all_pairs` at `alpha`."""
        comparison_count = sum(1 / pair.split_pair.fold_count for pair in self.all_pairs)
        return alpha / comparison_count / sample_pair.split_pair.fold_count

    @cached_property
    def primary_pairs(self) -> tuple[SamplePair, ...]:
        """The pairs for the costlier tests: each pair of splits, or else the first fold or backtest."""
        return tuple(pair for pair in self.all_pairs if not pair.split_pair.is_fold) or self.all_pairs[:1]


@fact
def build_sample_pairs(
    dataset: Dataset, sample: Sample, columns: Columns, spec: Spec, grouping: Grouping, alignment: LevelAlignment
) -> SamplePairs:
    """Build a sample pair for each split pair that has sampled reference rows and current rows."""
    aligned_rows = alignment.align_rows(sample.rows)
    features = columns.features()
    names_by_split = {
        split: {column.name for column in features if dataset.has_column(split, column.name)}
        for split in dataset.layout.splits
    }
    sample_pairs = [
        _build_sample_pair(split_pair, dataset, aligned_rows, features, names_by_split, spec, grouping)
        for split_pair in _iter_split_pairs(dataset)
        if sample.rows.is_in_segments(split_pair.reference_segments).any()
        and sample.rows.is_in_segments(split_pair.current_segments).any()
    ]
    if not sample_pairs:
        raise UndeclaredError("there is nothing to compare train with; add `data.test` or `data.deploy`")
    return SamplePairs(tuple(sample_pairs))


def _iter_split_pairs(dataset: Dataset) -> Iterator[SplitPair]:
    layout = dataset.layout
    for comparison in layout.comparisons:
        if comparison.splits[0] != "train":
            continue
        names, folds = (comparison.train_name,), comparison.folds[:MAX_COMPARED_FOLDS]
        for fold in folds:
            yield SplitPair(
                names, fold.name, comparison.splits, fold.train_segments, fold.held_out_segments, len(folds)
            )
    if deploy_segments := layout.parts_of("deploy"):
        splits = tuple(split for split in layout.splits if split != "deploy")
        yield SplitPair(splits, "deploy", (*splits, "deploy"), layout.parts_of(*splits), deploy_segments)


def _build_sample_pair(
    split_pair: SplitPair,
    dataset: Dataset,
    sample: Rows,
    all_features: Sequence[Column],
    names_by_split: Mapping[str, set[str]],
    spec: Spec,
    grouping: Grouping,
) -> SamplePair:
    available_names = names_by_split[split_pair.splits[0]] & names_by_split[split_pair.splits[-1]]
    reference, current = _find_sample_indices(sample, split_pair, spec.time)
    row_indices = np.concatenate([reference, current])
    available = [column for column in all_features if column.name in available_names]
    candidates = [column for column in available if column.kind in ("number", "category")]
    group_names, time_names = find_groups_and_times(candidates, sample, reference, current, bool(spec.time))
    identifier_names = {*group_names, *time_names}
    identifier_names |= {column.name for column in candidates if is_named_as_id(column.name, column.distinct_count)}
    identifiers = [column for column in candidates if column.name in identifier_names]
    grouping = grouping if grouping.columns else Grouping(tuple(group_names[:1]))
    populations = dataset.size(split_pair.reference_segments), dataset.size(split_pair.current_segments)
    design = _build_design(sample, (reference, current), populations, grouping, spec.time)
    features = tuple(column for column in available if column.name not in identifier_names)
    if spec.time:
        numeric_names = [column.name for column in features if column.kind == "number"]
        names = numeric_names[:: len(numeric_names) // MAX_SLOW_TEST_COLUMNS + 1]
        design = design.with_table_dependence(
            [_flag_upper_half(sample.get_numbers(name)[row_indices], design) for name in names]
        )
    unavailable = tuple(column.name for column in all_features if column.name not in available_names)
    return SamplePair(
        split_pair, sample, row_indices, design, features, tuple(identifiers), unavailable, grouping, spec.time
    )


def _build_design(
    sample: Rows, indices: tuple[Ints, Ints], populations: tuple[int, int], grouping: Grouping, time_name: str | None
) -> SamplingDesign:
    row_indices, sizes = np.concatenate(indices), (len(indices[0]), len(indices[1]))
    rate_ratio = _compute_rate_ratio(sample.get_numbers(time_name), indices, populations) if time_name else 1
    return SamplingDesign(
        np.arange(len(row_indices)) >= sizes[0],
        tuple(encode_groups(grouping.compute_keys(sample)[:, row_indices])),
        # A group's rows are usually stored together, so row-order blocks would count their dependence twice.
        None if grouping.columns and not time_name else assign_blocks(sizes, populations, rate_ratio),
        is_time_ordered=bool(time_name),
    )


def _flag_upper_half(values: Floats, design: SamplingDesign) -> Floats:
    reference = select_finite(values[: design.sample_sizes[0]])
    median = np.partition(reference, len(reference) // 2)[len(reference) // 2] if len(reference) else 0
    return (values > median).astype(float)


def _compute_rate_ratio(times: Floats, indices: tuple[Ints, Ints], populations: tuple[int, int]) -> float:
    """Return the current rows per unit of time over the reference's, from the central 80% of their sorted times."""
    reference, current = (select_finite(times[subset]) / 2 for subset in indices)
    if len(steps := np.diff(np.unique(reference))) < 1 or not len(current):
        return 1
    # Rows that share one time span one step.
    spans = [float(values[len(values) * 9 // 10] - values[len(values) // 10]) for values in (reference, current)]
    reference_span, current_span = (max(span, float(np.median(steps))) for span in spans)
    return min(reference_span / current_span / populations[0], 1) * populations[1]


def _find_sample_indices(sample: Rows, split_pair: SplitPair, time_name: str | None) -> tuple[Ints, Ints]:
    reference = _find_ordered_indices(sample, split_pair.reference_segments, time_name)
    return reference, _find_ordered_indices(sample, split_pair.current_segments, time_name)


def _find_ordered_indices(sample: Rows, segments: tuple[int, ...], time_column: str | None) -> Ints:
    indices = np.flatnonzero(sample.is_in_segments(segments))
    return indices[np.argsort(sample.get_numbers(time_column)[indices], kind="stable")] if time_column else indices
