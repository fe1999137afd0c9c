"""Taints that only the interpreter uses, and operations on taint sets. They are resolved before any rule sees them."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from leakcheck.findings import Location
from leakcheck.flow.gaps import AnalysisGap
from leakcheck.flow.graph import ModelEvaluation, ModelFit
from leakcheck.flow.python.values import AbstractValue
from leakcheck.flow.row_sets import RowSet, SplitSubset
from leakcheck.flow.taints import FittedState, Taint, TaintSet, TemporalTaint, list_taints


class ColumnTaint(Taint, frozen=True, eq=True):
    """The value depends on the same row of column `name`. `is_exact` holds while no other input is mixed in."""

    name: str
    schema_id: int
    is_exact: bool = True


class UncertainTaint(Taint, frozen=True, eq=True):
    """A taint of `column`, which may have been dropped since."""

    taint: Taint
    column: str


class ImputationTaint(Taint, frozen=True, eq=True):
    """`fitted_state` only imputes missing values, so a constant filter on the column is not outlier removal."""

    fitted_state: Taint


class PredictionTaint(Taint, frozen=True):
    """The value derives from a model's predictions."""

    prediction: ModelEvaluation


class ResidualTaint(Taint, frozen=True):
    """The value compares predictions with targets row by row, so its sum or mean is a score."""

    prediction: ModelEvaluation
    # The comparison selected the value's rows, as in `y[predictions == 1]`, so it covers every predicted row.
    is_row_filter: bool = False


class PredictionStatisticTaint(Taint, frozen=True):
    """The value derives from a statistic of the outputs of `fit` on `rows`, and so may be a fitted threshold."""

    fit: ModelFit
    rows: RowSet
    location: Location


class TransposeTaint(Taint, frozen=True):
    """The value derives from the transpose of the table with `schema_id`."""

    schema_id: int


class WeightsTaint(Taint, frozen=True):
    """The value derives from weights that array arithmetic computed in `fit`."""

    fit: ModelFit


class UnknownKeyTaint(Taint, frozen=True):
    """The value was selected by an unknown key from a table with the schema `schema_id`."""

    schema_id: int


class SavedModelTaint(Taint, frozen=True):
    """The value was loaded from an unknown location. If it predicts, it is assumed to be the model of `fit`."""

    fit: ModelFit


class ScoreTaint(Taint, frozen=True):
    """The value derives from the score of `evaluation`."""

    evaluation: ModelEvaluation
    # The score is one of a series, as in a hyperparameter sweep or along a curve.
    is_repeated: bool = False
    # The score is computed after each epoch of one model's training.
    is_per_epoch: bool = False


class LoopVariableTaint(Taint, frozen=True):
    """The value depends on the variable of the loop at `location`."""

    location: Location


class HyperparameterTaint(Taint, frozen=True, eq=True):
    """The value depends on a hyperparameter that `loop` varies."""

    loop: LoopVariableTaint


class GapTaint(Taint, frozen=True):
    """The value comes from a query that could not be analyzed. `gap` is reported if it reaches a model."""

    gap: AnalysisGap


class ShuffleTaint(Taint, frozen=True):
    """The rows were shuffled. Each instance identifies one permutation."""


class CleaningTaint(Taint, frozen=True):
    """Duplicate rows or rows with missing values were dropped. The row set is treated as unchanged."""


class VectorTaint(Taint, frozen=True):
    """`taint` applies only if the array `schema_id` is one-dimensional, so that its last axis is that of its rows."""

    taint: TemporalTaint
    schema_id: int


class AxisSwapTaint(Taint, frozen=True):
    """The table was transposed when it had `previous_taints`, so an operation along its rows works within a row."""

    previous_taints: TaintSet


class StackedSeriesTaint(Taint, frozen=True):
    """Each row is a whole series that had `series_taints`. They apply again if the series become columns."""

    series_taints: TaintSet


class SortTaint(Taint, frozen=True, eq=True):
    """The rows are sorted by `columns`."""

    columns: tuple[str, ...]


class MembershipTaint(Taint, frozen=True):
    """The column comes from a left join, and shows whether a row matched. The matched rows are `subsets`."""

    subsets: frozenset[SplitSubset]


