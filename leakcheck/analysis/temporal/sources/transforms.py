"""Fits the function from an aggregate to a feature's saved values, and tests which rows it reproduces."""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass, field

import numpy as np

from leakcheck.stats.arrays import Bools, Floats, compute_dense_ranks, find_run_starts
from leakcheck.stats.precision import Precision, infer_precision

# Summing in another order changes a result by less than this fraction.
SUMMATION_TOLERANCE = 1e-9
# With fewer distinct values, a line passes within rounding of them all whether or not it was applied.
MIN_LINEAR_VALUES = 20
# A fitted line's own error, as a fraction of the rounding error, per standard deviation from the mean.
LINE_ERROR_FRACTION = 0.15
# A more flexible transform also matches some rows by chance, so it must leave at most this fraction of the mismatches.
MAX_MISMATCH_RATIO = 0.5

# A day, an hour, a minute, a week and a second.
_UNIT_SIZES = (86_400, 3600, 60, 604_800, 1)
# The name of each function of the aggregate that a line is fitted to.
_LINK_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "linear": np.positive,
    "log1p": np.log1p,
    "log": np.log,
    "sqrt": np.sqrt,
}


@dataclass(frozen=True)
class Transform:
    """The identity, up to the feature's rounding. Subclasses apply a function."""

    precision: Precision
    # The feature's value where the aggregate is undefined, as for an empty window. NaN if no such row was seen.
    fill_value: float = np.nan
    name: str = "identity"

    @property
    def is_injective(self) -> bool:
        """Whether distinct aggregates are known to give distinct values, where `match_rows` cannot tell them apart."""
        return False

    def match_rows(self, aggregates: Floats, feature: Floats) -> Bools:
        """Return where `aggregates` reproduce `feature`, which broadcasts along the last axis."""
        with np.errstate(all="ignore"):
            return np.where(np.isnan(aggregates), feature == self.fill_value, self._match_defined(aggregates, feature))

    def compute_tolerance(self, feature: Floats) -> Floats:
        """Return the largest difference from each value of `feature` that rounding explains."""
        precision = self.precision
        # The bound for significant digits takes a logarithm of every value, so it is skipped where it cannot apply.
        rounding_error = precision.compute_error_bound(feature) if precision.half_digit else precision.half_step
        relative_error = 3 * precision.relative_tolerance + SUMMATION_TOLERANCE
        return relative_error * np.abs(feature) + rounding_error * (1 + SUMMATION_TOLERANCE)

    def _match_defined(self, aggregates: Floats, feature: Floats) -> Bools:
        return np.abs(aggregates - feature) <= self.compute_tolerance(feature)


@dataclass(frozen=True, kw_only=True)
class UnitTransform(Transform):
    """The number of units of `size`, which is rounded down if `name` is "floor", as in pandas' `dt.days`."""

    size: float

    def _match_defined(self, aggregates: Floats, feature: Floats) -> Bools:
        counts = aggregates / self.size
        return super()._match_defined(np.floor(counts) if self.name == "floor" else counts, feature)


@dataclass(frozen=True, kw_only=True)
class LinearTransform(Transform):
    """A linear function of the link function `name`, whose sampled values had `mean` and `deviation`."""

    slope: float
    intercept: float
    mean: float
    deviation: float

    def compute_errors(self, aggregates: Floats, feature: Floats) -> Floats:
        """Return each row's absolute residual, as a multiple of its tolerance."""
        linked = _LINK_FUNCTIONS[self.name](aggregates)
        slack = 1 + LINE_ERROR_FRACTION * (1 + np.abs(linked - self.mean) / self.deviation)
        tolerances = self.compute_tolerance(feature) * slack + SUMMATION_TOLERANCE * abs(self.slope) * self.deviation
        errors: Floats = np.abs(self.slope * linked + self.intercept - feature) / tolerances
        return errors

    def _match_defined(self, aggregates: Floats, feature: Floats) -> Bools:
        return self.compute_errors(aggregates, feature) <= 1


@dataclass(frozen=True, kw_only=True)
class TableTransform(Transform):
    """A function given by its values at sorted `knots`. If "monotone", it lies between those of adjacent knots."""

    knots: Floats = field(repr=False)
    values: Floats = field(repr=False)
    # 1 if it increases, and -1 if it decreases.
    direction: int = 1

    @property
    def is_injective(self) -> bool:
        return len(self.knots) >= MIN_LINEAR_VALUES and len(np.unique(self.values)) == len(self.values)

    def _match_defined(self, aggregates: Floats, feature: Floats) -> Bools:
        rounded = _round_aggregates(aggregates)
        padded = np.concatenate([[-np.inf], self.direction * self.values, [np.inf]])
        below, above = np.searchsorted(self.knots, rounded, "right"), np.searchsorted(self.knots, rounded) + 1
        oriented, slack = self.direction * feature, SUMMATION_TOLERANCE * np.abs(feature)
        is_between: Bools = (padded[below] <= oriented + slack) & (oriented - slack <= padded[above])
        return is_between if self.name == "monotone" else is_between & (below == above)


