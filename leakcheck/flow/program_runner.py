"""Interprets the programs of one project. Each is independent of the others, so worker processes can share them."""

import os
from collections.abc import Sequence, Set
from pathlib import Path
from time import process_time

from msgspec import Struct, field

from leakcheck.core.errors import InputError, is_debug_enabled
from leakcheck.core.inputs import format_path
from leakcheck.core.progress import Progress
from leakcheck.findings import SKIPPED_SOURCE_RULE, InternalError, Location
from leakcheck.flow.documents import Script, SourceReader
from leakcheck.flow.gaps import AnalysisGap
from leakcheck.flow.graph import FlowGraph, ScriptTrace
from leakcheck.spec.model import Spec
lazy from leakcheck.flow.python.program import interpret_program
lazy from leakcheck.flow.python.screening import ModuleScreen
lazy from leakcheck.flow.worker_pool import iter_worker_results

# The CPU time over which the cost of a program is estimated. The first programs also pay for imports.
MIN_MEASURED_SECONDS = 0.3
# One process is used for each multiple of this in the estimated remaining work. It is a few times a worker's startup.
MIN_WORKER_SECONDS = 0.5
# With this many programs for each process, workers start with no estimate. Typical programs then repay their startup.
PROGRAMS_PER_EAGER_WORKER = 150

# A struct evaluates its annotations, which would import the screen for every run.
type _OptionalScreen = ModuleScreen | None


class ProgramResult(Struct, frozen=True):
    """The graph and the gaps of one program. After an `internal_error`, `graph` is None."""

    graph: FlowGraph | None
    gaps: list[AnalysisGap]
    internal_error: InternalError | None = None


class ProgramRunner(Struct):
    """What the programs of one project share. `listed_paths` are the files of the spec's `code`."""

    spec: Spec
    root: Path
    reader: SourceReader
    listed_paths: Set[Path]
    screen: _OptionalScreen = None
    # By directory, whether it has an __init__.py.
    _package_flags: dict[str, bool] = field(default_factory=dict)

    def run_programs(
        self, programs: Sequence[list[Script]], max_process_count: int, progress: Progress
    ) -> list[ProgramResult]:
        """Return the result of each of `programs`. The results do not depend on `max_process_count`."""
        results: list[ProgramResult] = []
        worker_results, start_time = None, process_time()
        if 1 < max_process_count <= len(programs) // PROGRAMS_PER_EAGER_WORKER:
            worker_results = iter_worker_results(self, programs, max_process_count - 1)
        try:
            for index, scripts in enumerate(progress.track_items(programs, "programs")):
                is_estimating = worker_results is None and index and max_process_count > 1
                if is_estimating and (elapsed := process_time() - start_time) >= MIN_MEASURED_SECONDS:
                    remaining_count = len(programs) - index
                    process_count = int(elapsed / index * remaining_count / MIN_WORKER_SECONDS)
                    if (process_count := min(process_count, remaining_count, max_process_count)) > 1:
                        worker_results = iter_worker_results(self, programs[index:], process_count - 1)
                results.append((worker_results and next(worker_results)) or self.run_program(scripts))
        finally:
            if worker_results:
                worker_results.close()
        return results

    def run_program(self, scripts: list[Script]) -> ProgramResult:
        """Interpret `scripts` as one program, in this process."""
        self.reader.clear_written_scripts()
        try:
            if len(scripts) == 1 and self._is_model_free_module(scripts[0].path):
                display_path = format_path(scripts[0].path)
                return ProgramResult(FlowGraph("code", scripts=[ScriptTrace(display_path, {display_path})]), [])
            return ProgramResult(*interpret_program(scripts, self.root, self.spec, self.reader, self.listed_paths))
        except InputError:
            raise
        except Exception as error:  # The other files' findings are still reported.
            if is_debug_enabled():
                raise
            paths = [format_path(script.path) for script in scripts]
            cause, fix = "leakcheck failed on this file", "report this internal error"
            gaps = [AnalysisGap(Location(path), cause, fix, None) for path in paths]
            return ProgramResult(
                None, gaps, InternalError(SKIPPED_SOURCE_RULE, f"{type(error).__name__} in {paths[0]}")
            )
        finally:
            # Few scripts are imported, and their trees would fill the cache.
            path = scripts[0].path
            if path not in self.listed_paths and (path.name.startswith("test_") or not self._is_in_package(path)):
                self.reader.discard_unless_imported(path)

    def _is_in_package(self, path: Path) -> bool:
        if (directory := os.path.dirname(path)) not in self._package_flags:  # noqa: PTH120  # `Path.parent` is slow.
            self._package_flags[directory] = self.reader.has_file(Path(directory, "__init__.py"))
        return self._package_flags[directory]

    def _is_model_free_module(self, path: Path) -> bool:
        """Return whether `path` is a package's module that the screen clears. An entry point is never screened."""
        if path.suffix != ".py" or path in self.listed_paths or not self._is_in_package(path):
            return False
        cells = self.reader.read_cells(path)
        if not cells or self.reader.file_records[path].ignore_comments:
            return False
        if any("__main__" in line for line in cells[0].lines):
            return False
        self.screen = self.screen or ModuleScreen(self.spec, self.root, self.reader)
        return self.screen.is_model_free(path, cells)
