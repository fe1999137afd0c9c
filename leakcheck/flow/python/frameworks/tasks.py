"""Calls that an orchestrator defers, and the order in which it runs them."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError

from msgspec import field
from msgspec.structs import replace

from leakcheck.flow.ordering import sort_topologically
from leakcheck.flow.python.dispatch import call_value
from leakcheck.flow.python.file_keys import read_file, write_file
from leakcheck.flow.python.interpreter import Interpreter, StackFrame
from leakcheck.flow.python.values import AbstractValue, DataValue, DictValue, EstimatorValue, SequenceValue
from leakcheck.flow.row_sets import create_row_set

# Each task searches all others for the producers of its inputs.
_COMPARISONS_PER_STEP = 16


class Task(AbstractValue, kw_only=True):
    """A deferred call. `frame` and `node` are where it is declared."""

    frame: StackFrame
    node: ast.expr | ast.stmt
    upstream: list[Task] = field(default_factory=list)

    def list_dependencies(self, tasks: Sequence[Task]) -> list[Task]:
        """Return the tasks that must run first. `tasks` are all that are pending, in declaration order."""
        return self.upstream

    def interpret_call(self, interpreter: Interpreter) -> None:
        """Interpret the call."""


class DatasetTask(Task, kw_only=True):
    """A function in a graph of named datasets. `inputs` and `outputs` map positions or keywords to dataset names."""

    function: AbstractValue
    inputs: dict[int | str, str]
    outputs: dict[int | str, str]
    # Whether the return value is a sequence or a dict of outputs, rather than the only output.
    is_unpacked: bool = False
    # The inputs that no task produces, such as parameters.
    constants: Mapping[str, AbstractValue] = field(default_factory=dict)
    # The file key of each dataset that is stored in a file.
    file_keys: Mapping[str, str] = field(default_factory=dict)
    # The tasks whose outputs it reads, by dataset name.
    producers: dict[str, DatasetTask] = field(default_factory=dict)
    results: dict[str, AbstractValue] = field(default_factory=dict)

    def list_dependencies(self, tasks: Sequence[Task]) -> list[Task]:
        """Where alternative pipelines produce one dataset, choose the nearest earlier task, or else the next one."""
        index = tasks.index(self)
        input_names = set(self.inputs.values())
        for task in (*reversed(tasks[index + 1 :]), *tasks[:index]):
            if isinstance(task, DatasetTask):
                self.producers |= dict.fromkeys(input_names.intersection(task.outputs.values()), task)
        return list(self.producers.values())

    def interpret_call(self, interpreter: Interpreter) -> None:
        arguments = {key: copy_artifact(self._load_input(interpreter, name)) for key, name in self.inputs.items()}
        args = [value for key, value in arguments.items() if isinstance(key, int)]
        kwargs = {key: value for key, value in arguments.items() if isinstance(key, str)}
        result = call_value(interpreter, self.function, args, kwargs)
        entries: Mapping[object, AbstractValue] = {}
        if not self.is_unpacked:
            entries = {0: result}
        elif isinstance(result, SequenceValue) and result.is_exact:
            entries = dict(enumerate(result.items))
        elif isinstance(result, DictValue):
            entries = result.entries
        for key, name in self.outputs.items():
            self.results[name] = entries.get(key) or DataValue(create_row_set("parameter"))
            write_file(interpreter, self._get_file_key(name), self.results[name])

    def _get_file_key(self, name: str) -> str:
        return self.file_keys.get(name) or f"dataset:{name}"

    def _load_input(self, interpreter: Interpreter, name: str) -> AbstractValue:
        if name in self.producers and name in self.producers[name].results:
            return self.producers[name].results[name]
        if name in self.constants:
            return self.constants[name]
        key = self._get_file_key(name)
        return read_file(interpreter, key) or interpreter.file_contents.setdefault(key, DataValue(create_row_set()))


def copy_artifact(value: AbstractValue) -> AbstractValue:
    """Return `value` as another task receives it: serialized, so that in-place updates do not reach other tasks."""
    if isinstance(value, DataValue):
        return value.detach_view()
    return replace(value) if isinstance(value, EstimatorValue) else value


def sort_tasks(interpreter: Interpreter, tasks: Sequence[Task]) -> Iterable[Task]:
    """Return `tasks` in topological order, with ties in declaration order. For a cycle, record a gap."""
    interpreter.charge_steps(len(tasks) * len(tasks) // _COMPARISONS_PER_STEP)
    indices = {task: index for index, task in enumerate(tasks)}
    predecessors = [[indices[other] for other in task.list_dependencies(tasks) if other in indices] for task in tasks]
    try:
        return [tasks[index] for index in sort_topologically(predecessors)]
    except CycleError as error:
        task = tasks[error.args[1][0]]
        location = task.frame.cell.locate_span(task.node.lineno)
        interpreter.record_gap(location, "the tasks depend on each other in a cycle", "check one pipeline at a time")
        return []
