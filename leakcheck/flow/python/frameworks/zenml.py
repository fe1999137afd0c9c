"""ZenML: a step is an ordinary call, whose named outputs another pipeline can fetch from the artifact store."""

import ast
from collections.abc import Sequence

from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.code_values import FunctionValue
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.containers import get_known_elements
from leakcheck.flow.python.dispatch import call_value
from leakcheck.flow.python.file_keys import read_file, write_file
from leakcheck.flow.python.frameworks.tasks import copy_artifact
from leakcheck.flow.python.interpreter import Interpreter, StackFrame
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.values import AbstractValue, ExternalValue, PartialValue, create_unknown


class _Step(AbstractValue, LibraryObject):
    """A function under `@step`."""

    function: FunctionValue

    def call_method(self, call: CallContext) -> AbstractValue | None:
        interpreter, node = call.interpreter, self.function.node
        # Before ZenML 0.40, a pipeline received its steps as `step()`.
        is_instantiation = not call.all_arguments and len(node.args.args) > len(node.args.defaults)
        if call.name not in ("__call__", "entrypoint") or is_instantiation:
            return self
        kwargs = {name: copy_artifact(value) for name, value in call.kwargs.items()}
        result = call_value(interpreter, self.function, list(map(copy_artifact, call.args)), kwargs)
        names = _list_output_names(interpreter, self.function)
        for name, output in zip(names, get_known_elements(result) or [] if len(names) > 1 else [result], strict=False):
            if name:
                write_file(interpreter, f"artifact:{name}", output)
        return result


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret the `step` decorator, or a look-up of an artifact by its name."""
    match call.name.rpartition(".")[2]:
        case "step":
            return _decorate_step(call.args) if call.args else PartialValue(lambda args, _: _decorate_step(args))
        case "Client":
            return ExternalValue(call.name)
        case "ArtifactConfig":
            return call.get_argument("name", 0)
        case "get_artifact_version" | "load_artifact" if name := get_string(call.first_argument):
            return copy_artifact(read_file(call.interpreter, f"artifact:{name}") or create_unknown())
    return None


def _decorate_step(args: Sequence[AbstractValue]) -> AbstractValue:
    return _Step(args[0]) if args and isinstance(args[0], FunctionValue) else create_unknown()


def _list_output_names(interpreter: Interpreter, function: FunctionValue) -> list[str | None]:
    """Return the name in each `Annotated[type, name]` of the return annotation of `function`."""
    annotations = [getattr(function.node, "returns", None)]
    match annotations[0]:
        case ast.Subscript(value=ast.Name(id="Tuple" | "tuple"), slice=ast.Tuple(elts=elements)):
            annotations = list(elements)
    names: list[str | None] = []
    with interpreter.restore_state_on_exit():
        interpreter.frames.append(StackFrame(function.scope, function.cell))
        for annotation in annotations:
            match annotation:
                case ast.Subscript(value=ast.Name(id="Annotated"), slice=ast.Tuple(elts=[_, name, *_])):
                    names.append(get_string(interpreter.evaluate_expression(name)))
                case _:
                    names.append(None)
    return names
