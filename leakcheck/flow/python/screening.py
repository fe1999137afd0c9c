"""Decides cheaply whether a module of a package reaches a model. Only one that does needs exact interpretation.

Interpreting each module of a package as its own program takes time quadratic in the package's size. The screen shares
imported modules and the results of calls among all the modules that it sees, and defers an import to its first use.
"""

import gc
from collections.abc import Sequence
from pathlib import Path

from leakcheck.flow.cells import ParsedCell
from leakcheck.flow.documents import MAX_CACHED_CHARACTERS, Script, SourceReader
from leakcheck.flow.python.call_cache import CallCache
from leakcheck.flow.python.functions import RECURSION_CAUSE
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.modules import ModuleLoader
from leakcheck.flow.python.program import interpret_script
from leakcheck.flow.python.values import UNKNOWN_SUBSTRING
from leakcheck.flow.sql.session import QuerySession
from leakcheck.spec.model import Spec


class _ExactAnalysisError(Exception):
    """The screened module may take part in a finding or a gap."""


class ModuleScreen:
    """The interpreter, the modules and the call results that the screened modules of one project share."""

    def __init__(self, spec: Spec, root: Path, reader: SourceReader) -> None:
        self._reader = reader
        self._loader = ModuleLoader(root, reader)
        self._interpreter = Interpreter(spec, self._loader.find_module, QuerySession(spec, root, reader, set()))
        self._max_character_count = reader.parsed_character_count + MAX_CACHED_CHARACTERS
        self._clear_caches()

    def is_model_free(self, path: Path, cells: Sequence[ParsedCell]) -> bool:
        """Return whether the module `path`, which has `cells`, reaches nothing that a rule reads."""
        self._interpreter.reset_state()
        if self._reader.parsed_character_count > self._max_character_count:
            # The cached values keep their syntax trees alive. They have cycles, and `worker_pool` may have frozen them.
            self._max_character_count = self._reader.parsed_character_count + MAX_CACHED_CHARACTERS
            self._clear_caches()
            gc.unfreeze()
            gc.collect()
        elif self._loader.has_partial_modules:
            self._clear_caches()
        self._loader.set_script_directory(path.parent)
        entry_count = self._call_cache.entry_count
        try:
            interpret_script(self._interpreter, Script(path), cells)
            self._validate_state()
        except _ExactAnalysisError:
            # A call that ended may have skipped a recursive call of a function that then reached a model.
            self._call_cache.truncate_entries(entry_count)
            return False
        return True

    def _clear_caches(self) -> None:
        self._loader.clear_modules()
        self._interpreter.call_cache = self._call_cache = CallCache(self._validate_state)

    def _validate_state(self) -> None:
        """Raise `_ExactAnalysisError` if the module has reached something that a rule or another script may read."""
        interpreter, script = self._interpreter, self._interpreter.script
        if (
            script.fits
            or script.passes_model_to_unknown_code
            or interpreter.graph.evaluations
            or interpreter.may_use_model
            or interpreter.pending_tasks
            or any(UNKNOWN_SUBSTRING not in path.rpartition("/")[2] for path in script.written_files)
            # The body of a recursive function has been interpreted once, so the call reaches no other code.
            or any(gap.cause != RECURSION_CAUSE for gap in interpreter.gaps)
        ):
            raise _ExactAnalysisError
        interpreter.gaps.clear()
