"""Kedro: nodes, modular pipelines, and the project's catalog and parameters."""

import ast
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from leakcheck.core.file_discovery import walk_files
from leakcheck.flow.mappings import MISSING_ENTRY, get_nested_entry, merge_mappings
from leakcheck.flow.python.attributes import call_method
from leakcheck.flow.python.call import CallContext
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.file_keys import get_file_key
from leakcheck.flow.python.frameworks.hydra import resolve_interpolations
from leakcheck.flow.python.frameworks.tasks import DatasetTask
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.library_objects import LibraryObject
from leakcheck.flow.python.settings_files import convert_settings, read_settings
from leakcheck.flow.python.traversal import collect_strings, walk_values
from leakcheck.flow.python.values import AbstractValue, ConstantValue, DictValue, SequenceValue, create_unknown

_PARAMETER_PREFIX = "params:"


class _Pipeline(SequenceValue, LibraryObject):
    """A pipeline, whose `items` are its nodes. Filters such as `only_nodes_with_tags` keep every node."""

    def call_method(self, call: CallContext) -> AbstractValue | None:
        return self

    def apply_operator(self, op: ast.operator, left: AbstractValue, right: AbstractValue) -> AbstractValue | None:
        return _Pipeline(list(_list_nodes(left, right)))


def interpret_call(call: CallContext) -> AbstractValue | None:
    """Interpret `node`, `pipeline` and their classes, `find_pipelines` or a configuration loader."""
    match call.name.rpartition(".")[2].lower():
        case "node":
            return _declare_node(call)
        case "pipeline":
            return _create_pipeline(call)
        case "omegaconfigloader" | "configloader":
            return convert_settings({"parameters": _read_configuration(call.interpreter, "parameters")})
        case "find_pipelines":
            return _find_pipelines(call.interpreter)
    return None


def _list_nodes(*values: AbstractValue) -> list[DatasetTask]:
    return list(dict.fromkeys(value for value in walk_values(*values) if isinstance(value, DatasetTask)))


def _declare_node(call: CallContext) -> AbstractValue:
    outputs = call.get_argument("outputs", 2)
    node = DatasetTask(
        frame=call.interpreter.frames[-1],
        node=call.interpreter.node,
        function=call.get_argument("func", 0) or create_unknown(),
        inputs=_get_dataset_names(call.get_argument("inputs", 1)),
        outputs=_get_dataset_names(outputs),
        is_unpacked=isinstance(outputs, SequenceValue | DictValue),
    )
    return _schedule_node(call.interpreter, node)


def _get_dataset_names(names: AbstractValue | None) -> dict[int | str, str]:
    """Return the dataset name at each position or keyword, without a transcoding suffix such as `@pandas`."""
    entries: dict[int | str, AbstractValue]
    if isinstance(names, DictValue):
        entries = {str(key): name for key, name in names.entries.items()}
    else:
        entries = dict(enumerate(names.items if isinstance(names, SequenceValue) else [names] if names else []))
    # A name that is not a constant matches no other.
    return {key: (get_string(name) or f"unknown {id(name)}").partition("@")[0] for key, name in entries.items()}


def _schedule_node(interpreter: Interpreter, node: DatasetTask) -> DatasetTask:
    """Attach the parameters and file paths of `node`, and add it to the pending tasks."""
    parameters, catalog = (_read_configuration(interpreter, prefix) for prefix in ("parameters", "catalog"))
    node.constants = {
        name: _get_parameter(parameters, name)
        for name in node.inputs.values()
        if name == "parameters" or name.startswith(_PARAMETER_PREFIX)
    }
    node.file_keys = {
        name: key
        for name in (*node.inputs.values(), *node.outputs.values())
        if isinstance(entry := catalog.get(name), dict)
        and isinstance(key := get_file_key(interpreter, convert_settings(entry.get("filepath"))), str)
        and not entry.get("load_args")  # These may select a sheet or some rows.
    }
    interpreter.pending_tasks.append(node)
    return node


