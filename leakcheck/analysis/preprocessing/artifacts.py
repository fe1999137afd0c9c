"""The result type of the detectors: a numerical artifact of a transform that was fitted on held-out rows."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.analysis.preprocessing.fit_scopes import FitScope

# The values of `evidence.step` in a finding.
type FitStep = Literal[
    "standardised",
    "centred",
    "scaled to a range",
    "scaled by quartiles",
    "filled in with the mean",
    "filled in with the median",
    "target-encoded",
]
type EncodingMethod = Literal["mean", "smoothed mean", "rescaled mean", "log odds", "leave-one-out"]


class ScalingEvidence(Struct, frozen=True):
    """The training rows' mean and standard deviation, or their median and interquartile range."""

    train_center: float
    train_scale: float


class EndpointEvidence(Struct, frozen=True):
    """An endpoint of the scaled range that only the held-out rows of one fold reach."""

    fold_name: str
    endpoint: float
    train_bounds: tuple[float, float]


class SameRangeEvidence(Struct, frozen=True):
    """The held-out rows and the training rows each reach both endpoints of the scaled range."""


class ImputationEvidence(Struct, frozen=True):
    """A value of `row_count` rows that equals a statistic of the other rows in the scope."""

    statistic: Literal["mean", "median"]
    fill_value: float
    row_count: int


class EncodingEvidence(Struct, frozen=True):
    """How many of the checked categories have the value that `method` computes from the rows in the scope."""

    method: EncodingMethod
    target_name: str
    matched_count: int
    checked_count: int


class FitArtifact(Struct, frozen=True):
    """Evidence that `step` was fitted on the rows of `scope`, and applied to `column`."""

    column: str
    scope: FitScope
    step: FitStep
    evidence: ScalingEvidence | EndpointEvidence | SameRangeEvidence | ImputationEvidence | EncodingEvidence
    # The null hypothesis is that the column is untransformed, or that the step was fitted on training rows only.
    log_p_value: float
    # False if a fit on the training rows, or on a subset of them, could plausibly leave the same artifact.
    is_certain: bool = True


def combine_log_p_values(artifacts: Iterable[FitArtifact], candidate_count: int) -> float:
    """Return the minimum over k of the joint log p-value of the k strongest of `candidate_count` tested columns."""
    totals = np.cumsum(sorted(artifact.log_p_value for artifact in artifacts))
    counts = np.arange(1, len(totals) + 1)
    log_combinations = np.cumsum(np.log((candidate_count + 1 - counts) / counts))
    return float((totals + log_combinations).min())


def compute_hit_probability(tolerance: float, std: float) -> float:
    """Return an upper bound on the probability that a normal variable is within `tolerance` of a given point."""
    return min(0.8 * max(tolerance, 1e-300) / std, 1) if std > 0 else 1
