"""Row selection by slice, mask, index or label."""

from msgspec.structs import replace

from leakcheck.flow.point_in_time.reads import ReadTaint
from leakcheck.flow.python.columns import get_source_columns, widen_columns
from leakcheck.flow.python.constants import get_equality_key
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.progressions import is_overlapping_slice, remove_window_overlap
from leakcheck.flow.python.row_filters import (
    create_opaque_filter,
    get_sampling_method,
    restrict_to_subsets,
    reverse_rows,
    with_rows,
)
from leakcheck.flow.python.taints import (
    LAST_ROW_FLAG,
    AxisSwapTaint,
    CleaningTaint,
    ImputationTaint,
    LoopVariableTaint,
    ShuffleTaint,
    filter_taints,
    limit_to_warning,
    resolve_vector_taints,
)
from leakcheck.flow.python.traversal import collect_data, collect_taints
from leakcheck.flow.python.values import (
    AbstractValue,
    ConstantValue,
    DataValue,
    SequenceValue,
    SliceValue,
    has_data_kind,
    map_taints,
)
from leakcheck.flow.row_sets import (
    TEST,
    TRAIN,
    RowSet,
    RowSetTerm,
    SplitMethod,
    SplitOperation,
    get_sources,
    get_subsets,
    intersect_row_sets,
    merge_row_sets,
    restrict_rows,
)
from leakcheck.flow.taints import FittedState, ModelSelection, TaintSet, TemporalTaint, list_taints
lazy from leakcheck.flow.python.residuals import create_filter_residuals
lazy from leakcheck.flow.python.sequences import ROW_KEY
lazy from leakcheck.flow.python.time_terms import get_condition, mark_rows_filtered, restrict_reads


def select_rows(interpreter: Interpreter, data: DataValue, key: AbstractValue) -> DataValue:
    """Return the rows of `data` that the subscript `key` selects."""
    if isinstance(key, SliceValue):
        return _slice_rows(interpreter, data, key)
    if isinstance(key, SequenceValue) and collect_data(key):
        key = replace(as_data(key), data_kind="positions")
    if has_data_kind(key, "mask"):
        # Filtering a table of statistics by its own values drops none of the rows that they were computed from.
        own_states = [
            state
            for state in list_taints(key.taints, FittedState)
            if data.fitted_state and state.rows == data.fitted_state.rows
        ]
        key_taints = get_row_key_taints(interpreter, replace(key, taints=key.taints.difference(own_states)))
        key_taints |= create_filter_residuals(data, key)
        data = restrict_reads(interpreter, data, get_condition(key).facts_if_true)
        return with_rows(data, restrict_to_subsets(data.rows, key.mask_subsets), key_taints)
    if isinstance(key, DataValue) and _contains_row_indices(key):
        data = (
            data
            if any(subset.split_operation.is_explicit_split for subset in get_subsets(key.rows))
            else mark_rows_filtered(interpreter, data)
        )
        # Resampled indices may have been drawn from a row count alone, so map them onto the rows of `data`.
        key_taints = get_row_key_taints(interpreter, key)
        resampling_states = [state for state in list_taints(key_taints, FittedState) if state.kind == "resampling"]
        remapped_states = [
            replace(state, rows=_index_rows(data.rows, state.rows))
            for state in resampling_states
            if state not in data.taints
        ]
        return with_rows(
            data, _index_rows(data.rows, key.rows), key_taints.difference(resampling_states).union(remapped_states)
        )
    is_single_row = isinstance(key, ConstantValue) or (
        isinstance(key, DataValue) and not is_opaque_key(key) and key.data_kind != "aggregate"
    )
    # An index from one subset of a split selects a row of that subset.
    subsets = (
        [subset for subset in get_subsets(key.rows) if subset.split_operation.is_explicit_split]
        if is_single_row and isinstance(key, DataValue)
        else []
    )
    rows = restrict_rows(
        restrict_to_subsets(data.rows, subsets),
        create_subscript_split(interpreter, key, "filter" if is_single_row else "key"),
        TRAIN,
    )
    if is_single_row:
        # Features and target that are indexed by number are not assumed to be the same row.
        is_last_of_group = data.group_columns and get_equality_key(key) == -1
        row = with_rows(data, rows, frozenset([LAST_ROW_FLAG] if is_last_of_group else []))
        row = map_taints(row, limit_to_warning) if _is_lookup(data, key) else row
        return replace(widen_columns(row), data_kind="item")
    return with_rows(mark_rows_filtered(interpreter, data), rows, get_row_key_taints(interpreter, key))


def _is_lookup(data: DataValue, key: AbstractValue) -> bool:
    """Return whether one row of `data` is read for a row of another table, so that `data` holds no scored rows."""
    if has_data_kind(key, "item"):
        return key.name is not None and get_sources(key.rows).isdisjoint(get_sources(data.rows))
    return isinstance(key, ConstantValue) and any(
        subset.split_operation.is_key_match for subset in get_subsets(data.rows)
    )


def create_subscript_split(
    interpreter: Interpreter, key: AbstractValue, method: SplitMethod = "filter"
) -> SplitOperation:
    """Return the split operation of the subscript `key`, which every use of an equal key shares."""
    return interpreter.create_split(
        method, ("key", get_equality_key(key)), is_loop_dependent=_is_loop_dependent(key), index_taints=key.taints
    )


def _is_loop_dependent(index: AbstractValue) -> bool:
    return isinstance(index, DataValue) and (
        index.data_kind in ("counter", "item") or bool(list_taints(index.taints, LoopVariableTaint))
    )


