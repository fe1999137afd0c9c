"""Finds the features of a fit that contain each row's own target."""

from msgspec.structs import replace

from leakcheck.findings import Location
from leakcheck.flow.python.columns import POSITIONAL_PREFIX, UNNAMED_PREFIX, get_source_columns, is_simulated_array
from leakcheck.flow.python.taints import ColumnTaint, UnknownKeyTaint
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import UNKNOWN_SUBSTRING, DataValue
from leakcheck.flow.row_sets import get_subsets
from leakcheck.flow.taints import NO_TAINTS, MultivariateImputation, Taint, TaintSet, TemporalTaint, list_taints


class ImputerInputTaint(MultivariateImputation, frozen=True):
    """The value was imputed from the columns of `table`."""

    table: DataValue


class NumericSelectionTaint(Taint, frozen=True):
    """The table with the schema `schema_id` has the numeric columns of `table`."""

    table: DataValue
    schema_id: int


def find_target_imputation(taints: TaintSet, target_data: DataValue) -> MultivariateImputation | None:
    """Return the first imputer in `taints` whose input included the target column."""
    targets = [taint for taint in list_taints(target_data.taints, ColumnTaint) if taint.is_exact]
    imputations = [
        imputation
        for imputation in list_taints(taints, ImputerInputTaint)
        if any(find_target_feature(imputation.table, target) for target in targets)
    ]
    return min(imputations, key=lambda imputation: imputation.location.line or 0, default=None)


def get_target_names(features: DataValue, target_data: DataValue) -> frozenset[str]:
    if len(target_data.column_taints) == 1:
        return frozenset(target_data.column_taints)
    if features.schema_id == target_data.schema_id:
        return get_source_columns(target_data) - get_source_columns(features)
    return get_source_columns(target_data)


def find_leaked_target_column(features: DataValue, target_data: DataValue) -> str | None:
    if (
        features.rows != target_data.rows
        or len(target_data.column_taints) > 1
        or features.schema_id == target_data.schema_id
    ):
        return None  # The target has other rows or several columns, or the model reconstructs its input.
    targets = sorted(
        (taint for taint in list_taints(collect_taints(target_data), ColumnTaint) if taint.is_exact),
        key=lambda taint: taint.name,
    )
    return next(filter(None, (find_target_feature(features, target) for target in targets)), None)


def contains_unnamed_target(features: DataValue, target_data: DataValue) -> bool:
    """Return whether the target was selected by an unknown name from `features`, which has lost no column since."""
    is_source_table = any(
        taint.schema_id == features.schema_id for taint in list_taints(target_data.taints, UnknownKeyTaint)
    )
    return (
        is_source_table
        and all(features.column_taints.values())
        and get_subsets(features.rows) <= get_subsets(target_data.rows)
    )


def find_numeric_target(features: DataValue, target_data: DataValue) -> str | None:
    """Return the name of the numeric target if `select_dtypes` kept it among `features`, or None."""
    for selection in list_taints(features.taints, NumericSelectionTaint):
        table = replace(selection.table, rows=features.rows)
        name = find_leaked_target_column(table, target_data) if selection.schema_id == features.schema_id else None
        if name and not any(column.startswith(name) for column in features.column_taints):
            return name
    return None


def find_leaking_window(features: DataValue, column: str, target_data: DataValue) -> Location | None:
    """Return the location of the first window over the target that the feature `column` is computed from."""
    taints = features.column_taints.get(column, features.taints) - target_data.taints
    windows = [
        taint.location
        for taint in list_taints(taints, TemporalTaint)
        if taint.is_window and not taint.columns.isdisjoint(get_source_columns(target_data))
    ]
    return min(windows, key=lambda location: (location.line or 0, location.column or 0), default=None)


def find_target_feature(features: DataValue, target: ColumnTaint) -> str | None:
    """Return the name of a feature that depends on the same row's `target`, or None."""
    target_taints = {target, replace(target, is_exact=False), ColumnTaint(UNNAMED_PREFIX, target.schema_id, False)}
    matches = [name for name, taints in features.column_taints.items() if not target_taints.isdisjoint(taints)]
    # One-hot encoding renames a column, and the target is then dropped under its new name.
    is_target_modified = any(name.startswith(target.name) for name in features.column_taints)
    if target.name.startswith(POSITIONAL_PREFIX):  # It may be any column that was dropped by name.
        is_target_modified |= NO_TAINTS in features.column_taints.values()
    if not target_taints.isdisjoint(features.taints) or (
        features.schema_id == target.schema_id and not is_target_modified and not is_simulated_array(features)
    ):
        matches.append(features.name or target.name)
    return next(
        (target.name if name[:1] == UNNAMED_PREFIX else name.replace(UNKNOWN_SUBSTRING, "*") for name in matches), None
    )
