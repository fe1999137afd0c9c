"""Tests for values that were assigned by design, such as unit numbers or dates, instead of measured."""

import numpy as np
lazy from scipy.special import chdtr

from leakcheck.stats.arrays import Floats, Ints

# The maximum rate at which measurements are mistaken for assigned numbers. It is reached for a flat distribution.
UNIFORMITY_ALPHA = 0.005
# Adjacent pairs that share a value are correlated, so each contributes less than one degree of freedom.
DEGREES_OF_FREEDOM_PER_PAIR = 2 / 3


def has_uniform_counts(values: Floats) -> bool:
    """Return whether the row counts of adjacent values are underdispersed, by a lower-tail chi-squared test.

    For measurements of any distribution, adjacent counts vary at least as much as Poisson counts do. A balanced
    design has equal counts, which stay nearly equal in a split that contains most of the rows.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        return False
    # Rounding lets months of 28 and of 31 days both be one step.
    is_adjacent = np.rint(np.diff(distinct) / np.diff(distinct).min()) == 1
    lower_counts, upper_counts = counts[:-1], counts[1:]
    # Next to a gap in the values, a count is compared with 0.
    chi_squared_terms = np.r_[
        ((lower_counts - upper_counts) ** 2 / (lower_counts + upper_counts))[is_adjacent],
        lower_counts[~is_adjacent],
        upper_counts[~is_adjacent],
    ]
    return bool(
        chdtr(
            DEGREES_OF_FREEDOM_PER_PAIR * len(chi_squared_terms), DEGREES_OF_FREEDOM_PER_PAIR * chi_squared_terms.sum()
        )
        <= UNIFORMITY_ALPHA
    )


def are_evenly_spaced(values: Floats, error: float) -> bool:
    """Return whether the distinct values, each accurate to `error`, could be rescaled consecutive integers."""
    return bool(np.ptp(np.diff(np.unique(values))) <= 4 * error)


def compute_effective_count(counts: Ints) -> float:
    """Return the inverse Simpson index: the number of equally frequent values with the same match probability."""
    return float(counts.sum() ** 2 / (counts**2).sum())
