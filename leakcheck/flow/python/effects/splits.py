"""Effect handlers for explicit splits: holdout splits and cross-validation folds."""

import ast

from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.columns import get_source_columns
from leakcheck.flow.python.loops import record_varying_split
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.row_filters import with_rows
from leakcheck.flow.python.splits import remove_opaque_subsets
from leakcheck.flow.python.taints import LoopVariableTaint, ShuffleTaint, filter_taints
from leakcheck.flow.python.values import (
    AbstractValue,
    ConstantValue,
    DataValue,
    ExternalValue,
    SequenceValue,
    SplitterValue,
)
from leakcheck.flow.row_sets import TEST, TRAIN, SplitMethod, get_sources, has_source_kind, restrict_rows

# The default of `train_test_split`.
DEFAULT_TEST_SIZE = 0.25
# Rounding makes `1 - 0.7` equal to `0.3`.
FRACTION_DIGITS = 6

# Features, target, weights and groups.
MAX_STARRED_TABLES = 4
_SPLIT_METHOD_BY_EFFECT: dict[str, SplitMethod] = {
    "split": "random",
    "group-split": "group",
    "time-split": "time",
    "folds": "blocks",
    "shuffled-folds": "random",
    "group-folds": "group",
    "time-folds": "time",
}


@register_effect("split", "group-split", "time-split")
def _apply_split(call: CallContext) -> AbstractValue:
    """Return the training subset and then the test subset of each table, as `train_test_split` does."""
    arguments = (
        [call.get_argument(name) for name in call.parameter_names if name in ("X", "y")]
        or call.args
        or [call.first_argument]
    )
    tables = [as_data(value) for value in arguments if value and not isinstance(value, ConstantValue)]
    tables = _expand_starred_tables(call, tables)
    if not tables:
        return SequenceValue([], is_exact=False)
    primary, method = tables[0], _SPLIT_METHOD_BY_EFFECT[call.effect]
    if primary.data_kind == "keys":
        method = "group"
    elif call.get_constant("shuffle") not in (None, True) and not filter_taints(primary.taints, ShuffleTaint):
        method = "time"
    # The same seed partitions the same rows identically, regardless of their preprocessing.
    seed = _get_seed(call)
    split_key = (method, remove_opaque_subsets(primary.rows), seed, call.get_argument("stratify") is None)
    is_repeatable = _is_fixed_seed(seed) or method == "time"
    boundary = _find_boundary(call) if is_repeatable and call.name.endswith("train_test_split") else None
    # A size that is not a literal fraction is assumed to equal that of the first split with this seed.
    first_split = call.interpreter.find_split(split_key)
    is_resized = boundary and first_split and first_split.slice_bound and first_split.slice_bound[1] != boundary
    split_operation = call.interpreter.create_split(
        method,
        (*split_key, boundary) if is_resized else split_key if is_repeatable else None,
        columns=get_source_columns(primary) if method == "group" else frozenset(),
        slice_bound=(split_key, boundary) if boundary else None,
        subset_count=2,
    )
    record_varying_split(call.interpreter, split_operation, call.get_argument("random_state"))
    call.interpreter.graph.split_sources |= get_sources(primary.rows)
    return SequenceValue(
        [
            with_rows(data, restrict_rows(data.rows, split_operation, subset))
            for data in tables
            for subset in (TRAIN, TEST)
        ]
    )


def _get_seed(call: CallContext) -> object:
    """Return the equality key of the seed. Unknown settings are assumed equal, as nothing proves otherwise."""
    seed = call.get_constant("random_state")
    is_setting = (
        isinstance(seed, DataValue)
        and seed.data_kind != "counter"
        and not filter_taints(seed.taints, LoopVariableTaint)
        and not has_source_kind(seed.rows, "simulated")
    )
    return "unknown setting" if is_setting else seed


def _is_fixed_seed(seed: object) -> bool:
    """Return False for no seed, and for a random number generator, whose state advances with each use."""
    return seed is not None and not (isinstance(seed, ExternalValue) and seed.name == "numpy.random")


def _find_boundary(call: CallContext) -> float | None:
    """Return the fraction of the seeded ordering that precedes the test rows, or None if it is not a literal."""
    test_size, train_size = call.get_constant("test_size"), call.get_constant("train_size")
    if test_size is None and train_size is None:
        test_size = DEFAULT_TEST_SIZE
    if isinstance(test_size, float):
        return round(1 - test_size, FRACTION_DIGITS)
    return round(train_size, FRACTION_DIGITS) if test_size is None and isinstance(train_size, float) else None


def _expand_starred_tables(call: CallContext, tables: list[DataValue]) -> list[DataValue]:
    """Return `tables` with a starred argument of unknown length repeated. Unpacking ignores the surplus."""
    nodes = call.interpreter.node.args if isinstance(call.interpreter.node, ast.Call) else []
    if len(nodes) != len(tables) or not any(isinstance(node, ast.Starred) for node in nodes):
        return tables
    expanded: list[DataValue] = []
    for node, table in zip(nodes, tables, strict=True):
        if isinstance(node, ast.Starred):
            copy_count = MAX_STARRED_TABLES if node is nodes[-1] else 2  # Usually the features and the target.
            expanded += [replace(table, data_kind="unknown") if table.data_kind == "item" else table] * copy_count
        else:
            expanded.append(table)
    return expanded


@register_effect("backtests")
def _apply_backtests(call: CallContext) -> AbstractValue:
    has_holdout = "holdout" not in call.kwargs or call.get_argument("holdout") is not None
    holdout = call.interpreter.create_split("time") if has_holdout else None
    return SplitterValue("time", call.location, object(), holdout=holdout)


@register_effect("folds", "shuffled-folds", "group-folds", "time-folds")
def _apply_folds(call: CallContext) -> AbstractValue:
    seed, method = _get_seed(call), _SPLIT_METHOD_BY_EFFECT[call.effect]
    fold_count = call.get_constant("n_splits", 0)
    key = (call.label, seed, fold_count if isinstance(fold_count, int) else None)
    return SplitterValue(
        method, call.location, key if _is_fixed_seed(seed) or method != "random" else None, fold_count == 1
    )
