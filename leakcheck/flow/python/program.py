"""The entry point of the interpreter: interprets a sequence of scripts as one program."""

import ast
from collections.abc import Sequence, Set
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from leakcheck.core.file_discovery import SQL_SUFFIX
from leakcheck.core.inputs import format_path
from leakcheck.flow.cells import ParsedCell
from leakcheck.flow.documents import Script, SourceReader
from leakcheck.flow.gaps import AnalysisGap
from leakcheck.flow.graph import FlowGraph, ScriptTrace
from leakcheck.flow.python import (
    branches,
    decorators,
    expressions,
    imports,
    literals,
    notebook_statements,
    operators,
    statements,
)
from leakcheck.flow.python.code_values import ClassValue, FunctionValue, InstanceValue
from leakcheck.flow.python.functions import call_function, create_instance, find_class_member
from leakcheck.flow.python.interpreter import Interpreter, StackFrame, StepBudgetError
from leakcheck.flow.python.modules import ModuleLoader, create_module_scope, execute_cells, run_with_limits
from leakcheck.flow.python.row_set_names import find_test_file_sources
from leakcheck.flow.python.working_directory import WorkingDirectory
from leakcheck.flow.sql.session import QuerySession
from leakcheck.flow.taints import get_next_id
from leakcheck.spec.model import Spec
lazy from leakcheck.flow.python.exported_splits import iter_exported_splits
lazy from leakcheck.flow.python.frameworks.tasks import sort_tasks

# Importing these modules registers their AST visitors.
__all__ = [
    "branches",
    "decorators",
    "expressions",
    "imports",
    "interpret_program",
    "literals",
    "notebook_statements",
    "operators",
    "statements",
]

_LEAF_FIELD_TYPES = frozenset({ast.Name, ast.Constant, ast.Load, ast.Store, str, int})


def interpret_program(
    scripts: Sequence[Script], root: Path, spec: Spec, reader: SourceReader, listed_paths: Set[Path]
) -> tuple[FlowGraph, list[AnalysisGap]]:
    """Interpret `scripts` in order, and return the dataflow graph and the analysis gaps.

    The SQL in `listed_paths`, which are those of the spec's `code`, is analyzed even if it feeds no model.
    """
    module_loader = ModuleLoader(root, reader)
    interpreter = Interpreter(spec, module_loader.find_module, QuerySession(spec, root, reader, listed_paths))
    sql_paths = [script.path for script in scripts if script.path.suffix == SQL_SUFFIX]
    interpreter.queries.add_files(sql_paths)
    working_directory = WorkingDirectory(interpreter.file_contents)
    for script in scripts:
        if script.path.suffix == SQL_SUFFIX:
            interpreter.graph.scripts.append(ScriptTrace(format_path(script.path), {format_path(script.path)}))
        elif (cells := reader.read_cells(script.path)) is not None:
            module_loader.clear_modules()
            module_loader.set_script_directory(script.path.parent)
            working_directory.change_directory(script.working_directory)
            interpret_script(interpreter, script, cells)
    interpreter.graph.test_file_sources = find_test_file_sources(interpreter)
    if interpreter.exported_values and interpreter.graph.split_sources:
        interpreter.graph.implied_evaluations = list(iter_exported_splits(interpreter.exported_values))
    has_model = any(script.fits for script in interpreter.graph.scripts)
    interpreter.graph.feature_tables += interpreter.queries.find_feature_tables(has_model)
    return interpreter.graph, [*interpreter.gaps, *interpreter.queries.list_gaps()]


def interpret_script(interpreter: Interpreter, script: Script, cells: Sequence[ParsedCell]) -> None:
    """Interpret `cells` as `__main__`, and then their uncalled functions. The trace is `interpreter.script`."""
    path, start_sequence_number = format_path(script.path), get_next_id()
    interpreter.graph.scripts.append(ScriptTrace(path, {path}))
    interpreter.argv, interpreter.step_count, interpreter.pending_tasks = list(script.arguments), 0, []
    with suppress(StepBudgetError):
        execute_cells(interpreter, cells, create_module_scope("__main__", path))
        _run_pending_tasks(interpreter)
        if not script.path.name.startswith("test_"):  # A unit test's scores are not results.
            _call_uncalled_functions(interpreter, cells)
    interpreter.script.evaluations = [
        evaluation for evaluation in interpreter.graph.evaluations if evaluation.sequence_number > start_sequence_number
    ]


