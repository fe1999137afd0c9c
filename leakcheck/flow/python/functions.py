"""Functions and classes that the project defines. Calls are context-sensitive: each interprets the body again."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce

from msgspec.structs import replace

from leakcheck.flow.name_heuristics import has_training_keyword
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import ClassValue, FunctionValue, InstanceValue
from leakcheck.flow.python.containers import MAX_ITEMS
from leakcheck.flow.python.control_flow import join_values
from leakcheck.flow.python.frameworks import call_framework
from leakcheck.flow.python.generators import GeneratorValue
from leakcheck.flow.python.interpreter import Interpreter, StackFrame, register_visitor
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.row_set_names import record_row_set_name
from leakcheck.flow.python.taints import filter_taints
from leakcheck.flow.python.traversal import collect_data, collect_taints
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ConstantValue,
    DataValue,
    DictValue,
    EstimatorValue,
    ExternalValue,
    NetworkValue,
    SequenceValue,
    VariableScope,
    create_unknown,
)
from leakcheck.flow.row_sets import create_row_set, get_subsets, has_source_kind
from leakcheck.flow.taints import ModelSelection

# The limit on nested calls. Each level uses about twenty frames of the host Python stack.
MAX_CALL_DEPTH = 20
# Each method call searches the base classes. Real hierarchies have fewer than a dozen.
MAX_BASE_CLASSES = 32
RECURSION_CAUSE = "a recursive call was not analyzed"


def define_function(
    interpreter: Interpreter, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
) -> FunctionValue:
    """Return the closure for `node`, with its default arguments evaluated."""
    signature = node.args
    if not (signature.defaults or signature.kwonlyargs):
        return FunctionValue(node, interpreter.scope, interpreter.frames[-1].cell, {})
    positional = [*signature.posonlyargs, *signature.args]
    pairs = [
        *zip(reversed(positional), reversed(signature.defaults), strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    defaults = {parameter.arg: interpreter.evaluate_expression(default) for parameter, default in pairs if default}
    return FunctionValue(node, interpreter.scope, interpreter.frames[-1].cell, defaults)


@register_visitor(ast.ClassDef)
def _visit_class_definition(interpreter: Interpreter, node: ast.ClassDef) -> None:
    frame, outer_scope = interpreter.frames[-1], interpreter.scope
    annotated_targets = [statement.target for statement in node.body if isinstance(statement, ast.AnnAssign)]
    fields = tuple(target.id for target in annotated_targets if isinstance(target, ast.Name))
    class_value = ClassValue(node.name, [interpreter.evaluate_expression(base) for base in node.bases], fields=fields)
    frame.scope = VariableScope(outer_scope)
    interpreter.execute_block(node.body)
    class_value.members, frame.scope = frame.scope.variables, outer_scope
    for member in class_value.members.values():
        if isinstance(member, FunctionValue) and member.scope.variables is class_value.members:
            member.owner, member.scope = class_value, outer_scope
    outer_scope.bind_name(node.name, class_value)


def _iter_class_hierarchy(class_value: ClassValue) -> Iterator[ClassValue]:
    """Yield `class_value` and its project-defined base classes, breadth first."""
    queue = [class_value]
    for ancestor in queue:
        queue += [base for base in ancestor.bases if isinstance(base, ClassValue) and base not in queue]
        del queue[MAX_BASE_CLASSES:]
        yield ancestor


def _iter_external_bases(class_value: ClassValue) -> Iterator[str]:
    for ancestor in _iter_class_hierarchy(class_value):
        yield from (base.name for base in ancestor.bases if isinstance(base, ExternalValue))


def call_inherited_method(call: CallContext, receiver: InstanceValue | ClassValue) -> AbstractValue | None:
    """Interpret a method that `receiver` inherits from a modeled framework's class, or return None."""
    if isinstance(receiver, InstanceValue) and isinstance(receiver.base_object, LibraryObject):
        return receiver.base_object.call_method(call)
    for base_name in _iter_external_bases(receiver.class_value if isinstance(receiver, InstanceValue) else receiver):
        if result := call_framework(replace(call, name=f"{base_name}.{call.name}", args=[receiver, *call.args])):
            return result
        if isinstance(receiver, InstanceValue) and call.name == "__init__":
            receiver.base_object = receiver.base_object or call_framework(replace(call, name=base_name))
    return None


def find_class_member(
    class_value: ClassValue, name: str, instance: InstanceValue | None, skip_count: int = 0
) -> AbstractValue | None:
    """Return the member `name`, bound to `instance` if it is a method, or None if there is none.

    The search omits the first `skip_count` classes of the hierarchy, as `super()` does.
    """
    member = next(
        (
            ancestor.members[name]
            for ancestor in list(_iter_class_hierarchy(class_value))[skip_count:]
            if name in ancestor.members
        ),
        None,
    )
    if not isinstance(member, FunctionValue) or "staticmethod" in member.decorators:
        return member
    if "classmethod" in member.decorators:
        return replace(member, bound_arguments=(class_value,))
    return replace(member, bound_arguments=(instance,)) if instance else member


