"""Builds the graphs of one run: one for the spec's pipeline, and one for each program."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
lazy from glob import iglob

from msgspec import Struct, field

from leakcheck.core.facts import UnavailableError, UndeclaredError, fact
from leakcheck.core.file_discovery import (
    SOURCE_SUFFIXES,
    SQL_SUFFIX,
    DependencyCallback,
    is_code_file,
    is_directory,
    is_file,
    to_absolute_path,
    walk_files,
)
from leakcheck.core.inputs import DependencyTracker, format_path
from leakcheck.core.progress import Progress
from leakcheck.findings import InternalError, Location
from leakcheck.flow.documents import IgnoreComment, Script, SourceReader
from leakcheck.flow.dvc_discovery import DVC_FILE_NAME, DvcIndex
from leakcheck.flow.feature_tables import FeatureTable
from leakcheck.flow.gaps import AnalysisGap
from leakcheck.flow.graph import FlowGraph, ScriptTrace
from leakcheck.flow.program_runner import ProgramRunner
from leakcheck.flow.recognition import Recognition, Requirement, classify_scripts
from leakcheck.flow.row_sets import get_subsets
from leakcheck.spec.model import Spec
lazy from leakcheck.flow.dvc import DvcPipeline
lazy from leakcheck.flow.pipeline import build_pipeline_graph
lazy from leakcheck.flow.script_order import find_script_chains

UNLISTED_SQL_REASON = "SQL is checked only if it feeds a model, or a spec lists it under `code`"


class FlowRequest(Struct, frozen=True):
    """The files to analyze in one project."""

    root: Path
    track_dependency: DependencyCallback
    files: tuple[Path, ...] = ()
    # Whether to analyze the spec's own `pipeline` and `code` too.
    includes_spec_sources: bool = True
    dvc_index: DvcIndex = field(default_factory=DvcIndex)
    # Worker processes do not call `track_dependency`, and are not safe to start from a library call.
    max_process_count: int = 1


class FlowAnalysis(Struct):
    """The graphs of one project, and the code that could not be analyzed."""

    graphs: list[FlowGraph] = field(default_factory=list)
    # The gaps in scripts and notebooks, and those in the spec's `pipeline`.
    gaps: list[AnalysisGap] = field(default_factory=list)
    pipeline_gaps: list[AnalysisGap] = field(default_factory=list)
    internal_errors: list[InternalError] = field(default_factory=list)
    ignore_comments: list[IgnoreComment] = field(default_factory=list)
    # The files that the user asked to check.
    requested_paths: set[str] = field(default_factory=set)
    # Scripts that were interpreted only because a requested script may read their output.
    context_paths: set[str] = field(default_factory=set)
    _recognitions: dict[Requirement, Recognition] = field(default_factory=dict)

    @property
    def scripts(self) -> list[ScriptTrace]:
        return [script for graph in self.graphs for script in graph.scripts]

    @property
    def feature_tables(self) -> list[FeatureTable]:
        return [table for graph in self.graphs for table in graph.feature_tables]

    def get_recognition(self, requirement: Requirement) -> Recognition:
        """Return the cached classification of the scripts under `requirement`."""
        if requirement not in self._recognitions:
            self._recognitions[requirement] = classify_scripts(self.graphs, requirement)
        return self._recognitions[requirement]


@fact
def build_default_request(spec: Spec, dependencies: DependencyTracker) -> FlowRequest:
    """Return the request of an audit, which covers the spec's `pipeline` and `code`."""
    return FlowRequest(to_absolute_path(spec.origin.directory), dependencies.track_dependency)


@fact
def analyze_flows(spec: Spec, request: FlowRequest, progress: Progress) -> FlowAnalysis:
    """Build the graphs of `request`. Raises `UnavailableError` if there is no code or pipeline."""
    if not (request.files or spec.pipeline or spec.code):
        raise UndeclaredError("no scripts, notebooks or steps are named; set `code` or `pipeline`")
    analysis = FlowAnalysis()
    if spec.pipeline and request.includes_spec_sources:
        graph, analysis.pipeline_gaps = build_pipeline_graph(spec)
        analysis.graphs.append(graph)
    if request.files or spec.code:
        _analyze_code(spec, request, analysis, progress)
    return analysis


