"""Attribute access and method calls, dispatched on the receiver's abstract type."""

from collections.abc import Sequence
from functools import partial

from leakcheck.flow.calls import find_library_descriptions
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import ClassValue, FunctionValue, InstanceValue, ModuleValue
from leakcheck.flow.python.constants import get_string, list_symbols
from leakcheck.flow.python.containers import (
    call_dict_method,
    call_list_method,
    exclude_names,
    get_condition_fitted_states,
)
from leakcheck.flow.python.dispatch import call_table_method, call_unknown, call_value
from leakcheck.flow.python.frameworks import STORE_METHODS
from leakcheck.flow.python.functions import call_function, call_inherited_method, find_class_member
from leakcheck.flow.python.imports import get_module_member
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.keras_models import KERAS_MODEL_METHODS, call_keras_method, is_keras_model
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.strings import call_string_method, join_strings
from leakcheck.flow.python.subscripts import get_field, read_subscript
from leakcheck.flow.python.traversal import collect_data, collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ColumnNamesValue,
    ConstantValue,
    DataValue,
    DictValue,
    EstimatorValue,
    ExternalValue,
    NetworkValue,
    PartialValue,
    SequenceValue,
    SplitterValue,
    create_unknown,
    with_taints,
)
from leakcheck.flow.row_sets import get_subsets
lazy from leakcheck.flow.python.estimators import ESTIMATOR_METHODS, call_estimator_method, get_fitted_attribute
lazy from leakcheck.flow.python.frameworks.stores import call_store_method, create_spark_writer
lazy from leakcheck.flow.python.networks import call_network_method, should_skip_forward
lazy from leakcheck.flow.python.splits import call_splitter_method, generate_folds

# The effects that a table's attribute can have. Any other attribute is a column.
_PROPERTY_EFFECTS = ("array", "cells", "locate", "names", "positions", "shape", "nothing", "parent", "transpose")
# The members that decorators such as Prefect's and ZenML's add to a function: to call it, and to configure a copy.
_TASK_CALL_METHODS = ("submit", "remote", "delay", "fn", "entrypoint", "__wrapped__")
_TASK_OPTION_METHODS = ("with_options", "configure", "options", "override", "alias")
# More levels than a script is below its project's root.
_MAX_PATH_PARENTS = 8


def get_attribute(interpreter: Interpreter, receiver: AbstractValue, name: str) -> AbstractValue:
    """Return the value of `receiver.name`."""
    if type(receiver) is ExternalValue:
        return _get_external_attribute(interpreter, receiver, name)
    if attribute := _get_library_attribute(interpreter, receiver, name):
        return attribute
    match receiver:
        case ModuleValue():
            return get_module_member(interpreter, receiver, name)
        case InstanceValue():
            return _get_instance_attribute(interpreter, receiver, name)
        case ClassValue():
            return find_class_member(receiver, name, None) or create_unknown()
        case EstimatorValue() if name in ESTIMATOR_METHODS:
            return PartialValue(partial(call_method, interpreter, receiver, name))
        case EstimatorValue() | DataValue(estimator=EstimatorValue()):
            return get_fitted_attribute(interpreter, _ensure_estimator(receiver), name)
        case ColumnNamesValue():
            return receiver
        case DataValue() | ConstantValue():
            is_column = isinstance(receiver, DataValue) and name in receiver.column_taints
            if not is_column and any(
                description.does in _PROPERTY_EFFECTS for description in find_library_descriptions(f".{name}")
            ):
                return call_table_method(interpreter, receiver, name, [], {})
            return get_field(receiver, name) if isinstance(receiver, DataValue) else create_unknown()
    return create_unknown(receiver.taints)


def _get_external_attribute(interpreter: Interpreter, receiver: ExternalValue, name: str) -> AbstractValue:
    if receiver.name == "sys" and name == "argv" and interpreter.argv:
        return SequenceValue([ConstantValue(argument) for argument in interpreter.argv])
    if receiver.name == "polars.col":
        return call_value(interpreter, receiver, [ConstantValue(name)], {})
    return get_module_member(interpreter, receiver, name)


