"""The folds that a splitter or a `cv` argument generates."""

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.columns import get_source_columns
from leakcheck.flow.python.constants import get_equality_key
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.row_filters import with_rows
from leakcheck.flow.python.taints import ShuffleTaint, filter_taints
from leakcheck.flow.python.traversal import collect_data
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ConstantValue,
    DataValue,
    SequenceValue,
    SplitterValue,
    create_unknown,
)
from leakcheck.flow.row_sets import (
    TEST,
    TRAIN,
    RowSet,
    SplitMethod,
    SplitOperation,
    create_row_set,
    get_sources,
    get_subsets,
    merge_row_sets,
    remove_subsets_by_method,
    restrict_rows,
)


def call_splitter_method(call: CallContext, splitter: SplitterValue) -> AbstractValue:
    """Interpret the method `call.name` of `splitter`."""
    if call.name == "split":
        return generate_folds(call, splitter)
    if call.name == "holdout_split" and splitter.holdout:
        call.interpreter.graph.split_sources |= get_sources(call.data.rows)
        return _create_index_pair(create_row_set(), splitter.holdout)
    return create_unknown()


def generate_folds(call: CallContext, splitter: SplitterValue) -> AbstractValue:
    """Interpret `splitter.split(X)`. One pair of training and test indices represents every fold."""
    split_operation = create_fold_split(call.interpreter, splitter, call.data, call.get_argument("groups", 2))
    positions = exclude_holdout(splitter, create_unknown()).rows
    return SequenceValue([_create_index_pair(positions, split_operation)], is_exact=False)


def exclude_holdout(cv: AbstractValue | None, data: DataValue) -> DataValue:
    """Return the rows of `data` that the folds of `cv` cover."""
    if isinstance(cv, SplitterValue):
        splits = {cv.holdout} if cv.holdout else set()
    else:  # A list of folds, whose indices are all in the training subset of the holdout split.
        subsets = get_subsets(merge_row_sets(positions.rows for positions in collect_data(cv or NONE_VALUE)))
        time_splits = {subset.split_operation for subset in subsets if subset.split_operation.method == "time"}
        has_folds = any(split.is_cross_validation for split in time_splits)
        splits = {split for split in time_splits if has_folds and not split.is_cross_validation}
    for split in splits:
        data = with_rows(data, restrict_rows(data.rows, split, TRAIN))
    return data


def _create_index_pair(positions: RowSet, split_operation: SplitOperation) -> SequenceValue:
    pair: list[AbstractValue] = [
        DataValue(restrict_rows(positions, split_operation, subset), "positions") for subset in (TRAIN, TEST)
    ]
    return SequenceValue(pair, is_tuple=True)


def create_fold_split(
    interpreter: Interpreter, cv: AbstractValue | None, data: DataValue, groups: AbstractValue | None
) -> SplitOperation:
    """Return the split operation for `cv`, which is a fold count, a splitter, an iterable of folds or None."""
    existing_splits = [
        subset.split_operation
        for positions in collect_data(cv or ConstantValue(None))
        for subset in get_subsets(positions.rows)
    ]
    if fold_split := next(
        (split_operation for split_operation in existing_splits if split_operation.is_cross_validation), None
    ):
        return fold_split
    if not isinstance(cv, SplitterValue):
        is_number = cv is None or isinstance(get_equality_key(cv), int)
        cv = SplitterValue("blocks" if is_number else "declared", interpreter.get_location(), object())
    method: SplitMethod = "random" if cv.method == "blocks" and filter_taints(data.taints, ShuffleTaint) else cv.method
    ignores_groups = groups is not None and method in ("random", "blocks")
    group_columns = get_source_columns(as_data(groups)) if groups and method == "group" else frozenset()
    interpreter.graph.split_sources |= get_sources(data.rows)
    split_operation = SplitOperation(
        method,
        interpreter.get_location() if ignores_groups else cv.location,
        is_cross_validation=True,
        columns=group_columns,
        ignores_groups=ignores_groups,
        subset_count=2 if cv.has_single_fold else 0,
    )
    if cv.key is None:
        return split_operation
    return interpreter.deduplicate_split((cv.key, remove_opaque_subsets(data.rows), ignores_groups), split_operation)


def remove_opaque_subsets(rows: RowSet) -> RowSet:
    """Return `rows` without the subsets that a key or unknown code selects."""
    return remove_subsets_by_method(rows, "key", "unknown")
