"""Metaflow: the steps of a `FlowSpec` run along `self.next`, and each branch has its own copy of the artifacts."""

from collections.abc import Sequence

from msgspec import Struct

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import FunctionValue, InstanceValue
from leakcheck.flow.python.constants import get_string, mark_as_default
from leakcheck.flow.python.containers import get_known_elements
from leakcheck.flow.python.control_flow import interpret_loop
from leakcheck.flow.python.file_keys import read_file, write_file
from leakcheck.flow.python.frameworks.tasks import copy_artifact
from leakcheck.flow.python.functions import call_function, find_class_member
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.traversal import collect_strings, walk_values
from leakcheck.flow.python.values import (
    NONE_VALUE,
    AbstractValue,
    ConstantValue,
    PartialValue,
    SequenceValue,
    create_unknown,
)


class _Branch(Struct):
    """The artifacts that the step `source` passes to the step `target`."""

    source: str
    target: str
    flow: InstanceValue


class _JoinInputs(SequenceValue, LibraryObject, kw_only=True):
    """The `inputs` of a join, which also has an attribute for each branch's last step."""

    step_names: list[str]

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        return dict(zip(self.step_names, self.items, strict=False)).get(name)


class _Run(AbstractValue, LibraryObject):
    """Any object of the client API under `Flow(name)`, such as a run, a task or its `data`."""

    artifacts: dict[str, AbstractValue]
    is_data: bool = False

    def get_attribute(self, interpreter: Interpreter, name: str) -> AbstractValue | None:
        if name in ("latest_run", "latest_successful_run", "task", "end_task") or (name == "data" and not self.is_data):
            return _Run(self.artifacts, is_data=name == "data")
        return copy_artifact(self.artifacts[name]) if name in self.artifacts else None

    def get_item(self, interpreter: Interpreter, key: AbstractValue) -> AbstractValue | None:
        # The artifacts of another step may differ from those of `end`.
        return self if get_string(key) in ("end", None) else None


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret `Parameter`, `Flow`, or the constructor that a flow inherits, which runs it."""
    match call.name.split(".")[-2:], call.args:
        case [_, "Parameter"], _:
            return mark_as_default(call.kwargs.get("default"))
        case [_, "Flow"], [ConstantValue(value=str(name))]:
            return read_file(call.interpreter, f"metaflow:{name}")
        case ["FlowSpec", "__init__"], [InstanceValue() as flow]:
            _run_until_join(call.interpreter, _Branch("", "start", flow), frozenset())
            return NONE_VALUE
    return None


def _run_until_join(interpreter: Interpreter, branch: _Branch, visited: frozenset[str]) -> list[_Branch]:
    """Run the steps from `branch`, and return its state before the join that ends it. Empty if the flow ends first."""
    inputs: list[AbstractValue] = []
    while isinstance(step := find_class_member(branch.flow.class_value, branch.target, branch.flow), FunctionValue):
        if branch.target in visited:
            break
        if len(step.node.args.args) > 1 and not inputs:
            return [branch]
        visited |= {branch.target}
        targets, options = _run_step(interpreter, step, branch.flow, inputs)
        if branch.target == "end":
            write_file(interpreter, f"metaflow:{branch.flow.class_value.name}", _Run(branch.flow.attributes))
        if len(targets) == 1 and "foreach" not in options:
            branch, inputs = _Branch(branch.target, targets[0], branch.flow), []
            continue
        results = _run_branches(interpreter, branch, targets, get_string(options.get("foreach")), visited)
        if not results or "condition" in options:
            return results[:1]
        inputs = [_JoinInputs([result.flow for result in results], step_names=[result.source for result in results])]
        branch = _Branch("", results[0].target, InstanceValue(branch.flow.class_value))
    return []


def _run_branches(
    interpreter: Interpreter, parent: _Branch, targets: list[str], foreach_name: str | None, visited: frozenset[str]
) -> list[_Branch]:
    results: list[_Branch] = []

    def run_targets(element: AbstractValue | None) -> None:
        for target in targets:
            artifacts = {name: copy_artifact(value) for name, value in parent.flow.attributes.items()}
            flow = InstanceValue(parent.flow.class_value, artifacts | ({"input": element} if element else {}))
            results.extend(_run_until_join(interpreter, _Branch(parent.target, target, flow), visited))

    if foreach_name:
        interpret_loop(interpreter, parent.flow.attributes.get(foreach_name) or create_unknown(), run_targets)
    else:
        run_targets(None)
    return results


def _run_step(
    interpreter: Interpreter, step: FunctionValue, flow: InstanceValue, inputs: list[AbstractValue]
) -> tuple[list[str], dict[str, AbstractValue]]:
    """Call `step`, and return the step names and the keyword arguments that it passes to `self.next`."""
    targets: list[str] = []
    options: dict[str, AbstractValue] = {}

    def record_transition(args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]) -> AbstractValue:
        steps = [value for value in walk_values(*args) if isinstance(value, FunctionValue)]
        targets[:] = [getattr(target.node, "name", "") for target in steps]
        options.update(kwargs)
        return NONE_VALUE

    def merge_artifacts(args: Sequence[AbstractValue], kwargs: dict[str, AbstractValue]) -> AbstractValue:
        excluded, included = (collect_strings(kwargs.get(name, NONE_VALUE)) for name in ("exclude", "include"))
        for source in get_known_elements(next(iter([*args, *inputs]), NONE_VALUE)) or []:
            for name, value in source.attributes.items() if isinstance(source, InstanceValue) else ():
                if name not in excluded and (name in included or not included):
                    flow.attributes.setdefault(name, value)
        return NONE_VALUE

    flow.attributes |= {"next": PartialValue(record_transition), "merge_artifacts": PartialValue(merge_artifacts)}
    call_function(interpreter, step, inputs, {})
    return targets, options