def _get_library_attribute(interpreter: Interpreter, receiver: AbstractValue, name: str) -> AbstractValue | None:
    """Return an attribute of a modeled object, or one that a library adds to a dict, a function or a path."""
    match receiver:
        case LibraryObject():
            return receiver.get_attribute(interpreter, name)
        case DictValue() if name in receiver.entries:  # An attribute dict, such as a configuration.
            return with_taints(receiver.entries[name], receiver.taints)
        case DataValue(data_kind="table" | "unknown") if name == "write":
            return create_spark_writer(receiver)
        case FunctionValue() if name in _TASK_CALL_METHODS:
            return receiver
        case ConstantValue() if name == "value":  # A member of an enumeration.
            return receiver
        case ConstantValue() if name == "parents" and get_string(receiver):
            suffixes = [ConstantValue("/.." * (index + 1)) for index in range(_MAX_PATH_PARENTS)]
            return SequenceValue([join_strings([receiver, suffix]) for suffix in suffixes])
    return None


def call_method(
    interpreter: Interpreter,
    receiver: AbstractValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: dict[str, AbstractValue],
) -> AbstractValue:
    """Interpret `receiver.name(*args, **kwargs)`, and return its result."""
    call = CallContext(interpreter, name, args, kwargs)
    if result := None if type(receiver) is ExternalValue else _call_library_method(call, receiver):
        return result
    match receiver:
        case InstanceValue():
            return _call_instance_method(call, receiver)
        case ExternalValue() | ModuleValue() | ClassValue():
            return call_value(interpreter, get_attribute(interpreter, receiver, name), args, kwargs)
        case EstimatorValue():
            return call_estimator_method(call, receiver, call_method)
        case NetworkValue():
            return call_network_method(call, receiver, receiver)
        case SplitterValue():
            return call_splitter_method(call, receiver)
        case DataValue(data_kind="unknown" | "item" | "aggregate"):
            result = _call_duck_typed_method(call, receiver)
        case SequenceValue():
            result = call_list_method(interpreter, receiver, name, args)
        case ColumnNamesValue() if name in ("remove", "append", "extend", "pop"):
            receiver.copy_from(
                exclude_names(receiver, args[0] if name == "remove" and args else create_unknown(collect_taints(*args)))
            )
            receiver.taints |= get_condition_fitted_states(interpreter)
            return ColumnNamesValue()
        case DictValue():
            result = call_dict_method(receiver, name, args, kwargs)
        case ConstantValue() if get_string(receiver) is not None:
            result = call_string_method(receiver, name, args, kwargs)
    return result or call_table_method(interpreter, receiver, name, args, kwargs)


def _call_library_method(call: CallContext, receiver: AbstractValue) -> AbstractValue | None:
    """Interpret a method of a modeled object, or one that a library adds to a class, a function or a result."""
    match receiver:
        case LibraryObject():
            return receiver.call_method(call)
        case ClassValue() if not find_class_member(receiver, call.name, None):
            return _call_inherited_class_method(call, receiver)
        case DataValue() if call.name in STORE_METHODS and call.all_arguments:
            return call_store_method(call, receiver)
        case FunctionValue() if call.name in _TASK_CALL_METHODS:
            return call_value(call.interpreter, receiver, call.args, call.kwargs)
        case FunctionValue() if call.name in _TASK_OPTION_METHODS:
            return receiver
        case SequenceValue() | DictValue() | EstimatorValue() | ConstantValue() if call.name == "result":
            return receiver  # A future is represented by its value.
        case DataValue(data_kind="table" | "unknown") if call.name == "union" and (
            get_subsets(receiver.rows) or receiver.data_kind == "table" == getattr(call.first_argument, "data_kind", "")
        ):
            return call_table_method(call.interpreter, receiver, "unionAll", call.args, {})  # Not `Index.union`.
        case DataValue() if call.name == "withColumn" and len(call.args) == 2 and (name := get_string(call.args[0])):
            return call_table_method(call.interpreter, receiver, "assign", [], {name: call.args[1]})
        case DataValue() if call.name == "get" and get_string(call.first_argument) and list_symbols(receiver):
            return read_subscript(call.interpreter, receiver, call.first_argument)  # An unknown mapping.
    return None


def _call_inherited_class_method(call: CallContext, class_value: ClassValue) -> AbstractValue:
    if call.name in ("model_validate", "parse_obj") and isinstance(mapping := call.first_argument, DictValue):
        fields = {str(name): value for name, value in mapping.entries.items()}
        return call_value(call.interpreter, class_value, [], fields)
    return call_inherited_method(call, class_value) or call_unknown(call.interpreter, call.args, call.kwargs)


