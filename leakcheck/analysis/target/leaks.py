"""The result of a search for target leaks: how some features relate to the target, and how significant that is."""

from typing import Literal

import numpy as np
from msgspec import Struct

from leakcheck.analysis.target.formulas.terms import Formula
from leakcheck.stats.arrays import Bools, Floats
from leakcheck.stats.subgroups import Subgroup

# The values of `evidence.kind`. A "state" is a `PureSubset`, and a "shadow" is a `ClassAttribute`.
type LeakKind = Literal[
    "formula",
    "comparison",
    "conditions",
    "recoding",
    "bands",
    "monotone",
    "near copy",
    "state",
    "shadow",
    "phrase",
    "number",
    "segment",
    "class fill",
]
# A column's values, or an indicator derived from them.
type ColumnView = Literal["values", "is missing", "is zero"]


class ValueCondition(Struct, frozen=True):
    """A condition on one column. `operands` are encoded as in `DevelopmentSample`, with NaN for a missing value."""

    column: str
    operator: Literal["in", "not in", "<=", ">"]
    operands: tuple[float, ...]

    def evaluate_on(self, values: Floats) -> Bools:
        """Return which of the column's `values` satisfy the condition."""
        if self.operator in ("<=", ">"):
            return values <= self.operands[0] if self.operator == "<=" else values > self.operands[0]
        is_listed = np.isin(np.fmin(values, np.inf), np.fmin(self.operands, np.inf))
        return is_listed if self.operator == "in" else ~is_listed


class Inequality(Struct, frozen=True):
    """The target is `score`, a column name or a formula, binned at `thresholds`."""

    score: str | Formula
    thresholds: tuple[float, ...]
    # The target value above the highest threshold.
    upper_value: float


class Conjunction(Struct, frozen=True):
    """The target equals `target_value` exactly when all `conditions` hold."""

    target_value: float
    conditions: tuple[ValueCondition, ...]


class ColumnEquality(Struct, frozen=True):
    """The target equals `target_value` exactly when two columns are equal."""

    target_value: float
    first: str
    second: str


class Recoding(Struct, frozen=True):
    """Each of the `value_count` values of the view maps to one target value."""

    view: ColumnView
    value_count: int


class BinnedTarget(Struct, frozen=True):
    """The view is a numeric target binned at `thresholds`."""

    view: ColumnView
    thresholds: tuple[float, ...]
    is_sequence_target: bool


class MonotoneTransform(Struct, frozen=True):
    """The target is a monotone function of the column."""

    is_increasing: bool


class NoisyTarget(Struct, frozen=True):
    """The column is the target plus a little noise, as measured by `metric`."""

    metric: Literal["accuracy", "correlation", "rank correlation", "AUC"]
    score: float


class PureSubset(Struct, frozen=True):
    """Nearly all rows that satisfy `condition` satisfy `target_condition`."""

    condition: ValueCondition
    target_condition: ValueCondition
    # The weighted fraction that satisfies `target_condition`, inside the subset and outside it.
    inside_fraction: float
    outside_fraction: float


class ClassAttribute(Struct, frozen=True):
    """The view is constant within each class, as a one-hot column or a parent category is."""

    view: ColumnView


class TextMarker(Struct, frozen=True):
    """Nearly all texts that contain `words` satisfy `target_condition`."""

    words: tuple[str, ...]
    target_condition: ValueCondition
    # The weighted fraction that satisfies `target_condition`, with the words and without them.
    inside_fraction: float
    outside_fraction: float
    # The classes that have a marker in this column, including this one.
    marked_class_count: int


class TargetInText(Struct, frozen=True):
    """The text contains the numeric target. It contains another row's in `chance_fraction` of the rows."""

    chance_fraction: float


class SubgroupLeak(Struct, frozen=True):
    """`leak` holds in the rows of `subgroup` only. The correlations are of its column with the target."""

    subgroup: Subgroup
    leak: TargetLeak
    inside_correlation: float
    outside_correlation: float


class FillValue(Struct, frozen=True):
    """A value that `row_count` rows share, whose targets are in the range from `low` to `high`."""

    value: float
    row_count: int
    low: float
    high: float


class ClassImputation(Struct, frozen=True):
    """Missing values were replaced by a statistic of the rows with the same target, and the same `stratum_column`."""

    statistic: Literal["mean", "median", "mode"]
    fills: tuple[FillValue, ...]
    stratum_column: str | None


type UnivariateRelation = Inequality | Recoding | BinnedTarget | MonotoneTransform
type ProxyRelation = (
    NoisyTarget | PureSubset | ClassAttribute | TextMarker | TargetInText | SubgroupLeak | ClassImputation
)
type Relation = UnivariateRelation | Formula | Conjunction | ColumnEquality | ProxyRelation


class TargetLeak(Struct, frozen=True):
    """A relation between `columns` and the target."""

    columns: tuple[str, ...]
    kind: LeakKind
    relation: Relation
    # The rows that the relation applies to, and those of them in which it holds.
    row_count: int
    match_count: int
    # Corrected for the size of the search.
    log_p_value: float
    # Whether the relation is deterministic. If not, a person must decide whether it is a leak.
    is_exact: bool = False
    # Whether the column looks like part of the study design, which may determine the target without a leak.
    is_design_column: bool = False
    # Whether the column's missingness, and not its values, predicts the target.
    is_missingness_leak: bool = False
