"""Airflow: operators and TaskFlow functions run in dependency order, and exchange values through XCom."""

import ast
from collections.abc import Sequence
from itertools import pairwise

from msgspec import field
from msgspec.structs import replace

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import FunctionValue
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.containers import get_known_elements, get_loop_element
from leakcheck.flow.python.dispatch import call_value
from leakcheck.flow.python.frameworks.tasks import Task, copy_artifact
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.subscripts import read_subscript
from leakcheck.flow.python.traversal import walk_values
from leakcheck.flow.python.values import (
    NONE_VALUE,
    UNKNOWN_SUBSTRING,
    AbstractValue,
    ConstantValue,
    DataValue,
    DictValue,
    ExternalValue,
    PartialValue,
    SequenceValue,
    create_unknown,
)
from leakcheck.flow.row_sets import create_row_set

_RETURN_KEY = "return_value"
# The context entries that are equal for all tasks of one run, and often part of a path.
_RUN_VARIABLES = ("ds", "ds_nodash", "ts", "ts_nodash", "run_id")


class _Dependent(LibraryObject):
    """An operand of `>>` and `<<`."""

    __slots__ = ()

    def apply_operator(self, op: ast.operator, left: AbstractValue, right: AbstractValue) -> AbstractValue | None:
        if not isinstance(op, ast.RShift | ast.LShift):
            return None
        _add_dependency(*((left, right) if isinstance(op, ast.RShift) else (right, left)))
        return right


class _Operator(Task, _Dependent, kw_only=True):
    """An operator, or one call of a TaskFlow function. As a value, it stands for its XCom."""

    task_id: str | None
    function: AbstractValue | None
    args: Sequence[AbstractValue] = ()
    kwargs: dict[str, AbstractValue] = field(default_factory=dict)
    # The keywords of `expand`, whose values are iterated.
    mapped_names: tuple[str, ...] = ()
    result: AbstractValue | None = None

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        return {"output": self, "task_id": ConstantValue(self.task_id)}.get(name)

    def get_item(self, interpreter: Interpreter, key: AbstractValue) -> AbstractValue | None:
        getter = PartialValue(lambda args, _: read_subscript(interpreter, args[0], key))
        return _declare_operator(interpreter, None, getter, [self], {})

    def call_method(self, call: CallContext) -> AbstractValue | None:
        if call.name == "set_downstream":
            _add_dependency(self, call.first_argument)
        elif call.name == "set_upstream":
            _add_dependency(call.first_argument, self)
        return self

    def interpret_call(self, interpreter: Interpreter) -> None:
        if self.function is None:
            return
        args = list(map(_resolve_xcoms, self.args))
        kwargs = {name: _resolve_xcoms(value) for name, value in self.kwargs.items()}
        kwargs |= {name: get_loop_element(kwargs[name]) for name in self.mapped_names}
        interpreter.task_context = context = DictValue(dict.fromkeys(["ti", "task_instance"], _TaskInstance(self)))
        context.entries |= {name: ConstantValue(UNKNOWN_SUBSTRING, (name,)) for name in _RUN_VARIABLES}
        if isinstance(self.function, FunctionValue):
            kwargs = {str(name): value for name, value in context.entries.items()} | kwargs
        result = call_value(interpreter, self.function, args, kwargs)
        self.result = SequenceValue([result], is_exact=False) if self.mapped_names else result
        for key, value in ({_RETURN_KEY: result} | (result.entries if isinstance(result, DictValue) else {})).items():
            interpreter.file_contents.setdefault(("xcom", self.task_id, key), value)


class _TaskGroup(AbstractValue, _Dependent):
    """The operators that are declared in the body of the `with` statement `node`."""

    node: ast.stmt
    tasks: list[Task]

    def list_members(self) -> list[Task]:
        nodes = set(ast.walk(self.node))
        return [task for task in self.tasks if task.node in nodes]


class _TaskInstance(AbstractValue, LibraryObject):
    """The `ti` of a running operator."""

    operator: _Operator

    def call_method(self, call: CallContext) -> AbstractValue | None:
        store = call.interpreter.file_contents
        if call.name == "xcom_push":
            key, value = call.get_constant("key", 0), call.get_argument("value", 1) or NONE_VALUE
            store["xcom", self.operator.task_id, key] = store["xcom", None, key] = copy_artifact(value)
            return NONE_VALUE
        if call.name != "xcom_pull":
            return create_unknown()
        key, task_ids = call.get_constant("key", 2) or _RETURN_KEY, call.get_argument("task_ids", 0) or NONE_VALUE

        def get_xcom_value(task_id: AbstractValue) -> AbstractValue:
            name = get_string(task_id)
            # A task group prefixes the IDs of its members.
            value = store.get(("xcom", name, key)) or store.get(("xcom", name and name.rpartition(".")[2], key))
            return copy_artifact(value) if value else DataValue(create_row_set("parameter"))

        elements = get_known_elements(task_ids)
        return get_xcom_value(task_ids) if elements is None else SequenceValue(list(map(get_xcom_value, elements)))


