"""Effect handlers for training loops: datasets, data loaders, networks, losses and optimizer steps."""

from collections.abc import Sequence

from msgspec.structs import replace

from leakcheck.flow.python.attributes import call_method
from leakcheck.flow.python.call import CallContext, register_effect
from leakcheck.flow.python.code_values import InstanceValue
from leakcheck.flow.python.effects.models import apply_metric
from leakcheck.flow.python.functions import find_class_member
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.networks import apply_optimizer_step, record_gradients, record_loss_target
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.row_filters import create_opaque_filter, restrict_to_subsets, with_rows
from leakcheck.flow.python.row_selection import create_subscript_split, select_rows
from leakcheck.flow.python.traversal import collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    DataValue,
    NetworkValue,
    PartialValue,
    SequenceValue,
    create_aggregate,
    has_data_kind,
    with_taint,
)
from leakcheck.flow.row_sets import TEST, TRAIN, RowSource, get_sources, get_subsets, remove_subsets, restrict_rows
from leakcheck.flow.taints import FittedState, list_taints
lazy from leakcheck.flow.python.linear_models import fit_weights, multiply_matrices


@register_effect("dataset")
def _apply_dataset(call: CallContext) -> AbstractValue:
    """Combine features and a target in one dataset object."""
    data = _as_dataset(call.interpreter, call.first_argument)
    return replace(data, target=call.get_argument("y", 1) or data.target, view_of=None)


@register_effect("loader")
def _apply_loader(call: CallContext) -> AbstractValue:
    """Return the rows of a dataset, restricted to those that `indices` or a sampler selects."""
    data = _as_dataset(call.interpreter, call.first_argument)
    key = call.get_argument("indices") or call.get_argument("sampler") or call.get_argument("batch_sampler")
    is_ordering_only = has_data_kind(key, "aggregate")
    if key is None or is_ordering_only:
        return data.detach_view()
    if has_data_kind(key, "positions") and get_subsets(key.rows):
        return select_rows(call.interpreter, data, key)
    return with_rows(data, restrict_to_subsets(data.rows, create_opaque_filter(call.interpreter)))


@register_effect("random-pieces")
def _apply_random_split(call: CallContext) -> AbstractValue:
    data, lengths = _as_dataset(call.interpreter, call.first_argument), call.get_argument("lengths", 1)
    subset_count = len(lengths.items) if isinstance(lengths, SequenceValue) and lengths.is_exact else 2
    # A generator is passed to repeat the split.
    key = ("pieces", data.rows, subset_count) if call.get_argument("generator", 2) else None
    split_operation = call.interpreter.create_split("random", key, subset_count=subset_count)
    subset_names = [TRAIN, *map(str, range(1, subset_count - 1)), TEST]
    call.interpreter.graph.split_sources |= get_sources(data.rows)
    return SequenceValue(
        [with_rows(data, restrict_rows(data.rows, split_operation, subset_name)) for subset_name in subset_names]
    )


def _as_dataset(interpreter: Interpreter, source: AbstractValue) -> DataValue:
    if isinstance(source, InstanceValue) and find_class_member(source.class_value, "__getitem__", source):
        return _evaluate_dataset_item(interpreter, source)
    return _attach_target(source)


def _attach_target(source: AbstractValue) -> DataValue:
    if isinstance(source, SequenceValue) and source.is_tuple and len(source.items) > 1:
        return replace(as_data(source.items[0]), target=source.items[1])
    data = as_data(source)
    return replace(data, data_kind="unknown") if data.data_kind == "aggregate" else data


def _evaluate_dataset_item(interpreter: Interpreter, dataset: InstanceValue) -> DataValue:
    """Call `__getitem__` of `dataset` once, and return the result as a representative of every row."""
    index, first_source_number = create_aggregate(data_kind="counter"), RowSource().sequence_number
    row = _attach_target(call_method(interpreter, dataset, "__getitem__", [index], {}))
    split_operation = create_subscript_split(interpreter, index)
    # A file that `__getitem__` opens, such as an image, is a single row, so its statistics involve no other row.
    per_row_states = [
        fitted_state
        for fitted_state in list_taints(row.taints, FittedState)
        if all(source.sequence_number > first_source_number for source in get_sources(fitted_state.rows))
    ]
    return replace(
        row,
        rows=remove_subsets(row.rows, lambda subset: subset.split_operation is split_operation),
        taints=row.taints.difference(per_row_states),
    )


@register_effect("network")
def _apply_network(call: CallContext) -> AbstractValue:
    return NetworkValue(call.label.removesuffix("()"), len(call.interpreter.loops))


@register_effect("loss")
def _apply_loss(call: CallContext) -> AbstractValue:
    """Interpret a loss: a metric that can train a network. A capitalized name is a class that returns one."""

    def call_loss(args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]) -> AbstractValue:
        return _apply_loss(CallContext(call.interpreter, "loss", args, kwargs))

    if call.label[0].isupper():
        return PartialValue(call_loss)
    record_loss_target(call.interpreter, call.all_arguments[:2])
    return apply_metric(call)


@register_effect("product")
def _apply_matrix_product(call: CallContext) -> AbstractValue:
    return multiply_matrices(call.interpreter, call.data, next(iter(call.other_arguments), call.data))


@register_effect("least-squares")
def _apply_least_squares(call: CallContext) -> AbstractValue:
    """Return weights, which are also a fitted state of the values that they adjust, as in detrending."""
    data, target = call.data, call.get_argument("y", 1)
    if not data.can_have_rows:
        return create_aggregate(collect_taints(*call.all_arguments))
    state = FittedState("preprocessing", call.label, call.location, data.rows)
    return with_taint(fit_weights(call.interpreter, data, target), state)


@register_effect("gradients")
def _apply_gradients(call: CallContext) -> AbstractValue:
    record_gradients(call.interpreter, collect_taints(*call.args))
    return NONE_VALUE


@register_effect("descent")
def _apply_optimizer_step(call: CallContext) -> AbstractValue:
    apply_optimizer_step(call.interpreter)
    return create_aggregate()
