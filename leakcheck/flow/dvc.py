"""The scripts of a repository's dvc.yaml files, in the order in which DVC would run them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from graphlib import CycleError
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from leakcheck.core.errors import InputError
from leakcheck.core.file_discovery import to_absolute_path
from leakcheck.core.inputs import format_path
from leakcheck.findings import Location
from leakcheck.flow.documents import Script, SourceReader
from leakcheck.flow.dvc_templates import MAX_STAGE_COUNT, StageExpander, TemplateLimitError
from leakcheck.flow.gaps import AnalysisGap
from leakcheck.flow.ordering import sort_topologically
from leakcheck.flow.shell import iter_scripts
from leakcheck.spec.document import MAX_SPEC_BYTES, read_yaml_document

# A script is interpreted once for each of its command lines, up to this many.
MAX_RUNS_PER_SCRIPT = 32
# Listing the ancestors of a path takes time quadratic in its depth.
MAX_PATH_DEPTH = 64

type _PathEntries = list[str | dict[str, Any]]

_UNORDERED_CAUSE = "each script was analyzed alone"
_INVALID_PROBLEM = "gives no order of scripts. Try `dvc dag`."


class DvcPipeline(Struct):
    """The scripts of dvc.yaml files that are connected by their outputs, and the gaps in those files."""

    files: list[Path]
    scripts: list[Script] = field(default_factory=list)
    gaps: list[AnalysisGap] = field(default_factory=list)


class _Document(Struct):
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    vars: list[Any] = field(default_factory=list)


class _StageDefinition(Struct):
    cmd: str | list[str] = ""
    wdir: str = "."
    deps: _PathEntries = field(default_factory=list)
    outs: _PathEntries = field(default_factory=list)
    metrics: _PathEntries = field(default_factory=list)
    plots: _PathEntries = field(default_factory=list)


class _Stage(Struct):
    file: Path
    scripts: list[Script]
    dependencies: list[Path]
    outputs: list[Path]


def read_pipelines(files: Sequence[Path], reader: SourceReader) -> list[DvcPipeline]:
    """Return the pipelines of the dvc.yaml `files`. Unconnected files stay apart, since relative paths may collide."""
    pipelines = {file: DvcPipeline([file]) for file in files}
    stages = [stage for file in files for stage in _read_stages(file, reader, pipelines[file].gaps)]
    for producers, consumers in _list_links(stages):
        first_file, *other_files = dict.fromkeys(stages[index].file for index in (*consumers, *producers))
        for other_file in other_files:
            if (pipeline := pipelines[first_file]) is not (other := pipelines[other_file]):
                pipeline.files += other.files
                pipeline.gaps += other.gaps
                pipelines |= dict.fromkeys(other.files, pipeline)
    distinct_pipelines = [pipeline for file, pipeline in pipelines.items() if file == pipeline.files[0]]
    for pipeline in distinct_pipelines:
        _add_scripts(pipeline, [stage for stage in stages if pipelines[stage.file] is pipeline])
    return distinct_pipelines


def _add_scripts(pipeline: DvcPipeline, stages: list[_Stage]) -> None:
    try:
        sorted_stages = _sort_stages(stages)
    except CycleError:
        pipeline.gaps.append(_build_gap(pipeline.files[0], _UNORDERED_CAUSE, _INVALID_PROBLEM))
        return
    run_counts: Counter[Path] = Counter()
    for script in dict.fromkeys(script for stage in sorted_stages for script in stage.scripts):
        run_counts[script.path] += 1
        if run_counts[script.path] <= MAX_RUNS_PER_SCRIPT:
            pipeline.scripts.append(script)
        elif run_counts[script.path] == MAX_RUNS_PER_SCRIPT + 1:
            cause = f"only {MAX_RUNS_PER_SCRIPT} command lines of {format_path(script.path)} were analyzed"
            pipeline.gaps.append(_build_gap(pipeline.files[0], cause, "loop over its settings in the script"))


def _read_stages(file: Path, reader: SourceReader, gaps: list[AnalysisGap]) -> list[_Stage]:
    """Return the expanded stages of `file`. If it is invalid, append to `gaps` and return none."""
    expander = StageExpander(file.parent, reader.track_dependency)
    try:
        document = msgspec.convert(read_yaml_document(file)[0], _Document)
        definitions = msgspec.convert(expander.expand_stages(document.stages, document.vars), list[_StageDefinition])
        stages = [_build_stage(definition, file, reader) for definition in definitions]
    except InputError as error:
        problem = str(error).removeprefix(format_path(file)).lstrip(":, ")
    except TemplateLimitError:
        problem = f"keep its expansion within {MAX_STAGE_COUNT:,} stages and {MAX_SPEC_BYTES:,} characters"
    except ValueError, RecursionError:  # Not a pipeline, or an invalid command or path.
        problem = _INVALID_PROBLEM
    else:
        if expander.unresolved_names:
            cause = f"the variable {expander.unresolved_names[0]!r:.60} has no value"
            gaps.append(_build_gap(file, cause, "define it in params.yaml or under `vars`"))
        return stages
    gaps.append(_build_gap(file, _UNORDERED_CAUSE, problem))
    return []


def _build_gap(file: Path, cause: str, fix: str) -> AnalysisGap:
    return AnalysisGap(Location(format_path(file)), cause, fix, None)


def _build_stage(definition: _StageDefinition, file: Path, reader: SourceReader) -> _Stage:
    directory = to_absolute_path(file.parent / definition.wdir)
    commands = [definition.cmd] if isinstance(definition.cmd, str) else definition.cmd
    return _Stage(
        file,
        [script for command in commands for script in iter_scripts(command, directory, file.parent, reader.has_file)],
        list(_iter_paths(directory, definition.deps)),
        list(_iter_paths(directory, [*definition.outs, *definition.metrics, *definition.plots])),
    )


def _iter_paths(directory: Path, entries: _PathEntries) -> Iterator[Path]:
    """Yield the absolute paths of `entries`. Each is a name, or a mapping from names to their options."""
    for entry in entries:
        for name in [entry] if isinstance(entry, str) else entry:
            if len((path := to_absolute_path(directory / name)).parts) > MAX_PATH_DEPTH:
                raise ValueError(f"a path has over {MAX_PATH_DEPTH} components")
            yield path


def _list_links(stages: list[_Stage]) -> list[tuple[set[int], set[int]]]:
    """Return pairs of producers and consumers. Each producer outputs a consumer's dependency, or a path around it."""
    # The key is a path, and whether the outputs are under that path rather than equal to it.
    producers: dict[tuple[Path, bool], set[int]] = defaultdict(set)
    consumers: dict[tuple[Path, bool], set[int]] = defaultdict(set)
    for index, stage in enumerate(stages):
        for output in stage.outputs:
            for key in ((output, False), *((parent, True) for parent in output.parents)):
                producers[key].add(index)
        for dependency in stage.dependencies:
            for key in ((dependency, True), *((path, False) for path in (dependency, *dependency.parents))):
                consumers[key].add(index)
    return [(producers[key], indices) for key, indices in consumers.items() if key in producers]


def _sort_stages(stages: list[_Stage]) -> list[_Stage]:
    """Return `stages` in dependency order. Raises `CycleError`.

    Each link is a node that precedes the stages, since an edge for each pair would take quadratic time.
    """
    links = _list_links(stages)
    offset = len(links)
    predecessors = [set[int]() for _ in range(offset + len(stages))]
    for link_index, (producers, consumers) in enumerate(links):
        # A stage may read its own output. If two stages do so through one link, they form a cycle.
        reentrant_index = min(producers & consumers, default=None)
        predecessors[link_index] = {offset + index for index in producers}
        for index in consumers:
            is_reentrant = index == reentrant_index
            predecessors[offset + index] |= (
                predecessors[link_index] - {offset + index} if is_reentrant else {link_index}
            )
    return [stages[index - offset] for index in sort_topologically(predecessors) if index >= offset]
