"""Visitors for the statements of `flow/nodes.py`: local blocks, and running or writing other files."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from leakcheck.core.file_discovery import PYTHON_SUFFIXES, to_absolute_path
from leakcheck.flow.cells import ParsedCell
from leakcheck.flow.nodes import LocalBlock, RunFile, RunNamespace, RunUnusedScripts, ShellCommand, WriteScript
from leakcheck.flow.python import step_costs
from leakcheck.flow.python.constants import get_string
from leakcheck.flow.python.interpreter import Interpreter, StackFrame, register_visitor
from leakcheck.flow.python.values import ConstantValue, VariableScope
lazy from leakcheck.flow.shell import MAX_COMMAND_CHARACTERS, find_module_file, iter_scripts

_RUN_SUFFIXES = (*PYTHON_SUFFIXES, ".ipy", ".qmd")
# The depth of a file below the project's root, beyond which an absolute path is not matched to it.
MAX_TAIL_COUNT = 10
# `shlex` is written in Python, and reads one character at a time.
_SHELL_CHARACTERS_PER_STEP = 8


@register_visitor(LocalBlock)
def _visit_local_block(interpreter: Interpreter, node: LocalBlock) -> None:
    frame = interpreter.frames[-1]
    outer_scope = frame.scope
    frame.scope = local_scope = VariableScope(outer_scope)
    try:
        interpreter.execute_block(node.body)
    finally:
        frame.scope = outer_scope
    if node.exports_public_names:
        outer_scope.variables |= {name: value for name, value in local_scope.variables.items() if name[0] != "_"}


@register_visitor(WriteScript)
def _visit_write_script(interpreter: Interpreter, node: WriteScript) -> None:
    reader, cell = interpreter.queries.reader, interpreter.frames[-1].cell
    path = to_absolute_path(_get_directory(interpreter) / _expand_variables(interpreter, node.path))
    if not node.is_appended and path in reader.unused_paths:  # This version is about to be replaced.
        _run_cells(interpreter, reader.read_cells(path) or [], path, (), "process")
    if node.body is None:
        cause, fix = "the appended code does not parse on its own", "write the script in one cell"
        interpreter.record_gap(interpreter.get_location(), cause, fix)
    previous_cells = reader.written_cells.get(path, []) if node.is_appended else []
    reader.written_cells[path] = [*previous_cells, replace(cell, body=node.body or [])]
    reader.unused_paths[path] = None


@register_visitor(RunUnusedScripts)
def _visit_run_unused_scripts(interpreter: Interpreter, node: RunUnusedScripts) -> None:
    reader = interpreter.queries.reader
    while reader.unused_paths:
        path = next(reversed(reader.unused_paths))  # A later script may import an earlier one.
        _run_cells(interpreter, reader.read_cells(path) or [], path, (), "process")


@register_visitor(ShellCommand)
def _visit_shell_command(interpreter: Interpreter, node: ShellCommand) -> None:
    """Run the project's scripts that the command starts. A missing one is another project's, such as a clone's."""
    interpreter.charge_steps(step_costs.compute_text_cost(node.command))
    if ".py" not in node.command and " -m " not in node.command:
        return
    interpreter.charge_steps(len(node.command) // _SHELL_CHARACTERS_PER_STEP)
    reader, command = interpreter.queries.reader, _expand_variables(interpreter, node.command)
    try:
        scripts = list(iter_scripts(command, _get_directory(interpreter), interpreter.queries.root, reader.has_file))
    except ValueError:
        if len(command) > MAX_COMMAND_CHARACTERS:
            cause = f"the scripts of a shell command of over {MAX_COMMAND_CHARACTERS:,} characters were not run"
            interpreter.record_gap(interpreter.get_location(), cause, "split it into several cells")
        return
    for script in scripts:
        _run_cells(interpreter, reader.read_cells(script.path) or [], script.path, script.arguments, "process")


@register_visitor(RunFile)
def _visit_run_file(interpreter: Interpreter, node: RunFile) -> None:
    reader, search_path = interpreter.queries.reader, [_get_directory(interpreter), interpreter.queries.root]
    argv = [_expand_variables(interpreter, argument) for argument in node.argv] or [""]
    if argv[0] == "-m" and (argv := argv[1:]):
        path = find_module_file(argv[0], search_path, reader.has_file)
    else:
        path = next(filter(reader.has_file, _iter_candidate_paths("".join(argv[:1]), search_path)), None)
    if path is None:
        cause = "the file that this line runs was not found"
        interpreter.record_gap(interpreter.get_location(), cause, "name it by a path relative to the notebook")
        return
    cells = reader.read_cells(path) or []
    # IPython and Databricks run a notebook as if its cells were the caller's.
    is_notebook = path.suffix != ".py" or any(cell.is_databricks for cell in cells)
    _run_cells(
        interpreter, cells, path, argv, "shared" if is_notebook and node.namespace == "copied" else node.namespace
    )


def _iter_candidate_paths(name: str, search_path: Sequence[Path]) -> Iterator[Path]:
    """Yield the files that `%run name` may mean. An absolute path is another machine's, so its tails are tried."""
    path = PurePosixPath(name.replace("\\", "/"))
    tails = [Path(*path.parts[index:]) for index in range(1, len(path.parts))] if path.is_absolute() else [path]
    # Databricks omits the suffix. No other kind of file is read, since a syntax error would quote its content.
    suffixes = [""] if path.suffix in _RUN_SUFFIXES else PYTHON_SUFFIXES
    for tail, directory, suffix in product(tails[-MAX_TAIL_COUNT:], search_path, suffixes):
        yield to_absolute_path(directory / f"{tail}{suffix}")


def _run_cells(
    interpreter: Interpreter, cells: Sequence[ParsedCell], path: Path, argv: Sequence[str], namespace: RunNamespace
) -> None:
    """Interpret `cells`, which are those of `path`, as `__main__`. A file that is already running is not run again."""
    if any(frame.cell is cell for frame in interpreter.frames for cell in cells[:1]) or path in interpreter.run_stack:
        return
    interpreter.script.source_paths.update(cell.path for cell in cells)
    caller_scope, caller_argv = interpreter.scope, interpreter.argv
    scope = caller_scope
    if namespace != "shared":
        scope = VariableScope(variables={"__name__": ConstantValue("__main__"), "__file__": ConstantValue(str(path))})
    interpreter.argv = list(argv)
    interpreter.run_stack.append(path)
    try:
        for cell in cells:
            with interpreter.restore_state_on_exit():
                interpreter.frames.append(StackFrame(scope, cell))
                interpreter.execute_block(cell.body)
    finally:
        interpreter.argv = caller_argv
        interpreter.run_stack.pop()
    if namespace == "copied":
        caller_scope.variables |= {name: value for name, value in scope.variables.items() if name[:2] != "__"}
        caller_scope.star_imports += scope.star_imports


def _get_directory(interpreter: Interpreter) -> Path:
    return to_absolute_path(Path(interpreter.frames[-1].cell.path)).parent


def _expand_variables(interpreter: Interpreter, text: str) -> str:
    """Replace `$name` and `{name}` with the variable's value if it is a known string, as IPython does."""

    def get_replacement(match: re.Match[str]) -> str:
        return get_string(interpreter.scope.variables.get(match[1] or match[2])) or match[0]

    return re.sub(r"\$(\w+)|\{(\w+)\}", get_replacement, text)
