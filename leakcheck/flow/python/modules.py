"""Finds and interprets the project's modules."""

import ast
import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path

from leakcheck.core.file_discovery import to_absolute_path
from leakcheck.core.inputs import format_path
from leakcheck.flow.calls import is_library
from leakcheck.flow.cells import ParsedCell
from leakcheck.flow.documents import SourceReader
from leakcheck.flow.python.code_values import ModuleValue
from leakcheck.flow.python.interpreter import Interpreter, StackFrame, StepBudgetError
from leakcheck.flow.python.step_costs import MAX_STEPS
from leakcheck.flow.python.values import ConstantValue, VariableScope

# More than the imports of a large package resolve to.
MAX_CACHED_PATHS = 8192


# Scripts repeat the same imports. A cached `Path` is parsed and hashed only once.
_join_path = lru_cache(MAX_CACHED_PATHS)(Path.joinpath)


@lru_cache(MAX_CACHED_PATHS)
def _resolve_ancestor(working_directory: str, path: str, level: int) -> Path:
    return to_absolute_path(Path(working_directory, path, *[".."] * level))


@lru_cache(MAX_CACHED_PATHS)
def _list_module_paths(stem: Path) -> tuple[Path, Path]:
    return stem.parent / f"{stem.name}.py", stem / "__init__.py"


@lru_cache(MAX_CACHED_PATHS)
def _build_search_path(root: Path, script_directory: Path) -> list[Path]:
    ancestors = [directory for directory in script_directory.parents if directory.is_relative_to(root)]
    directories = [script_directory, root, root / "src", script_directory.parent, *ancestors]
    directories += [directory / "src" for directory in (script_directory, *ancestors)]
    return list(dict.fromkeys(directories))


class ModuleLoader:
    """Resolves and interprets project modules. It searches the script's ancestors in the project, and their src/."""

    def __init__(self, root: Path, reader: SourceReader) -> None:
        self._root, self._reader = root, reader
        self._search_path: list[Path] = []
        self._modules: dict[Path, ModuleValue | None] = {}
        # Whether the body of a module was left by an exception.
        self.has_partial_modules = False

    def set_script_directory(self, script_directory: Path) -> None:
        """Resolve absolute imports as a script in `script_directory` does."""
        self._search_path = _build_search_path(self._root, script_directory)

    def clear_modules(self) -> None:
        """Discard the modules, so that each is interpreted again at its next import."""
        self._modules, self.has_partial_modules = {}, False

    def find_module(self, interpreter: Interpreter, name: str, package: ModuleValue | None) -> ModuleValue | None:
        """Return the project module `name`, relative to `package` if it is given, or None if there is none."""
        parts = [part for part in name.split(".") if part]
        if package:
            directories = [package.directory]
        elif level := len(name) - len(name.lstrip(".")):
            directories = [_resolve_ancestor(os.getcwd(), interpreter.frames[-1].cell.path, level)]  # noqa: PTH109
        else:
            directories = [] if is_library(parts[0]) else self._search_path
        qualified_name = ".".join([package.name, *parts] if package else parts)
        for directory in directories:
            if module := self._load_module(interpreter, _join_path(directory, *parts), qualified_name):
                return module
        return None

    def _load_module(self, interpreter: Interpreter, stem: Path, name: str) -> ModuleValue | None:
        if stem not in self._modules:
            self._modules[stem] = None
            for path in _list_module_paths(stem):
                if (cells := self._reader.read_cells(path)) is not None:
                    display_path = (
                        cells[0].path if cells and path not in self._reader.written_cells else format_path(path)
                    )
                    module = self._modules[stem] = ModuleValue(create_module_scope(name, display_path), name, stem)
                    interpreter.script.source_paths.add(display_path)
                    self._reader.imported_paths.add(path)
                    was_partial, self.has_partial_modules = self.has_partial_modules, True
                    execute_cells(interpreter, cells, module.scope)
                    if interpreter.call_cache:
                        interpreter.call_cache.validate_state()
                    self.has_partial_modules = was_partial
                    return module
            if self._reader.is_directory(stem):  # A package with no __init__.py.
                self._modules[stem] = ModuleValue(VariableScope(), name, stem)
        return self._modules[stem]


def create_module_scope(name: str, display_path: str) -> VariableScope:
    return VariableScope(variables={"__name__": ConstantValue(name), "__file__": ConstantValue(display_path)})


def execute_cells(interpreter: Interpreter, cells: Sequence[ParsedCell], scope: VariableScope) -> None:
    for cell in cells:
        for statement in cell.body:
            run_with_limits(
                interpreter, StackFrame(scope, cell), statement, partial(interpreter.execute_block, [statement])
            )


def run_with_limits(
    interpreter: Interpreter, frame: StackFrame, statement: ast.stmt | ast.expr, action: Callable[[], object]
) -> None:
    """Run `action` in `frame`. Record a gap at `statement` if it exceeds the recursion limit or the step budget."""
    try:
        with interpreter.restore_state_on_exit():
            interpreter.frames.append(frame)
            interpreter.node = statement
            interpreter.statement = statement if isinstance(statement, ast.stmt) else ast.Pass()
            action()
    except RecursionError:
        cause = "a statement is nested too deeply to be analyzed"
        interpreter.record_gap(frame.cell.locate_span(statement.lineno), cause, "split it into several", "warning")
    except StepBudgetError:
        if not interpreter.frames:  # Locate the gap in the script, not in an imported module.
            cause = f"the analysis stopped here, at its limit of {MAX_STEPS:,} steps"
            fix = "split the script, or describe its functions under `calls`"
            interpreter.record_gap(frame.cell.locate_span(statement.lineno), cause, fix, "warning")
        raise
