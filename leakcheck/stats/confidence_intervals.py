"""Cluster-robust confidence intervals and tests for a mean over rows."""

from collections.abc import Sequence
from math import hypot

import numpy as np
from msgspec import Struct
lazy from scipy.special import fdtri, stdtrit

from leakcheck.stats.arrays import Floats, Ints, compute_dense_ranks

# Fewer clusters give no usable estimate of the variance between clusters.
MIN_CLUSTERS = 5
# A few long time blocks are nearly independent, even if the rows are strongly autocorrelated.
TIME_BLOCK_COUNT = 15
# With heavy tails, the losses of two equally good models can differ by a smaller ratio at any row count.
MIN_LOSS_RATIO = 3


class _StandardError(Struct, frozen=True):
    value: float
    degrees_of_freedom: int


def assign_time_blocks(times: Floats) -> Ints:
    """Return ids of consecutive time blocks of about equal row count. A missing time goes in the last block."""
    edges = np.sort(times)[np.arange(1, TIME_BLOCK_COUNT) * len(times) // TIME_BLOCK_COUNT]
    return np.searchsorted(edges, times, side="right")


def compute_margin_of_error(values: Floats, clusterings: Sequence[Ints], alpha: float) -> float:
    """Return the one-sided Student's t margin of the mean of `values`, at significance level `alpha`.

    The result is the widest of the margins for independent rows and for each of `clusterings`.
    A clustering of shape (2, len(values)) is two-way.
    """
    if len(values) < 2:
        return np.inf
    centered = values - values.mean()
    errors = [_compute_standard_error(centered, len(values))]
    for cluster_ids in clusterings:
        estimate_error = _estimate_one_way_error if cluster_ids.ndim == 1 else _estimate_two_way_error
        if clustered_error := estimate_error(centered, cluster_ids):
            errors.append(clustered_error)
    return max(float(error.value * stdtrit(error.degrees_of_freedom, 1 - alpha)) for error in errors)


def compute_loss_interval(losses: Floats, clusterings: Sequence[Ints]) -> tuple[float, float] | None:
    """Return the 95% interval of the mean loss. Losses are skewed, so it is symmetric on the log scale."""
    mean, margin = float(losses.mean()), compute_margin_of_error(losses, clusterings, 0.025)
    if not (mean > 0 and np.isfinite(margin)):
        return None
    factor = float(np.exp(margin / mean))
    return mean / factor, mean * factor


def compute_means_by_group(losses: Floats, group_ids: Ints, group_count: int, block_ids: Ints) -> Floats:
    """Return the rows (count, mean, low, high), with one column per group. An undefined value is NaN.

    This vectorizes `compute_loss_interval` over the groups, with the time blocks `block_ids` as the only clustering.
    """
    counts = np.bincount(group_ids, minlength=group_count)
    divisors = np.where(counts > 0, counts, np.nan)
    means = np.bincount(group_ids, losses, group_count) / divisors
    relative_losses = losses / np.where(means > 0, means, np.nan)[group_ids] - 1
    cell_keys, cell_ids = np.unique(group_ids * TIME_BLOCK_COUNT + block_ids, return_inverse=True)
    margins = np.full(group_count, np.nan)
    for owner_ids, sums, min_count in (
        (group_ids, relative_losses, 2),
        (cell_keys // TIME_BLOCK_COUNT, np.bincount(cell_ids, relative_losses), MIN_CLUSTERS),
    ):
        sizes = np.bincount(owner_ids, minlength=group_count)
        freedoms = np.where(sizes >= min_count, sizes - 1, np.nan)
        errors = np.sqrt(np.bincount(owner_ids, sums**2, group_count) * sizes / freedoms) / divisors
        margins = np.fmax(margins, errors * stdtrit(freedoms, 0.975))
    factors = np.exp(margins)
    return np.array([counts, means, means / factors, means * factors])


def _estimate_one_way_error(centered: Floats, cluster_ids: Ints) -> _StandardError | None:
    sums = np.bincount(cluster_ids, centered)[np.bincount(cluster_ids) > 0].astype(float)
    return _compute_standard_error(sums, len(centered)) if len(sums) >= MIN_CLUSTERS else None


def _estimate_two_way_error(centered: Floats, cluster_ids: Ints) -> _StandardError | None:
    """Cameron, Gelbach and Miller (2011): add both one-way variances, and subtract that of their intersection."""
    intersection = compute_dense_ranks(cluster_ids[0] * (cluster_ids[1].max() + 1) + cluster_ids[1])
    first, second, both = (_estimate_one_way_error(centered, ids) for ids in (*cluster_ids, intersection))
    if not (first and second and both and (total := hypot(first.value, second.value)) > both.value):
        return None
    return _StandardError(
        total * (1 - (both.value / total) ** 2) ** 0.5, min(first.degrees_of_freedom, second.degrees_of_freedom)
    )


def _compute_standard_error(sums: Floats, row_count: int) -> _StandardError:
    scale = float(np.abs(sums).max()) or 1.0  # Squares of huge losses would overflow.
    sum_of_squares = float(((sums / scale) ** 2).sum())
    return _StandardError(scale * (sum_of_squares * len(sums) / (len(sums) - 1)) ** 0.5 / row_count, len(sums) - 1)


def is_significantly_larger(losses: Floats, other_losses: Floats, clusterings: Sequence[Ints], alpha: float) -> bool:
    """Return whether the squared errors `losses` significantly exceed `other_losses` on the same rows.

    An unstable model has a few extreme errors, which cost a paired t-test its power. So the absolute errors are
    tested too, and the ratio of the means with an F-test. Each of the three tests gets a third of `alpha`.
    """
    for differences in (losses - other_losses, losses**0.5 - other_losses**0.5):
        if differences.mean() > compute_margin_of_error(differences, clusterings, alpha / 3):
            return True
    critical_ratio = max(MIN_LOSS_RATIO, fdtri(len(losses), len(losses), 1 - alpha / 3))
    return bool(losses.mean() > critical_ratio * other_losses.mean())