def create_instance(
    interpreter: Interpreter,
    class_value: ClassValue,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> InstanceValue:
    """Instantiate `class_value`. Without an `__init__`, the arguments fill its fields as in a dataclass."""
    instance = InstanceValue(class_value)
    if any(
        description.does == "network"
        for name in _iter_external_bases(class_value)
        for description in interpreter.find_descriptions(name)
    ):
        instance.network = NetworkValue(
            class_value.name,
            len(interpreter.loops),
            taints=filter_taints(collect_taints(*args, *kwargs.values()), ModelSelection),
        )
    if any(
        "warm_start" in description.assume
        for name in _iter_external_bases(class_value)
        for description in interpreter.find_descriptions(name)
    ):  # A subclass of a Keras model.
        instance.estimator = EstimatorValue("model", class_value.name, {"warm_start": ConstantValue(1)})
    if isinstance(initializer := find_class_member(class_value, "__init__", instance), FunctionValue):
        call_function(interpreter, initializer, args, kwargs)
        return instance
    fields = [name for ancestor in reversed(list(_iter_class_hierarchy(class_value))) for name in ancestor.fields]
    instance.attributes = {**dict(zip(dict.fromkeys(fields), args, strict=False)), **kwargs}
    call_inherited_method(CallContext(interpreter, "__init__", args, dict(kwargs)), instance)
    if isinstance(post_init := find_class_member(class_value, "__post_init__", instance), FunctionValue):
        call_function(interpreter, post_init, [], {})
    return instance


def call_function(
    interpreter: Interpreter,
    function: FunctionValue,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    """Interpret the body of `function`, and return the join of its return values.

    A recursive call, or one deeper than MAX_CALL_DEPTH, returns an unknown value, and records a gap if it receives
    data.
    """
    node = function.node
    interpreter.called_functions.add(node)
    interpreter.charge_steps()
    is_recursive = node in [frame.function.node for frame in interpreter.frames if frame.function]
    # The screen must reach every callee. If Python's stack overflows, it leaves the module to exact interpretation.
    if is_recursive or (len(interpreter.frames) > MAX_CALL_DEPTH and not interpreter.call_cache):
        arguments, fix = collect_data(*args, *kwargs.values()), "describe the function under `calls`"
        has_dataset = any(map(_is_dataset, arguments))
        # A recursive function's body has been analyzed once, so only arguments that contain rows matter.
        if is_recursive and has_dataset:
            interpreter.record_gap(interpreter.get_location(), RECURSION_CAUSE, fix)
        elif not is_recursive and any(data.data_kind in ("table", "column", "unknown") for data in arguments):
            cause = f"a call more than {MAX_CALL_DEPTH} levels deep was not analyzed"
            interpreter.record_gap(interpreter.get_location(), cause, fix, "warning" if has_dataset else None)
        return create_unknown()
    if cache := interpreter.call_cache:
        return cache.get_result(function, args, kwargs, partial(_interpret_body, interpreter, function, args, kwargs))
    return _interpret_body(interpreter, function, args, kwargs)


def _interpret_body(
    interpreter: Interpreter,
    function: FunctionValue,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    passed_values = (*function.bound_arguments, *args, *kwargs.values())
    scope = VariableScope(function.scope, _bind_parameters(function, [*function.bound_arguments, *args], kwargs))
    for name, value in scope.variables.items():
        # With no argument from a caller, the name of a parameter is the only description of its rows.
        if value not in passed_values and isinstance(value, DataValue):
            record_row_set_name(interpreter, name, value)
    frame = StackFrame(scope, function.cell, function)
    with interpreter.restore_state_on_exit():
        interpreter.frames.append(frame)
        if isinstance(node := function.node, ast.Lambda):
            frame.return_values.append(interpreter.evaluate_expression(node.body))
        else:
            interpreter.execute_block(node.body)
    if frame.yielded_values:
        return GeneratorValue(frame.yielded_values[:MAX_ITEMS], is_exact=False)
    return reduce(join_values, reversed(frame.return_values)) if frame.return_values else NONE_VALUE


def _is_dataset(data: DataValue) -> bool:
    if data.data_kind == "unknown":
        return any(subset.split_operation.is_explicit_split for subset in get_subsets(data.rows))
    return data.data_kind in ("table", "column") and not has_source_kind(data.rows, "parameter")


def _bind_parameters(
    function: FunctionValue, args: Sequence[AbstractValue], kwargs: Mapping[str, AbstractValue]
) -> dict[str, AbstractValue]:
    signature = function.node.args
    positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    names = [*positional, *(parameter.arg for parameter in signature.kwonlyargs)]
    arguments = {**function.defaults, **kwargs, **dict(zip(positional, args, strict=False))}
    variables = {
        name: arguments.get(name) or DataValue(create_row_set("parameter", has_training_keyword(name)))
        for name in names
    }
    if signature.vararg:
        variables[signature.vararg.arg] = SequenceValue(list(args[len(positional) :]), is_tuple=True)
    if signature.kwarg:
        variables[signature.kwarg.arg] = DictValue({key: kwargs[key] for key in kwargs if key not in names})
    return variables