def _get_parameter(parameters: dict[str, Any], name: str) -> AbstractValue:
    keys = [] if name == "parameters" else name.removeprefix(_PARAMETER_PREFIX).split(".")
    entry = get_nested_entry(parameters, keys)
    return create_unknown() if entry is MISSING_ENTRY else convert_settings(entry)


def _read_configuration(interpreter: Interpreter, prefix: str) -> dict[str, Any]:
    """Return the merged files of conf/base whose name or directory starts with `prefix`."""
    key = ("kedro", prefix, interpreter.script.path)
    if key not in interpreter.settings_cache:
        documents = [read_settings(interpreter, path) or {} for path in _iter_configuration_files(interpreter, prefix)]
        settings = reduce(merge_mappings, documents, dict[str, Any]())
        interpreter.settings_cache[key] = resolve_interpolations(interpreter, settings, settings)
    return interpreter.settings_cache[key]


def _iter_configuration_files(interpreter: Interpreter, prefix: str) -> Iterator[Path]:
    reader = interpreter.queries.reader
    directories = (ancestor / "conf" / "base" for ancestor in interpreter.list_script_ancestors())
    if directory := next(filter(reader.is_directory, directories), None):
        for path in walk_files(directory, (".yml", ".yaml"), reader.track_dependency):
            if any(part.startswith(prefix) for part in path.relative_to(directory).parts):
                yield path


def _create_pipeline(call: CallContext) -> AbstractValue:
    """Return a pipeline. With a namespace or a mapping of names, copies of the nodes replace the originals."""
    interpreter, namespace = call.interpreter, get_string(call.kwargs.get("namespace"))
    nodes = _list_nodes(*call.all_arguments)
    renames: dict[str, str] = {}
    for keyword in ("inputs", "outputs", "parameters"):
        mapping = call.kwargs.get(keyword, ConstantValue(None))
        entries = mapping.entries.items() if isinstance(mapping, DictValue) else ()
        pairs = [(str(old), get_string(new) or "") for old, new in entries]
        prefix = _PARAMETER_PREFIX if keyword == "parameters" else ""
        for old, new in pairs or [(name, name) for name in collect_strings(mapping)]:
            renames[prefix + old.removeprefix(prefix)] = prefix + new.removeprefix(prefix)
    if call.get_constant("prefix_datasets_with_namespace") is False:
        namespace = None

    def rename_dataset(name: str) -> str:
        if name in renames or not namespace or name == "parameters":
            return renames.get(name, name)
        prefix = _PARAMETER_PREFIX if name.startswith(_PARAMETER_PREFIX) else ""
        return f"{prefix}{namespace}.{name.removeprefix(prefix)}"

    interpreter.charge_steps(len(interpreter.pending_tasks) + len(nodes))
    if not (namespace or renames):
        interpreter.pending_tasks += [node for node in nodes if node not in interpreter.pending_tasks]
        return _Pipeline(list(nodes))
    interpreter.pending_tasks = [task for task in interpreter.pending_tasks if task not in nodes]
    copies = [
        replace(
            node,
            inputs={key: rename_dataset(name) for key, name in node.inputs.items()},
            outputs={key: rename_dataset(name) for key, name in node.outputs.items()},
            producers={},
            results={},
        )
        for node in nodes
    ]
    return _Pipeline([_schedule_node(interpreter, node) for node in copies])


def _find_pipelines(interpreter: Interpreter) -> AbstractValue:
    """Call `create_pipeline` of each package in the `pipelines` directory beside the calling module."""
    reader, pipelines = interpreter.queries.reader, DictValue({})
    directory = Path(interpreter.frames[-1].cell.path).absolute().parent / "pipelines"
    paths = walk_files(directory, (".py",), reader.track_dependency) if reader.is_directory(directory) else ()
    for name in dict.fromkeys(path.relative_to(directory).parts[0] for path in paths):
        for module_name in (f".pipelines.{name}", f".pipelines.{name}.pipeline"):
            module = interpreter.find_module(interpreter, module_name, None) if name.isidentifier() else None
            if module and "create_pipeline" in module.scope.variables:
                pipelines.entries[name] = call_method(interpreter, module, "create_pipeline", [], {})
                break
    return pipelines
