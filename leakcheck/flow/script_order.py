"""Infers the order of separate scripts from the files that one writes and another reads."""

from collections import defaultdict
from collections.abc import Mapping
from os.path import commonpath
from pathlib import Path, PurePosixPath

from leakcheck.core.file_discovery import is_directory, is_file
from leakcheck.findings import Location
from leakcheck.flow.file_matching import find_similar_paths, has_deployment_prefix
from leakcheck.flow.graph import SAVED_MODEL_KEY, ScriptTrace

# The directories whose subdirectories are the stages of one pipeline.
_STAGE_DIRECTORIES = ("components", "dags", "stages", "steps", "tasks")
# The files that mark the root of one project or package.
_PROJECT_FILES = ("__init__.py", "pyproject.toml", "setup.py", "requirements.txt", "MLproject", "Dockerfile")

# The scripts that write each path, grouped by its last component, which similar paths share.
type _WriterIndex = defaultdict[str, defaultdict[str, list[Path]]]


def find_script_chains(traces: Mapping[Path, ScriptTrace]) -> list[list[Path]]:
    """Return each script that uses a model, preceded by the scripts that write its inputs, in execution order.

    `traces` come from interpreting each script alone. A chain that another contains is omitted.
    """
    writers: _WriterIndex = defaultdict(lambda: defaultdict(list))
    for path, trace in traces.items():
        for key in trace.written_files:
            writers[key.rpartition("/")[2]][key].append(path)
    predecessors = {path: _list_predecessors(path, writers, traces) for path in traces}
    chains = [_list_chain(path, predecessors) for path, trace in traces.items() if trace.fits or trace.evaluations]
    maximal_chains, chained_paths = [], set[Path]()
    for chain in sorted(chains, key=len, reverse=True):
        if len(chain) > 1 and chain[-1] not in chained_paths:
            maximal_chains.append(chain)
            chained_paths.update(chain)
    return maximal_chains


def _list_predecessors(reader: Path, writer_index: _WriterIndex, traces: Mapping[Path, ScriptTrace]) -> list[Path]:
    """Return the scripts that write the inputs of `reader`, by the same path or else by a similar one."""
    trace, predecessors = traces[reader], list[Path]()
    has_loaded_model_score = any(
        evaluation.purpose == "metric" and not evaluation.fit.is_observed for evaluation in trace.evaluations
    )
    for key in trace.input_files:
        if key == SAVED_MODEL_KEY and not has_loaded_model_score:
            continue
        writers = writer_index[key.rpartition("/")[2]]
        other_keys = [other_key for other_key, paths in writers.items() if paths != [reader]]
        locations = {
            path: traces[path].written_files[other_key]
            for other_key in ([key] if key in other_keys and "\0" not in key else find_similar_paths(key, other_keys))
            for path in writers.get(other_key, ())
            if path != reader and _can_share_file(key, path, reader)
        }
        predecessors += filter(None, [_choose_writer(reader, locations, traces)])
    return predecessors


def _choose_writer(reader: Path, locations: Mapping[Path, Location], traces: Mapping[Path, ScriptTrace]) -> Path | None:
    """Return the script that writes a file for `reader`, or None unless one statement among `locations` does."""
    # A notebook that writes the same file as a script is that script's prototype.
    candidates = [path for path in locations if path.suffix == reader.suffix] or list(locations)
    if len({locations[path] for path in candidates}) > 1:
        candidates = _select_same_variant(reader, candidates)
    if len({locations[path] for path in candidates}) != 1:
        return None
    return min(candidates, key=lambda path: (len(traces[path].written_files), len(traces[path].source_paths)))


def _select_same_variant(reader: Path, writers: list[Path]) -> list[Path]:
    """Return `prep_local` for `train_local` and `prep` for `train`, if `writers` are variants of one script."""
    words = {path: set(path.stem.split("_")) for path in writers}
    shared_words = set.intersection(*words.values())
    if shared_words not in words.values():
        return writers
    reader_variant = (set.union(*words.values()) - shared_words).intersection(reader.stem.split("_"))
    return [path for path in writers if words[path] - shared_words == reader_variant]


def _can_share_file(key: str, writer: Path, reader: Path) -> bool:
    """Return whether the relative path `key` names one file for both scripts. A repository may hold many projects."""
    if writer.parent == reader.parent or PurePosixPath(key).is_absolute():
        return True
    common_directory = Path(commonpath([writer, reader]))
    is_one_package = "src" in common_directory.parts[-3:] or common_directory.name in _STAGE_DIRECTORIES
    if has_deployment_prefix(key):
        return is_one_package or any(is_file(common_directory / name) for name in _PROJECT_FILES)
    first_component = key.partition("/")[0]
    if any((path.parent / first_component).exists() for path in (writer, reader) if path.parent != common_directory):
        return False
    return (
        is_one_package
        or is_file(common_directory / "__init__.py")
        or is_directory(common_directory / first_component)
        or ("/" in key and common_directory in (writer.parent, reader.parent))
    )


def _list_chain(script: Path, predecessors: Mapping[Path, list[Path]]) -> list[Path]:
    """Return the transitive predecessors of `script` and then `script`, in postorder. A back edge is ignored."""
    chain, visited, stack = [], {script}, [(script, iter(predecessors[script]))]
    while stack:
        if predecessor := next((path for path in stack[-1][1] if path not in visited), None):
            visited.add(predecessor)
            stack.append((predecessor, iter(predecessors[predecessor])))
        else:
            chain.append(stack.pop()[0])
    return chain