def _analyze_code(spec: Spec, request: FlowRequest, analysis: FlowAnalysis, progress: Progress) -> None:
    """Add the programs to `analysis`: each DVC pipeline, the spec's `code`, scripts that files link, and the rest."""
    reader = SourceReader(request.track_dependency)
    declared_paths = list(_iter_declared_paths(spec, request.root, reader.track_dependency))
    requested_paths = dict.fromkeys([*request.files, *(declared_paths if request.includes_spec_sources else [])])
    # `walk_files` yields a directory only if it is unreadable.
    for path in list(filter(is_directory, requested_paths)):
        del requested_paths[path]
        fix = "check its permissions, or add it to .gitignore"
        analysis.gaps.append(AnalysisGap(Location(format_path(path)), "the directory cannot be read", fix, "warning"))
    dvc_files = {path for path in (*requested_paths, *declared_paths) if path.name == DVC_FILE_NAME}
    pipelines = request.dvc_index.find_pipelines(request.root, dvc_files, reader)
    for pipeline in pipelines:
        stage_paths = dict.fromkeys(script.path for script in pipeline.scripts)
        if any(file in requested_paths for file in pipeline.files):
            requested_paths |= stage_paths
        # An invalid file names no scripts, so it concerns those under its directory.
        if pipeline.gaps and any(
            path in stage_paths or path.is_relative_to(file.parent)
            for path in requested_paths
            for file in pipeline.files
        ):
            analysis.gaps += pipeline.gaps
    requested_paths = {path: None for path in requested_paths if path not in dvc_files}
    listed_paths = [path for path in declared_paths if path not in dvc_files and not is_directory(path)]
    *other_chains, listed_chain = chains = _build_chains(pipelines, listed_paths, request.root)
    ordered_paths = {script.path for chain in chains for script in chain}
    # SQL that is not listed is analyzed only if a script or a listed model reads it.
    unlisted_sql = {path for path in requested_paths if path.suffix == SQL_SUFFIX and path not in ordered_paths}
    programs = [[Script(path)] for path in requested_paths if path not in ordered_paths and path not in unlisted_sql]
    programs += [chain for chain in other_chains if _has_any_script(chain, requested_paths)]
    if listed_chain and (unlisted_sql or _has_any_script(listed_chain, requested_paths)):
        programs.append(listed_chain)
    runner = ProgramRunner(spec, request.root, reader, set(declared_paths))
    build_graphs = partial(_build_graphs, runner, request, analysis, progress)
    progress.set_status("analyzing the code")
    graphs = {scripts[0].path: graph for scripts, graph in zip(programs, build_graphs(programs), strict=True) if graph}
    traces = {path: graph.scripts[0] for path, graph in graphs.items() if graph.scripts and path not in ordered_paths}
    path_chains = find_script_chains(traces) if len(traces) > 1 else []
    chained_paths = {path for chain in path_chains for path in chain}
    analysis.graphs += [graph for path, graph in graphs.items() if path not in chained_paths]
    analysis.graphs += filter(None, build_graphs([list(map(Script, chain)) for chain in path_chains]))
    _filter_implied_evaluations(analysis.graphs)
    read_sql = {path for path in reader.file_records if path.suffix == SQL_SUFFIX}
    analysis.requested_paths = set(map(format_path, requested_paths.keys() - (unlisted_sql - read_sql)))
    analysis.context_paths = set(map(format_path, ordered_paths)) - analysis.requested_paths
    if unlisted_sql and not analysis.requested_paths:
        raise UnavailableError(UNLISTED_SQL_REASON)
    records = reader.file_records.values()
    analysis.gaps = list(dict.fromkeys([*(gap for record in records for gap in record.gaps), *analysis.gaps]))
    analysis.ignore_comments = [comment for record in records for comment in record.ignore_comments]


