"""The `check` command: runs the rules that need no data. Each file uses the spec in its nearest ancestor directory."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from leakcheck.core.errors import InputError
from leakcheck.core.facts import Facts
from leakcheck.core.file_discovery import (
    SOURCE_SUFFIXES,
    is_code_file,
    iter_directories_to_root,
    skip_tracking,
    to_absolute_path,
    walk_files,
)
from leakcheck.core.inputs import format_path
from leakcheck.core.options import RunOptions
from leakcheck.core.progress import Progress
from leakcheck.engine.runner import run_rules, sort_findings
from leakcheck.findings import SKIPPED_SOURCE_RULE, Finding, Skipped
from leakcheck.flow.builder import FlowRequest
from leakcheck.flow.dvc_discovery import DVC_FILE_NAME, DvcIndex
from leakcheck.results.result import Result
from leakcheck.spec import catalog
from leakcheck.spec.load import load_spec, resolve_spec_path
from leakcheck.spec.model import Spec
lazy from leakcheck.commands.spec_discovery import YAML_SUFFIXES, is_spec_file


def check_paths(
    paths: Sequence[Path], options: RunOptions, progress: Progress | None = None, max_process_count: int = 1
) -> Result:
    """Check the files and directories in `paths`, grouped into one project per spec, and merge the results."""
    catalog.validate_rule_names([*options.select, *options.ignore])
    entries = list(dict.fromkeys(_expand_directories(paths)))
    dvc_index = DvcIndex(path for path in entries if path.name == DVC_FILE_NAME)
    # A dvc.yaml that a directory walk found only orders scripts. A named one also requests them.
    named_paths = set(map(to_absolute_path, paths))
    files, specs, skip_reasons = _classify_paths(
        [path for path in entries if path.name != DVC_FILE_NAME or path in named_paths]
    )
    find_spec_path = cache(_find_spec_path)
    projects: dict[Path, list[Path]] = {path: [] for path in specs}
    for path in files:
        projects.setdefault(find_spec_path(path.parent), []).append(path)
    results = []
    for spec_path, project_files in projects.items():
        has_spec = spec_path.is_file()
        spec = specs.get(spec_path) or load_spec(spec_path if has_spec else None)
        if project_files or spec.pipeline or spec.code:
            request = FlowRequest(
                spec_path.parent, skip_tracking, tuple(project_files), spec_path in specs, dvc_index, max_process_count
            )
            results.append(run_rules(Facts(spec, options, request, progress or Progress()), ["flow"]))
        elif not files:
            skip_reasons.append(f"{format_path(spec_path)} is valid, but names no `code` or `pipeline` to check.")
    if not (projects or skip_reasons):
        skip_reasons.append("there is no script, notebook or spec here.")
    return _merge_results(results, skip_reasons, {str(path) for path in (*files, *specs)})


def _classify_paths(paths: Sequence[Path]) -> tuple[list[Path], dict[Path, Spec], list[str]]:
    """Return the code files and unreadable directories, the specs, and a skip reason for each other file."""
    files, specs, other_paths = [], {}, []
    for path in paths:
        if is_code_file(path) or path.name == DVC_FILE_NAME or path.is_dir():
            files.append(path)
        elif path.suffix in YAML_SUFFIXES and (spec := _try_load_spec(path)):
            specs[path] = spec
        else:
            other_paths.append(path)
    # The pre-commit hook passes every staged YAML and Markdown file, so these are reported only with no other input.
    if files or specs:
        other_paths = [path for path in other_paths if path.suffix not in (*YAML_SUFFIXES, *SOURCE_SUFFIXES)]
    reasons = [f"{format_path(path)} is not a script, a notebook or a leakcheck spec." for path in other_paths]
    return files, specs, reasons


def _expand_directories(paths: Sequence[Path]) -> Iterator[Path]:
    for path in map(to_absolute_path, paths):
        if path.is_dir():
            for entry in walk_files(path, (*SOURCE_SUFFIXES, *YAML_SUFFIXES), skip_tracking):
                is_input = is_spec_file if entry.suffix in YAML_SUFFIXES else is_code_file
                if entry.is_dir() or entry.name == DVC_FILE_NAME or is_input(entry):
                    yield entry
        elif path.is_file():
            yield path
        else:
            raise InputError(
                f"{format_path(path)}: no such file or directory. Name scripts, notebooks, specs or directories."
            )


def _try_load_spec(path: Path) -> Spec | None:
    """Return the spec at `path`, or None if it is another tool's YAML file."""
    try:
        spec = load_spec(path)
    except InputError:
        if is_spec_file(path):
            raise
        return None
    return spec if spec.pipeline or spec.code or is_spec_file(path) else None


def _find_spec_path(directory: Path) -> Path:
    """Return the nearest spec's path. If there is none, return a path beside dvc.yaml or in the repository root."""
    ancestors = list(iter_directories_to_root(directory))
    for ancestor in ancestors:
        if resolve_spec_path(ancestor).is_file():
            return resolve_spec_path(ancestor)
    roots = [ancestor for ancestor in ancestors if (ancestor / DVC_FILE_NAME).is_file() or (ancestor / ".git").exists()]
    return resolve_spec_path(roots[0] if roots else Path.cwd())


def _merge_results(results: Sequence[Result], skip_reasons: Sequence[str], checked_paths: set[str]) -> Result:
    examined = tuple(report for result in results for report in result.examined)
    examined_rules = {report.rule for report in examined}
    skipped = [Skipped(reason, SKIPPED_SOURCE_RULE) for reason in skip_reasons]
    # A skip with no paths means that its project had no input for the rule. Drop it if another project had some.
    skipped += [skip for result in results for skip in result.skipped if skip.paths or skip.rule not in examined_rules]
    return Result(
        findings=_deduplicate_findings(finding for result in results for finding in result.findings),
        skipped=tuple(dict.fromkeys(skipped)),
        examined=examined,
        internal_errors=tuple(dict.fromkeys(error for result in results for error in result.internal_errors)),
        accepted=_deduplicate_findings(finding for result in results for finding in result.accepted),
        checked_paths=tuple(sorted(checked_paths)),
    )


def _deduplicate_findings(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Keep one finding per rule and location, since several projects may import one module."""
    return tuple(sort_findings({(finding.rule, finding.location): finding for finding in findings}.values()))