def is_opaque_key(key: AbstractValue) -> bool:
    """Return whether `key` is so unknown that it may select either rows or columns."""
    if not isinstance(key, DataValue):
        return False
    return key.data_kind in ("unknown", "table", "column", "keys") or (
        key.data_kind == "item" and not get_subsets(key.rows)
    )


def _contains_row_indices(key: DataValue) -> bool:
    return key.data_kind == "positions" or (
        key.data_kind in ("keys", "table", "column") and bool(get_subsets(key.rows))
    )


def get_row_key_taints(interpreter: Interpreter, key: AbstractValue) -> TaintSet:
    """Return the taints that flow from `key` into the rows that it selects.

    A preprocessing statistic becomes a `filter` state, since it changes which rows are scored and not their features.
    """
    taints = collect_taints(key)
    selects_columns = bool(list_taints(taints, AxisSwapTaint))  # The rows of a transpose are columns.
    fitted_states = [
        replace(state, kind="filter", location=interpreter.get_location())
        if state.kind == "preprocessing" and not selects_columns
        else state
        for state in list_taints(taints, FittedState)
        if state.kind in ("preprocessing", "filter", "resampling", "undersampling")
        and ImputationTaint(state) not in taints
    ]
    # The index of the best score selects a row of a table of results.
    selections = list_taints(taints, ModelSelection) if has_data_kind(key, "aggregate") else []
    return filter_taints(taints, ShuffleTaint).union(fitted_states, selections)


def _index_rows(rows: RowSet, index_rows: RowSet) -> RowSet:
    if get_sources(index_rows) <= get_sources(rows):
        return intersect_row_sets(rows, index_rows) or index_rows
    return merge_row_sets(
        frozenset(RowSetTerm(term.source, term.subsets | index_term.subsets) for term in rows)
        for index_term in index_rows
    )


def _slice_rows(interpreter: Interpreter, data: DataValue, key: SliceValue) -> DataValue:
    lower = None if isinstance(key.lower, ConstantValue) and not key.lower.value else key.lower
    upper = None if isinstance(key.upper, ConstantValue) and key.upper.value is None else key.upper
    if segment := _find_stacked_segment(data.stacked_row_sets, lower, upper):
        return with_rows(data, segment)
    rows, shuffles = data.rows, filter_taints(data.taints, ShuffleTaint)
    for bound, subset in ((lower, TEST), (upper, TRAIN)):
        if bound is not None:
            table_key = (data.rows, shuffles, filter_taints(data.taints, CleaningTaint))
            row_index = get_equality_key(bound)
            slice_bound = (table_key, row_index) if isinstance(row_index, int) and row_index > 0 else None
            split_key = ("slice", data.rows, shuffles, row_index)
            split_operation = interpreter.create_split(
                get_sampling_method(data) if shuffles else "filter",
                split_key,
                is_positional=True,
                slice_bound=slice_bound,
                subset_count=0 if _is_loop_dependent(bound) else 2,
                is_loop_dependent=_is_loop_dependent(bound),
                columns=get_source_columns(data) if shuffles and data.data_kind == "keys" else frozenset(),
            )
            rows = restrict_rows(rows, split_operation, subset)
    if key.step is not None and get_equality_key(key.step) not in (None, 1, -1):
        rows = restrict_to_subsets(rows, create_opaque_filter(interpreter))
        data = remove_window_overlap(data, key.step)
    if upper is not None and not any(taint.is_attached for taint in list_taints(collect_taints(data), ReadTaint)):
        data = mark_rows_filtered(interpreter, data)  # A source may be indexed by time.
    if key.step is not None and get_equality_key(key.step) == -1:
        data = reverse_rows(data)
    is_overlapping = is_overlapping_slice(lower, upper)
    if is_overlapping or all(has_data_kind(bound, "counter") for bound in (lower, upper)):
        taints = resolve_vector_taints(widen_columns(data).taints, data.schema_id)
        # A slice of shuffled rows is a batch.
        if is_overlapping and not any(
            subset.split_operation.subset_count and subset.split_operation.method == "random"
            for subset in get_subsets(data.rows)
        ):
            group_columns = frozenset([ROW_KEY] if data.data_kind == "item" else [])
            taints |= {
                TemporalTaint("lag", "a sliding window", interpreter.get_location(), group_columns=group_columns)
            }
        return DataValue(rows, "item", taints=taints)
    return with_rows(data, rows) if rows != data.rows else data.detach_view()


def _find_stacked_segment(
    stacked_row_sets: tuple[RowSet, ...], lower: AbstractValue | None, upper: AbstractValue | None
) -> RowSet | None:
    """Return the rows of the stacked tables that a slice selects, if its bound is a boundary between them."""
    bound = lower if upper is None else upper if lower is None else None
    if len(stacked_row_sets) < 2 or bound is None:
        return None
    if has_data_kind(bound, "length") and bound.rows == stacked_row_sets[0]:
        boundary_index = 1
    elif has_data_kind(bound, "negative") and bound.rows == stacked_row_sets[-1]:
        boundary_index = len(stacked_row_sets) - 1
    elif (
        isinstance(bound, ConstantValue)
        and len(stacked_row_sets) == 2
        and get_sources(stacked_row_sets[0]) != get_sources(stacked_row_sets[1])
    ):
        boundary_index = 1  # A literal row index into two stacked files is assumed to be their boundary.
    else:
        return None
    return merge_row_sets(stacked_row_sets[:boundary_index] if lower is None else stacked_row_sets[boundary_index:])
