"""Comparisons: their constant result if it is known, and otherwise the mask that filters rows."""

import ast
from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.flow.python.columns import find_primary_operand, get_source_columns
from leakcheck.flow.python.constants import get_equality_key, get_string, get_truth_value
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.loops import record_varying_split
from leakcheck.flow.python.model_selection import record_threshold_selections
from leakcheck.flow.python.operands import combine_row_wise
from leakcheck.flow.python.row_filters import find_indicator_subsets, find_labeled_subsets, invert_subsets
from leakcheck.flow.python.taints import (
    RANKED_FLAG,
    ColumnTaint,
    PredictionTaint,
    exclude_statistics,
    exclude_taints,
    filter_taints,
    mark_columns_inexact,
)
from leakcheck.flow.python.traversal import collect_data, collect_taints
from leakcheck.flow.python.values import (
    OTHER_COLUMNS,
    AbstractValue,
    ConstantValue,
    DataValue,
    SequenceValue,
    create_aggregate,
    has_data_kind,
    with_taints,
)
from leakcheck.flow.row_sets import TEST, TRAIN, SplitSubset, get_sources, has_source_kind
from leakcheck.flow.taints import TemporalTaint, list_taints
lazy from leakcheck.flow.python.residuals import create_residual_taints
lazy from leakcheck.flow.python.time_terms import track_comparison

# The subset of a comparison's filter in which its operands differ. The mask itself selects TRAIN.
_UNEQUAL_SUBSETS: dict[type[ast.cmpop], str] = {ast.Eq: TEST, ast.NotEq: TRAIN}


def apply_comparison(interpreter: Interpreter, op: type[ast.cmpop], operands: Sequence[AbstractValue]) -> DataValue:
    """Return a mask that defines a filter split, or an aggregate if `operands` have no rows."""
    result = combine_row_wise(operands)
    if op in (ast.Eq, ast.NotEq):
        result = with_taints(result, create_residual_taints(*operands[:2]))
    elif list_taints(result.taints, PredictionTaint):
        selections = record_threshold_selections(interpreter, operands)
        result = with_taints(result, interpreter.get_tuning_taints(result.taints) | selections)
    if op in (ast.Eq, ast.NotEq, ast.Gt) and not result.can_have_rows and get_equality_key(operands[-1]) == 0:
        # A test for zero spread finds constant columns.
        result = replace(result, taints=exclude_statistics(result.taints, "std()", "var()", "describe()"))
    if not result.can_have_rows:
        return create_aggregate(exclude_taints(collect_taints(result), TemporalTaint) | {RANKED_FLAG})
    result = replace(result, completeness={OTHER_COLUMNS: "proven"})
    if op in (ast.Eq, ast.NotEq) and (
        subsets := find_indicator_subsets(interpreter, result, get_string(operands[-1]), is_negated=op is ast.NotEq)
    ):
        return replace(result, data_kind="mask", mask_subsets=subsets)
    if op is ast.Eq and (subsets := find_labeled_subsets(interpreter, result, operands[-1])):
        return replace(result, data_kind="mask", mask_subsets=subsets)
    if op is ast.NotEq and (subsets := find_labeled_subsets(interpreter, result, operands[-1])):
        return replace(result, data_kind="mask", mask_subsets=invert_subsets(interpreter, subsets))
    # Identical comparisons of the same column select the same rows.
    primary, bound = find_primary_operand(operands), get_equality_key(operands[-1])
    columns = (
        filter_taints(primary.taints, ColumnTaint) if primary and isinstance(operands[-1], ConstantValue) else None
    )
    split_operation = interpreter.create_split(
        "filter",
        (columns, op, bound) if columns else None,
        columns=get_source_columns(result),
        index_taints=operands[-1].taints,
        is_key_match=op is ast.Eq and _has_foreign_item(operands),
        other_folds_subset=None if operands[-1].taints.isdisjoint(interpreter.loops) else _UNEQUAL_SUBSETS.get(op),
    )
    if op is ast.NotEq and not has_data_kind(operands[-1], "table", "column", "mask"):  # As in `df.fold != fold`.
        record_varying_split(interpreter, split_operation, operands[-1])
    # A simulated target is a function of the features by design.
    taints = mark_columns_inexact(result.taints) if has_source_kind(result.rows, "simulated") else result.taints
    mask = replace(
        result, data_kind="mask", mask_subsets=frozenset([SplitSubset(split_operation, TRAIN)]), taints=taints
    )
    return track_comparison(interpreter, op, operands, mask)


def _has_foreign_item(operands: Sequence[AbstractValue]) -> bool:
    """Return whether one of `operands` is a value from one row of another table than the others."""
    sources = {frozenset(get_sources(data.rows)) for data in collect_data(*operands)}
    return len(sources) > 1 and any(has_data_kind(operand, "item") for operand in operands)


def fold_comparison(op: ast.cmpop, left: AbstractValue, right: AbstractValue) -> bool | None:
    """Return the result of `in`, `==` or `is`, ignoring any negation in `op`. None if it is not statically known."""
    if isinstance(op, (ast.In, ast.NotIn)):
        is_exact_sequence = isinstance(right, SequenceValue) and right.is_exact and get_truth_value(left) is not None
        members = [get_equality_key(item) for item in right.items] if isinstance(right, SequenceValue) else []
        if is_exact_sequence and not any(isinstance(key, AbstractValue) for key in (get_equality_key(left), *members)):
            return get_equality_key(left) in members
    elif isinstance(op, (ast.Eq, ast.NotEq, ast.Is, ast.IsNot)):
        if get_truth_value(left) is not None and get_truth_value(right) is not None:
            return get_equality_key(left) == get_equality_key(right)
        is_not_none = (
            not isinstance(left, DataValue) or left.data_kind not in ("unknown", "item") or bool(left.column_taints)
        )
        if isinstance(left, ConstantValue):  # It is unknown, or may be overridden.
            is_not_none = isinstance(left.value, str)
        if isinstance(op, (ast.Is, ast.IsNot)) and get_equality_key(right) is None and is_not_none:
            return False
    return None
