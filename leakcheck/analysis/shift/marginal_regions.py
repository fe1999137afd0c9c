"""Univariate regions that contain no reference row: outside a column's range, in a gap, or an unseen category."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.analysis.shift.tails import find_gaps
from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints, search_sorted, select_finite
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.profile import Profile
from leakcheck.tables.rows import Rows

# Replaces an infinite distance, which the output formats cannot represent.
MAX_DISTANCE = 1e300
# A value within this relative tolerance of a bound is that bound rounded to float32.
FLOAT32_EPSILON = 2.0**-23
# A cap on that tolerance, as a fraction of the column's range.
MAX_ROUNDING_RANGE_FRACTION = 1e-4


@dataclass(frozen=True)
class Region(ABC):
    """A set of values of `columns` outside the support of the reference rows."""

    columns: tuple[str, ...]
    # The estimated fraction of new in-distribution rows that would lie in the region.
    expected_fraction: float = field(default=0.0, kw_only=True)
    # The variance of that estimate, relative to a binomial count's.
    dispersion: float = field(default=1.0, kw_only=True)
    # The rows that the estimate is based on, or infinity for all reference rows.
    calibration_row_count: float = field(default=np.inf, kw_only=True)

    @abstractmethod
    def find_members(self, rows: Rows) -> tuple[Ints, Floats]:
        """Return the indices of the rows in the region, and how far inside it each lies, which is positive."""

    def contains_rows(self, sample_pair: SamplePair) -> Bools:
        """Return whether each row of `sample_pair` lies in the region."""
        is_member = np.zeros(len(sample_pair.sample), bool)
        is_member[self.find_members(sample_pair.sample)[0]] = True
        return is_member[sample_pair.row_indices]


@dataclass(frozen=True)
class OutOfRange(Region):
    """The values beyond one `bound` of the range. Distances are in multiples of the range's width."""

    bound: float
    # 1 above the range, and -1 below it.
    direction: int
    # Values are halved throughout, so that their differences cannot overflow.
    half_width: float

    def find_members(self, rows: Rows) -> tuple[Ints, Floats]:
        values = rows.get_numbers(self.columns[0])
        (indices,) = (values > self.bound if self.direction > 0 else values < self.bound).nonzero()
        if not len(indices):
            return indices, values[:0]
        half_distances = self.direction * (values[indices] / 2 - self.bound / 2)
        return _scale_distances(indices, half_distances, self.bound, self.half_width)

    def compute_value_at(self, distance: float) -> float:
        """Return the column value at `distance`, which is the inverse of `find_members`."""
        offset = distance * self.half_width * 2 if distance < MAX_DISTANCE else np.inf
        return self.bound + self.direction * offset


@dataclass(frozen=True)
class InteriorGap(Region):
    """The values between `low` and `high`. Distances are to the nearer one, in multiples of the range's width."""

    low: float
    high: float
    half_width: float

    def find_members(self, rows: Rows) -> tuple[Ints, Floats]:
        values = rows.get_numbers(self.columns[0])
        indices = _find_values_between(values, self.low, self.high)
        halves = values[indices] / 2
        half_distances = np.minimum(halves - self.low / 2, self.high / 2 - halves)
        return _scale_distances(indices, half_distances, max(abs(self.low), abs(self.high)), self.half_width)


@dataclass(frozen=True)
class UnseenCategory(Region):
    """The categories that are not in `seen_hashes`. Categories are unordered, so every distance is 1."""

    seen_hashes: Hashes

    def find_members(self, rows: Rows) -> tuple[Ints, Floats]:
        categories = rows.get_categories(self.columns[0])
        _, is_seen = search_sorted(categories.dictionary_hashes, self.seen_hashes)
        indices = np.flatnonzero(() if is_seen.all() else np.append(~is_seen, False)[categories.codes])
        return indices, np.ones(len(indices))


def _find_values_between(values: Floats, low: float, high: float) -> Ints:
    return np.flatnonzero((values > low) & (values < high))


def _scale_distances(indices: Ints, half_distances: Floats, bound: float, half_width: float) -> tuple[Ints, Floats]:
    """Return the `indices` that are more than a rounding error inside the region, and their distances."""
    tolerance = min(abs(bound) * FLOAT32_EPSILON, half_width * MAX_ROUNDING_RANGE_FRACTION)
    with np.errstate(over="ignore"):
        distances = np.minimum(half_distances / half_width, MAX_DISTANCE)
    is_member = (half_distances > tolerance) & (distances > 0)
    return indices[is_member], distances[is_member]


class _SupportStats(Struct, frozen=True):
    """Mergeable statistics of the reference rows, by column name. A partition without any has no entries."""

    # The sorted hashes of the categories, and their row counts.
    category_counts: Mapping[str, tuple[Hashes, Ints]]
    # The nearest values below and above each gap's midpoint, with shape (gaps, 2).
    gaps: Mapping[str, Floats]
    # Each column that holds an infinity, with its sign.
    infinities: frozenset[tuple[str, float]]