class ColumnOriginTaint(Taint, frozen=True, eq=True):
    """The column names are those of the table with `schema_id`."""

    schema_id: int
    # The columns that the code had written, selected or dropped by then.
    tracked_names: frozenset[str]


class FlagTaint(Taint, frozen=True):
    """A Boolean property of a value that propagates as a taint."""

    description: str


MISSING_MASK_FLAG = FlagTaint("a mask of missing values")
MISSING_COUNT_FLAG = FlagTaint("a count of missing values, or whether there are any")
MASKS_WRITTEN_FLAG = FlagTaint("a table in which a loop overwrote unknown columns with masks of missing values")
FORWARD_FILLED_FLAG = FlagTaint("forward-filled, so only leading values are missing")
RANKED_FLAG = FlagTaint("an aggregate that was sorted or compared, so that its labels are a feature selection")
FOLD_STD_FLAG = FlagTaint("the standard deviation of fold scores")
LIST_INDEX_FLAG = FlagTaint("the length of a known list, or an index into it")
TOTAL_FLAG = FlagTaint("a cumulative or group sum that includes the value of each row")
DESCENDING_FLAG = FlagTaint("sorted by time in descending order, so that the previous row is a later one")
FORECAST_FLAG = FlagTaint("predictions for dates, whose rows are those of the values that they are compared with")
IN_SAMPLE_FLAG = FlagTaint("predictions for dates that may include the fitted rows")
SQUARE_ROOT_FLAG = FlagTaint("a square root")
FORWARD_WINDOW_FLAG = FlagTaint("a window indexer that starts at the current row")
PERIOD_FLAG = FlagTaint("a time that was truncated to its period, such as its day")
OFFSET_FLAG = FlagTaint("a time or a period plus an offset")
LAST_ROW_FLAG = FlagTaint("the last row of a group")


class BranchCondition(Struct, eq=False):
    """A statically undecided condition that the current statement is control-dependent on."""

    taints: TaintSet
    location: Location
    value: AbstractValue
    # The condition is an inequality between two non-literal operands, as in `score > best`.
    is_score_comparison: bool = False
    # The condition may never hold: it compares an unknown setting with a string, or tests for missing values.
    is_guard: bool = False


def get_guards(conditions: Iterable[BranchCondition]) -> frozenset[Location]:
    """Return the locations of those `conditions` that may never hold."""
    return frozenset(condition.location for condition in conditions if condition.is_guard)


def exclude_taints(taints: TaintSet, *taint_types: type[Taint]) -> TaintSet:
    """Return the taints that are not instances of `taint_types`."""
    return frozenset([taint for taint in taints if not isinstance(taint, taint_types)]) if taints else taints


def filter_taints(taints: TaintSet, *taint_types: type[Taint]) -> TaintSet:
    """Return the taints that are instances of `taint_types`."""
    return frozenset([taint for taint in taints if isinstance(taint, taint_types)]) if taints else taints


def exclude_statistics(taints: TaintSet, *names: str) -> TaintSet:
    """Return `taints` without the ungrouped fitted states that have one of `names`."""
    states = list_taints(taints, FittedState)
    return taints.difference(state for state in states if state.name in names and not state.group_columns)


def limit_to_warning(taints: TaintSet) -> TaintSet:
    """Return `taints` with the `max_severity` of each preprocessing state lowered from error to warning."""
    return frozenset(
        replace(taint, max_severity="warning")
        if isinstance(taint, FittedState) and (taint.kind, taint.max_severity) == ("preprocessing", "error")
        else taint
        for taint in taints
    )


def list_temporal_taints(taints: TaintSet, kind: str) -> list[TemporalTaint]:
    """Return the temporal taints of the given `kind`."""
    return [taint for taint in taints if isinstance(taint, TemporalTaint) and taint.kind == kind]


def mark_columns_inexact(taints: TaintSet) -> TaintSet:
    """Return `taints` with `is_exact` cleared on each column taint."""
    return frozenset(
        [
            ColumnTaint(taint.name, taint.schema_id, False) if isinstance(taint, ColumnTaint) else taint
            for taint in taints
        ]
    )


def resolve_vector_taints(taints: TaintSet, schema_id: int) -> TaintSet:
    """Return `taints` of the array `schema_id`, given that it is one-dimensional."""
    return taints.union(taint.taint for taint in list_taints(taints, VectorTaint) if taint.schema_id == schema_id)