class _TaskFunction(AbstractValue, LibraryObject):
    """A function under `@task`. Calling it declares an operator."""

    function: FunctionValue
    task_id: str | None
    bound_kwargs: dict[str, AbstractValue] = field(default_factory=dict)

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        return self.function if name == "function" else None

    def call_method(self, call: CallContext) -> AbstractValue | None:
        match call.name:
            case "function":
                return call_value(call.interpreter, self.function, call.args, call.kwargs)
            case "override":
                return replace(self, task_id=get_string(call.kwargs.get("task_id")) or self.task_id)
            case "partial":
                return replace(self, bound_kwargs=call.kwargs)
        kwargs = self.bound_kwargs | call.kwargs
        operator = _declare_operator(call.interpreter, self.task_id, self.function, call.args, kwargs)
        operator.mapped_names = tuple(call.kwargs) if call.name == "expand" else ()
        return operator


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret an operator's constructor, the `task` decorator, or a function that declares dependencies."""
    interpreter, name = call.interpreter, call.name.rpartition(".")[2]
    if "task" in call.name.split(".")[-2:]:
        return (
            _decorate_task(call, call.args) if call.args else PartialValue(lambda args, _: _decorate_task(call, args))
        )
    if name.endswith(("Operator", "Sensor")):
        args = get_known_elements(call.kwargs.get("op_args", NONE_VALUE)) or []
        mapping = call.kwargs.get("op_kwargs")
        kwargs = {str(key): value for key, value in mapping.entries.items()} if isinstance(mapping, DictValue) else {}
        task_id = get_string(call.get_argument("task_id", 0))
        return _declare_operator(interpreter, task_id, call.kwargs.get("python_callable"), args, kwargs)
    if name in ("chain", "chain_linear", "cross_downstream"):
        for upstream, downstream in pairwise(call.all_arguments):
            _add_dependency(upstream, downstream)
        return NONE_VALUE
    if call.name.endswith("Variable.get"):
        return call_value(interpreter, ExternalValue("os.getenv"), call.args[:1], {})
    if name == "TaskGroup":
        return _TaskGroup(interpreter.statement, interpreter.pending_tasks)
    return interpreter.task_context if name == "get_current_context" else None


def _decorate_task(call: CallContext, args: Sequence[AbstractValue]) -> AbstractValue:
    if not args or not isinstance(function := args[0], FunctionValue):
        return create_unknown()
    return _TaskFunction(function, get_string(call.kwargs.get("task_id")) or getattr(function.node, "name", None))


def _declare_operator(
    interpreter: Interpreter,
    task_id: str | None,
    function: AbstractValue | None,
    args: Sequence[AbstractValue],
    kwargs: dict[str, AbstractValue],
) -> _Operator:
    operator = _Operator(
        frame=interpreter.frames[-1],
        node=interpreter.node,
        upstream=_list_tasks(*args, *kwargs.values()),
        task_id=task_id,
        function=function,
        args=args,
        kwargs=kwargs,
    )
    interpreter.pending_tasks.append(operator)
    return operator


def _list_tasks(*values: AbstractValue) -> list[Task]:
    tasks: list[Task] = []
    for value in walk_values(*values):
        tasks += value.list_members() if isinstance(value, _TaskGroup) else [value] if isinstance(value, Task) else []
    return tasks


def _add_dependency(upstream: AbstractValue, downstream: AbstractValue) -> None:
    for task in _list_tasks(downstream):
        task.upstream += _list_tasks(upstream)


def _resolve_xcoms(value: AbstractValue) -> AbstractValue:
    """Return `value` with each operator in it replaced by that operator's result."""
    if isinstance(value, _Operator):
        return copy_artifact(value.result) if value.result else create_unknown()
    if isinstance(value, SequenceValue) and _list_tasks(value):
        return replace(value, items=list(map(_resolve_xcoms, value.items)))
    if isinstance(value, DictValue) and _list_tasks(value):
        return replace(value, entries={key: _resolve_xcoms(entry) for key, entry in value.entries.items()})
    return value