def _filter_implied_evaluations(graphs: Sequence[FlowGraph]) -> None:
    """Keep an implied evaluation only if some program has a score, and none traces a score to its split."""
    metrics = [evaluation for graph in graphs for evaluation in graph.evaluations if evaluation.purpose == "metric"]
    scored_lines = {
        (subset.split_operation.location.path, subset.split_operation.location.line)
        for evaluation in metrics
        for subset in get_subsets(evaluation.rows)
    }
    for graph in graphs:
        graph.implied_evaluations = [
            evaluation
            for evaluation in graph.implied_evaluations
            if metrics and (evaluation.location.path, evaluation.location.line) not in scored_lines
        ]


def _build_graphs(
    runner: ProgramRunner,
    request: FlowRequest,
    analysis: FlowAnalysis,
    progress: Progress,
    programs: list[list[Script]],
) -> list[FlowGraph | None]:
    """Return the graph of each program, or None after an internal error. Gaps and errors are added to `analysis`."""
    results = runner.run_programs(programs, request.max_process_count, progress)
    analysis.gaps += [gap for result in results for gap in result.gaps]
    analysis.internal_errors += [result.internal_error for result in results if result.internal_error]
    return [result.graph for result in results]


def _build_chains(pipelines: Sequence[DvcPipeline], listed_paths: Sequence[Path], root: Path) -> list[list[Script]]:
    """Return the scripts of each ordered program. The last has `listed_paths`, and the pipelines that they extend."""
    other_chains, listed_chain, listed_path_set = [], list[Script](), set(listed_paths)
    for pipeline in pipelines:
        # A nested pipeline stays apart from the others, whose relative paths may collide with its own.
        is_only_pipeline = len(pipelines) == 1 and _has_any_script(pipeline.scripts, listed_path_set)
        if root / DVC_FILE_NAME in pipeline.files or is_only_pipeline:
            listed_chain += pipeline.scripts
        else:
            other_chains.append(pipeline.scripts)
    staged_paths = {script.path for pipeline in pipelines for script in pipeline.scripts}
    listed_chain += [Script(path) for path in dict.fromkeys(listed_paths) if path not in staged_paths]
    return [*other_chains, listed_chain]


def _has_any_script(scripts: Sequence[Script], paths: Collection[Path]) -> bool:
    return any(script.path in paths for script in scripts)


def _iter_code_files(directory: Path, track_dependency: DependencyCallback) -> Iterator[Path]:
    """Yield the code files and the unreadable directories under `directory`."""
    for path in walk_files(directory, SOURCE_SUFFIXES, track_dependency):
        if is_directory(path) or is_code_file(path):
            yield path
        else:  # An edit can turn prose into a notebook.
            track_dependency(path)


def _iter_declared_paths(spec: Spec, root: Path, track_dependency: DependencyCallback) -> Iterator[Path]:
    """Yield the files that the spec's `code` names, with directories and glob patterns expanded."""
    for index, entry in enumerate(spec.code):
        path = to_absolute_path(root / entry)
        base = next(ancestor for ancestor in (path, *path.parents) if "*" not in str(ancestor))
        if is_directory(base):
            paths = list(_iter_code_files(base, track_dependency))
        else:
            paths = [base] if is_file(base) else []
        if base != path:
            pattern = str(path.relative_to(base))  # Path.glob rejects some patterns, such as `a**`.
            matches = {base / name for name in iglob(pattern, root_dir=base, recursive=True)}  # noqa: PTH207
            can_match_nested = "**" in pattern or len(Path(pattern).parts) > 1
            paths = [file for file in paths if (can_match_nested if is_directory(file) else file in matches)]
        if not paths:
            problem = (
                f"there is no script, notebook or SQL file at {entry!r}. Paths are relative to the spec's directory."
            )
            raise spec.origin.build_error(("code", index), problem)
        yield from paths