def create_identity(feature: Floats) -> Transform:
    """Return the identity for the non-missing values `feature`. Its mode may be a fill value with other digits."""
    others = feature[feature != find_mode(feature)]
    return Transform(infer_precision(others if len(others) else feature))


def _list_unit_transforms(identity: Transform) -> list[Transform]:
    """Return the conversions of a duration in seconds to the usual units."""
    return [
        UnitTransform(identity.precision, identity.fill_value, name, size=size)
        for size in _UNIT_SIZES
        for name in ("floor", "unit")
    ]


def fit_transform(
    identity: Transform, aggregates: Floats, feature: Floats, is_categorical: bool, is_duration: bool
) -> Transform:
    """Return the simplest transform that reproduces about as many rows as any. It is robust to mismatched rows."""
    is_defined = np.isfinite(aggregates)
    best = identity if is_defined.all() else replace(identity, fill_value=find_mode(feature[~is_defined]))
    x, y = aggregates[is_defined], feature[is_defined]
    if not (mismatch_count := np.count_nonzero(~best.match_rows(x, y))):
        return best
    units = _list_unit_transforms(best) if is_duration else []
    table = _fit_table(best, x, y, is_categorical)
    has_line = not is_categorical and len(np.unique(table.values)) >= MIN_LINEAR_VALUES
    for transform in (*units, *(_fit_lines(table) if has_line else ()), table):
        count = np.count_nonzero(~transform.match_rows(x, y))
        if count < MAX_MISMATCH_RATIO * mismatch_count:
            best, mismatch_count = transform, count
    return best


def find_mode(values: Floats) -> float:
    """Return the most frequent of `values`, which must not be empty."""
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _round_aggregates(aggregates: Floats) -> Floats:
    """Round away the last bits of a fractional value, so that equal sums are equal. Integers may be category codes."""
    mantissas, exponents = np.frexp(aggregates)
    return np.where(
        aggregates == np.floor(aggregates), aggregates, np.ldexp(np.rint(mantissas * 2**36), exponents - 36)
    )


def _fit_table(identity: Transform, x: Floats, y: Floats, is_categorical: bool) -> TableTransform:
    """Map each distinct `x` to its most frequent `y`. Unless `is_categorical`, keep the heaviest monotone subset."""
    pairs, counts = np.unique(_round_aggregates(x) + 1j * y, return_counts=True)
    order = np.lexsort((-counts, pairs.real))
    modes = order[find_run_starts(pairs.real[order])]
    knots, values, weights = pairs.real[modes], pairs.imag[modes], counts[modes]
    table = TableTransform(identity.precision, identity.fill_value, "lookup", knots=knots, values=values)
    if is_categorical:
        return table
    half = len(values) // 2
    direction = -1 if np.sign(values[len(values) - half :] - values[:half]).sum() < 0 else 1
    chain = _find_heaviest_chain(direction * values, weights.tolist())
    return replace(table, name="monotone", knots=knots[chain], values=values[chain], direction=direction)


def _find_heaviest_chain(values: Floats, weights: list[int]) -> list[int]:
    """Return the indices of the non-decreasing subsequence of `values` with the largest total weight."""
    ranks = compute_dense_ranks(values).tolist()
    # For each rank, the weight and the last index of the heaviest chain so far that ends at it.
    totals, last_indices = np.zeros(len(values), int), [-1] * len(values)
    predecessors = []
    for index, (rank, weight) in enumerate(zip(ranks, weights, strict=True)):
        previous_rank = totals[: rank + 1].argmax()
        predecessors.append(last_indices[previous_rank])
        totals[rank], last_indices[rank] = totals[previous_rank] + weight, index
    chain = [last_indices[totals.argmax()]]
    while predecessors[chain[-1]] >= 0:
        chain.append(predecessors[chain[-1]])
    return chain[::-1]


def _fit_lines(table: TableTransform) -> list[LinearTransform]:
    """Fit a line to the knots of `table` under each link function, by trimmed least squares from a median slope."""
    lines = []
    for name, link in _LINK_FUNCTIONS.items():
        with np.errstate(all="ignore"):
            linked = link(table.knots)
        x, y = linked[np.isfinite(linked)], table.values[np.isfinite(linked)]
        if len(np.unique(x)) < MIN_LINEAR_VALUES:
            continue
        half, mean = len(x) // 2, x.mean()
        residuals = y - np.median((y[-half:] - y[:half]) / (x[-half:] - x[:half])) * (x - mean)
        distances = np.abs(residuals - np.median(residuals))
        # Rounding errors are uniform, so the largest is about twice their median.
        is_inlier = distances <= 4 * np.median(distances) + Transform.compute_tolerance(table, y)
        x, y = x[is_inlier], y[is_inlier]
        slope = float((x - x.mean()) @ (y - y.mean()) / (len(x) * x.var()))
        line = LinearTransform(
            table.precision,
            table.fill_value,
            name,
            slope=slope,
            intercept=float(y.mean() - slope * x.mean()),
            mean=float(x.mean()),
            deviation=float(x.std()),
        )
        lines.append(line)
    return lines