def _run_pending_tasks(interpreter: Interpreter) -> None:
    """Run the tasks that have been declared to an orchestrator, in dependency order."""
    tasks, interpreter.pending_tasks = interpreter.pending_tasks, []
    for task in sort_tasks(interpreter, tasks) if tasks else ():
        frame = StackFrame(task.frame.scope, task.frame.cell)
        run_with_limits(interpreter, frame, task.node, partial(task.interpret_call, interpreter))


def _call_uncalled_functions(interpreter: Interpreter, cells: Sequence[ParsedCell]) -> None:
    """Call each function in `cells` that has no call yet. Such a call may define further functions."""
    seen_count, instances = 0, dict[ClassValue, InstanceValue]()
    while functions := list(islice(interpreter.defined_functions.values(), seen_count, None)):
        seen_count += len(functions)
        uncalled = [
            function
            for function in functions
            if function.node not in interpreter.called_functions and function.cell.path == cells[0].path
        ]
        _call_with_unknown_arguments(interpreter, uncalled, instances)


def _call_with_unknown_arguments(
    interpreter: Interpreter, uncalled: Sequence[FunctionValue], instances: dict[ClassValue, InstanceValue]
) -> None:
    """Call each of `uncalled` unless another has called it. Callers precede their callees."""
    callee_names = {
        node.id if isinstance(node, ast.Name) else node.attr
        for function in uncalled
        for call in _list_calls(function.node)
        for node in (call.func, *call.args, *(keyword.value for keyword in call.keywords))
        if isinstance(node, (ast.Name, ast.Attribute))
    }
    interpreter.graph.uncalled_functions += [
        (function.cell.locate_span(function.node.lineno), function.node.end_lineno or 0)
        for function in uncalled
        if isinstance(function.node, ast.stmt)
    ]
    for function in sorted(uncalled, key=lambda function: _get_function_name(function) in callee_names):
        if _get_function_name(function) in callee_names:  # It may be a task that an earlier function declared.
            _run_pending_tasks(interpreter)
        if function.node not in interpreter.called_functions:
            frame = StackFrame(function.scope, function.cell)
            run_with_limits(
                interpreter, frame, function.node, partial(_call_without_arguments, interpreter, function, instances)
            )
    _run_pending_tasks(interpreter)


def _list_calls(root: ast.AST) -> list[ast.Call]:
    """Return the calls under `root`. It skips the fields of leaves, and is several times as fast as `ast.walk`."""
    nodes: list[Any] = [root]
    calls = []
    for node in nodes:
        if (node_type := type(node)) is list:
            nodes += node
        elif node_type is ast.Attribute or node_type is ast.keyword:
            nodes.append(node.value)
        elif node_type is ast.Call:
            calls.append(node)
            nodes += node.func, *node.args, *node.keywords
        elif node_type not in _LEAF_FIELD_TYPES and isinstance(node, ast.AST):
            nodes += [child for child in vars(node).values() if child and type(child) not in _LEAF_FIELD_TYPES]
    return calls


def _call_without_arguments(
    interpreter: Interpreter, function: FunctionValue, instances: dict[ClassValue, InstanceValue]
) -> None:
    """Call `function`. The methods of one class share one entry of `instances` as their receiver."""
    if owner := function.owner:
        if owner not in instances:
            instances[owner] = create_instance(interpreter, owner, [], {})
        method = find_class_member(owner, _get_function_name(function), instances[owner])
        function = method if isinstance(method, FunctionValue) else function
    if function.node not in interpreter.called_functions:
        interpreter.exported_values.append(call_function(interpreter, function, [], {}))


def _get_function_name(function: FunctionValue) -> str:
    return getattr(function.node, "name", "")