def find_marginal_regions(sample_pair: SamplePair, dataset: Dataset, profile: Profile) -> list[Region]:
    """Return every feature's regions. The sample proposes the gaps, and a scan of all reference rows bounds them."""
    segments = sample_pair.split_pair.reference_segments
    numeric_names = [column.name for column in sample_pair.features if column.kind == "number"]
    categorical_names = [column.name for column in sample_pair.features if column.kind == "category"]
    ranges = {name: bounds for name in numeric_names if (bounds := profile.get_bounds(name, segments))}
    all_gaps = {name: _find_sample_gaps(name, sample_pair) for name in ranges}
    gaps = {name: column_gaps for name, column_gaps in all_gaps.items() if len(column_gaps)}
    compute_stats = partial(_compute_support_stats, segments, categorical_names, list(ranges), gaps)
    stats = dataset.fold(compute_stats, _merge_support_stats, [*categorical_names, *ranges])
    regions = [region for name, bounds in ranges.items() for region in _iter_numeric_regions(name, bounds, stats)]
    row_count = dataset.size(segments)
    for name in categorical_names:
        regions += _iter_category_regions(name, stats, sample_pair, row_count)
    return regions


def _find_sample_gaps(name: str, sample_pair: SamplePair) -> Floats:
    values, reference_size = sample_pair.get_numbers(name), sample_pair.design.sample_sizes[0]
    return find_gaps(np.sort(select_finite(values[:reference_size])), values[reference_size:])


def _compute_support_stats(
    segments: tuple[int, ...],
    categorical_names: Sequence[str],
    numeric_names: Sequence[str],
    sample_gaps: Mapping[str, Floats],
    rows: Rows,
) -> _SupportStats:
    if not (is_reference := rows.is_in_segments(segments)).any():
        return _SupportStats({}, {}, frozenset())
    selector = slice(None) if is_reference.all() else np.flatnonzero(is_reference)
    category_counts, gaps, infinities = {}, {}, set[tuple[str, float]]()
    for name in categorical_names:
        categories = rows.get_categories(name)
        counts = replace(categories, codes=categories.codes[selector]).count_values()
        order = categories.dictionary_hashes.argsort()
        order = order[counts[order] > 0]
        category_counts[name] = categories.dictionary_hashes[order], counts[order]
    for name in numeric_names:
        values = rows.get_numbers(name)[selector]
        if (is_infinite := np.isinf(values)).any():
            infinities.update((name, sign) for sign in np.unique(np.sign(values[is_infinite])).tolist())
        if name in sample_gaps:
            gaps[name] = np.array([_narrow_gap(values, *gap) for gap in sample_gaps[name].tolist()])
    return _SupportStats(category_counts, gaps, frozenset(infinities))


def _narrow_gap(values: Floats, low: float, high: float) -> tuple[float, float]:
    inside, midpoint = values[_find_values_between(values, low, high)], low / 2 + high / 2
    return float(inside[inside <= midpoint].max(initial=low)), float(inside[inside > midpoint].min(initial=high))


def _merge_support_stats(partials: list[_SupportStats]) -> _SupportStats:
    nonempty = [stats for stats in partials if stats.category_counts or stats.gaps or stats.infinities]
    if len(nonempty) < 2:
        return (nonempty or partials)[0]
    category_counts, gaps = {}, {}
    for name in nonempty[0].category_counts:
        hashes, counts = map(np.concatenate, zip(*(stats.category_counts[name] for stats in nonempty), strict=True))
        distinct_hashes, codes = np.unique(hashes, return_inverse=True)
        category_counts[name] = distinct_hashes, np.bincount(codes, counts).astype(np.int64)
    for name in nonempty[0].gaps:
        lows, highs = np.array([stats.gaps[name] for stats in nonempty]).T
        gaps[name] = np.column_stack([lows.max(axis=1), highs.min(axis=1)])
    return _SupportStats(category_counts, gaps, frozenset().union(*(stats.infinities for stats in nonempty)))


def compute_half_width(bounds: tuple[float, float]) -> float:
    """Return half of a column's range. A constant column's magnitude stands in for its range."""
    return bounds[1] / 2 - bounds[0] / 2 or max(abs(bounds[0]), 1) / 2


def _iter_numeric_regions(name: str, bounds: tuple[float, float], stats: _SupportStats) -> Iterator[Region]:
    half_width = compute_half_width(bounds)
    for bound, direction in zip(bounds, (-1, 1), strict=True):
        if (name, direction) not in stats.infinities:
            yield OutOfRange((name,), bound, direction, half_width)
    for low, high in stats.gaps[name].tolist() if name in stats.gaps else ():
        yield InteriorGap((name,), low, high, half_width)


def _iter_category_regions(
    name: str, stats: _SupportStats, sample_pair: SamplePair, row_count: int
) -> Iterator[Region]:
    """Estimate the rate of unseen categories as that of categories in only one row or group (Good-Turing)."""
    hashes, counts = stats.category_counts[name]
    if len(hashes):
        singleton_count, doubleton_count = (int(np.count_nonzero(counts == count)) for count in (1, 2))
        fraction = max([singleton_count / row_count, *_iter_single_group_fractions(name, sample_pair)])
        dispersion = 1 + 2 * doubleton_count / (singleton_count + 1)
        yield UnseenCategory((name,), hashes, expected_fraction=fraction, dispersion=dispersion)


def _iter_single_group_fractions(name: str, sample_pair: SamplePair) -> Iterator[float]:
    """Yield, for each grouping, the fraction of reference rows whose category occurs in only one group."""
    reference_size = sample_pair.design.sample_sizes[0]
    for group_ids in sample_pair.design.groupings:
        codes, group_count = sample_pair.get_codes(name)[:reference_size] + 1, group_ids.max() + 1
        groups_per_category = np.bincount(np.unique(codes * group_count + group_ids[:reference_size]) // group_count)
        yield float(np.mean((groups_per_category[codes] == 1) & (codes > 0)))