def _call_duck_typed_method(call: CallContext, receiver: DataValue) -> AbstractValue | None:
    """Treat an unknown `receiver` as an estimator or a splitter if the method name implies it. Otherwise None."""
    if not collect_data(*call.all_arguments):
        return None
    if call.name == "split":
        return generate_folds(call, SplitterValue("declared", call.location, receiver))
    is_table_method = call.name == "transform" and receiver.estimator is None and not collect_data(*call.args)
    if call.name in ESTIMATOR_METHODS and not is_table_method:
        result = call_estimator_method(call, _ensure_estimator(receiver), call_method)
        return receiver if result is receiver.estimator else result
    return None


def _ensure_estimator(receiver: AbstractValue) -> EstimatorValue:
    """Return the estimator state of `receiver`, creating it on first use."""
    if isinstance(receiver, EstimatorValue):
        return receiver
    assert isinstance(receiver, (DataValue, InstanceValue))
    if receiver.estimator is None:
        name = receiver.class_value.name if isinstance(receiver, InstanceValue) else "the model"
        receiver.estimator = EstimatorValue(
            "unknown", name, is_known_model=isinstance(receiver, InstanceValue), taints=receiver.taints
        )
    return receiver.estimator


def _get_instance_attribute(interpreter: Interpreter, instance: InstanceValue, name: str) -> AbstractValue:
    attribute = instance.attributes.get(name) or find_class_member(instance.class_value, name, instance)
    if isinstance(attribute, FunctionValue) and {"property", "cached_property"} & set(attribute.decorators):
        return call_function(interpreter, attribute, [], {})
    if attribute:
        return with_taints(attribute, instance.taints)
    return instance.attributes.setdefault(name, create_unknown())


def _call_instance_method(call: CallContext, instance: InstanceValue) -> AbstractValue:
    interpreter, name = call.interpreter, call.name
    method = instance.attributes.get(name) or find_class_member(instance.class_value, name, instance)
    if method is None and (result := call_inherited_method(call, instance)):
        return result
    if (network := instance.network) and not isinstance(method, (InstanceValue, NetworkValue)):
        if should_skip_forward(call) or (method is None and name != "__call__"):
            return call_network_method(call, network, instance)
        method = method or find_class_member(instance.class_value, "forward", instance)
    if method is None and name in KERAS_MODEL_METHODS and find_class_member(instance.class_value, "call", instance):
        return call_keras_method(call, _ensure_estimator(instance))
    if isinstance(method, (InstanceValue, NetworkValue)) or (method and is_keras_model(method)):
        return call_method(interpreter, method, "__call__", call.args, call.kwargs)
    if method is None and name == "fit_transform" and find_class_member(instance.class_value, "transform", instance):
        call_method(interpreter, instance, "fit", call.args, call.kwargs)  # As TransformerMixin does.
        return call_method(interpreter, instance, "transform", call.args[:1], {})
    if name in ESTIMATOR_METHODS and (method is None or (instance.estimator and name != "fit")):
        return call_estimator_method(call, _ensure_estimator(instance), call_method)
    fit_count = len(interpreter.script.fits)
    result = (
        call_value(interpreter, method, call.args, call.kwargs)
        if method
        else call_unknown(interpreter, call.args, call.kwargs)
    )
    if (
        name == "fit"
        and len(interpreter.script.fits) == fit_count
        and find_class_member(instance.class_value, "predict", instance)
    ):
        # A custom model whose `fit` calls no library model. Only its training rows matter, not its arithmetic.
        call_estimator_method(call, _ensure_estimator(instance), call_method)
    return result


def call_super_method(
    interpreter: Interpreter, name: str, args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]
) -> AbstractValue:
    """Interpret `super().name(*args, **kwargs)` in the current method."""
    function = interpreter.frames[-1].function
    match function:
        case FunctionValue(owner=ClassValue() as owner, bound_arguments=(InstanceValue() as instance,)):
            if method := find_class_member(owner, name, instance, skip_count=1):
                return call_value(interpreter, method, args, kwargs)
            if result := call_inherited_method(CallContext(interpreter, name, args, kwargs), instance):
                return result
    return NONE_VALUE if name == "__init__" else call_unknown(interpreter, args, kwargs)
