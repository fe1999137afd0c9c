"""Ranks the subgroups in which a feature correlates with the target much more than elsewhere."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from leakcheck.analysis.target.development_sample import MAX_LEVELS, MAX_NUMERIC_CODES, DevelopmentSample
from leakcheck.stats.arrays import Bools, Floats, Matrix, argsort_descending
from leakcheck.stats.blockwise import iter_block_slices
from leakcheck.stats.subgroups import SubgroupScan

type View = Callable[[Floats], Floats | Bools]

# The scan reads this many rows, so it resolves a subgroup of about 1%.
MAX_SCANNED_ROWS = 4_000
# The views are scanned in blocks of this many values, which bounds the memory of a wide table.
MAX_SCANNED_VALUES = 2**19
# A column's median and spread are estimated from this many rows.
SCALE_ROWS = 100
# This many frequent classes, and levels of a feature, are screened.
SCREENED_CLASSES = 2
SCREENED_LEVELS = 8
# Ranks that separate a class of 3% have this correlation with it.
MIN_CORRELATION = 0.3
MIN_SCREENING_Z_SCORE = 5.0
# A legitimate feature can be nearly perfect in one subgroup, but is then strong in the others too.
MAX_OUTSIDE_RATIO = 0.6


def has_classes(sample: DevelopmentSample) -> bool:
    return sample.target.task != "numeric" or len(sample.target_levels[1]) <= MAX_NUMERIC_CODES


def iter_views(sample: DevelopmentSample, name: str) -> Iterator[View]:
    """Yield bounded functions of the column, of which one correlates with the target if the column determines it."""
    values, column = sample.values[name][:MAX_SCANNED_ROWS], sample.columns[name]
    present = values[~np.isnan(values)]
    if not len(present) or column.kind not in ("number", "category"):
        return
    if len(present) < len(values) and has_classes(sample):
        yield np.isnan
    if sample.is_categorical(name) or (sample.target.task == "multiclass" and column.distinct_count <= MAX_LEVELS):
        levels, counts = np.unique(present, return_counts=True)
        if has_classes(sample) and len(levels) <= max(MAX_LEVELS, len(sample.target.classes)):
            top_levels = levels[argsort_descending(counts)[: SCREENED_LEVELS if len(levels) > 2 else 1]]
            yield from (partial(np.equal, level) for level in top_levels)
    else:
        head = np.sort(present[:SCALE_ROWS])
        low, median, high = (head[len(head) * quarter // 4] for quarter in (1, 2, 3))
        yield partial(_apply_softsign, median, high - low or float(np.ptp(present)) or 1.0)


def _apply_softsign(center: float, scale: float, values: Floats) -> Floats:
    """Return a bounded, monotonic function of `values`, like their rank but without a sort. A missing value is 0."""
    deviations = values - center
    deviations[np.isnan(values)] = 0
    bounded: Floats = deviations / (np.abs(deviations) + scale)
    return bounded


def list_responses(sample: DevelopmentSample) -> list[Floats]:
    levels, counts = sample.target_levels
    if sample.target.task != "multiclass":
        return [((np.cumsum(counts) - counts / 2) / len(levels) - 0.5)[levels]]
    return [(levels == level) * 1.0 for level in argsort_descending(counts)[:SCREENED_CLASSES]]


def iter_candidates(
    scan: SubgroupScan, sample: DevelopmentSample, views: Sequence[tuple[str, View]], responses: Sequence[Floats]
) -> Iterator[tuple[int, int, Floats]]:
    """Yield the indices of a candidate and a view, and a response, by descending significance of their correlation."""
    if not len(scan.column_indices):
        return
    read_column = lru_cache(maxsize=1)(sample.values.__getitem__)
    y = np.array([response[:MAX_SCANNED_ROWS] for response in responses], np.float32)
    entries: list[tuple[float, int, int, int]] = []
    for block in iter_block_slices(len(views), y.shape[1], MAX_SCANNED_VALUES):
        x = np.array([view(read_column(name)[:MAX_SCANNED_ROWS]) for name, view in views[block]], np.float32)
        priorities = _compute_priorities(scan, x, y) * ~scan.is_own_column([name for name, _ in views[block]])[:, None]
        indices = np.argwhere(priorities) + np.array([0, 0, block.start])
        entries += zip((-priorities[priorities > 0]).tolist(), *indices.T.tolist(), strict=True)
    for _, candidate, response, view in sorted(entries):
        yield candidate, view, responses[response]


def _compute_priorities(scan: SubgroupScan, x: Matrix, y: Matrix) -> Floats:
    """Return a score of shape (candidates, responses, views), which is 0 where the correlation is not eligible."""
    powers = np.empty((1 + 2 * len(y) + (2 + len(y)) * len(x), x.shape[1]), np.float32)
    boundaries = np.cumsum([1, len(x), len(x), len(y), len(y)])
    ones, x_values, x_squares, y_values, y_squares, products = np.split(powers, boundaries)
    ones[:], x_values[:], y_values[:], y_squares[:] = 1, x, y, y * y
    np.multiply(x, x, out=x_squares)
    np.multiply(x, y[:, None], out=products.reshape(len(y), *x.shape))
    inside_sums, outside_sums = scan.sum_by_candidate(scan.sum_by_cell(lambda rows: powers[:, rows], 0, x.shape[1]))

    def compute_correlations(sums: Floats) -> Floats:
        means = np.split(sums / np.maximum(sums[:, :1], 1), boundaries, axis=1)
        _, x_means, x_square_means, y_means, y_square_means, product_means = means
        covariances = product_means.reshape(-1, len(y), len(x)) - y_means[..., None] * x_means[:, None]
        variances = (y_square_means - y_means**2)[..., None] * (x_square_means - x_means**2)[:, None]
        correlations: Floats = np.abs(covariances) / np.sqrt(np.maximum(variances, 1e-10))
        return correlations

    inside = compute_correlations(inside_sums)
    z_scores = inside * np.sqrt(np.maximum(inside_sums[:, :1, None], 1))
    is_eligible = (inside >= MIN_CORRELATION) & (z_scores >= MIN_SCREENING_Z_SCORE)
    if not is_eligible.any():
        return np.zeros(inside.shape)
    is_eligible &= compute_correlations(outside_sums) <= MAX_OUTSIDE_RATIO * inside
    # The purest subgroup comes first, by Fisher's transformation of the correlation.
    priorities = np.arctanh(np.minimum(inside, 0.999)) * np.minimum(z_scores, 2 * MIN_SCREENING_Z_SCORE)
    return np.where(is_eligible, priorities, 0)
