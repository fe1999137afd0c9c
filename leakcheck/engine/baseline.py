"""Baseline files, which record a project's existing findings so that only new ones fail a run."""

from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from leakcheck.core.atomic_write import save_text
from leakcheck.core.errors import InputError
from leakcheck.core.file_discovery import SOURCE_SUFFIXES, to_absolute_path
from leakcheck.core.inputs import format_path
from leakcheck.core.serialization import format_json
from leakcheck.core.uris import is_uri
from leakcheck.findings import SEVERITY_RANKS, SOURCE_FILE_UNIT, Finding, Severity, Skipped
from leakcheck.results.fingerprints import compute_fingerprints, find_repository_root, to_relative_path
from leakcheck.results.result import FixedFinding, Result

FORMAT_VERSION = 1
# Counts drift as data is added. A finding whose count has grown by more than this factor is new.
MAX_COUNT_GROWTH_RATIO = 2


class _Entry(Struct, frozen=True, omit_defaults=True):
    fingerprint: str
    rule: str
    severity: Severity
    message: str
    path: str | None = None
    count: int | None = None
    # The other source files that a code finding depends on, such as the caller that scores the model.
    related_paths: tuple[str, ...] = ()
    splits: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()

    def accepts_finding(self, finding: Finding) -> bool:
        """Return whether `finding` is no more severe, and not much larger, than when it was recorded."""
        has_grown = finding.count and self.count and finding.count > MAX_COUNT_GROWTH_RATIO * self.count
        return SEVERITY_RANKS[finding.severity] <= SEVERITY_RANKS[self.severity] and not has_grown


class _Header(Struct):
    leakcheck_baseline: int


class _Baseline(_Header):
    findings: list[_Entry]


def apply_baseline(result: Result, path: Path) -> Result:
    """Move the findings recorded at `path` to `result.baselined`, and list the entries that are fixed."""
    root, entries = find_repository_root(path.parent), _read_entries(path)
    fingerprints = compute_fingerprints(result.findings, root)
    baselined_mask = [
        fingerprint in entries and entries[fingerprint].accepts_finding(finding)
        for fingerprint, finding in zip(fingerprints, result.findings, strict=True)
    ]
    current_fingerprints = set(
        compute_fingerprints(result.all_findings, root)
    )  # An accepted finding has not been fixed.
    fixed_entries = [
        entry
        for fingerprint, entry in entries.items()
        if fingerprint not in current_fingerprints and _was_examined(entry, result, root)
    ]
    return replace(
        result,
        baseline_path=str(to_absolute_path(path)),
        findings=tuple(
            finding for finding, is_baselined in zip(result.findings, baselined_mask, strict=True) if not is_baselined
        ),
        baselined=tuple(
            finding for finding, is_baselined in zip(result.findings, baselined_mask, strict=True) if is_baselined
        ),
        fixed=tuple(FixedFinding(entry.rule, entry.path, entry.message) for entry in fixed_entries),
    )


def write_baseline(result: Result, path: Path) -> None:
    """Record the findings at `path`. Keep the entries for files and rules that this run did not fully examine."""
    root, previous_entries = find_repository_root(path.parent), _read_entries(path) if is_baseline(path) else {}
    entries = {
        fingerprint: entry for fingerprint, entry in previous_entries.items() if not _was_examined(entry, result, root)
    }
    for fingerprint, finding in zip(compute_fingerprints(result.findings, root), result.findings, strict=True):
        entries[fingerprint] = _build_entry(fingerprint, finding, root)
    sorted_entries = sorted(entries.values(), key=lambda entry: (entry.path or "", entry.rule, entry.fingerprint))
    save_text(path, format_json(_Baseline(FORMAT_VERSION, sorted_entries)))


def is_baseline(path: Path) -> bool:
    """Return whether `path` is a baseline file of any format version."""
    try:
        msgspec.json.decode(path.read_bytes(), type=_Header)
    except FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return False
    return True


def validate_baseline(path: Path) -> None:
    """Raise InputError unless `path` is a baseline that this version can read."""
    _read_entries(path)


def _build_entry(fingerprint: str, finding: Finding, root: Path) -> _Entry:
    path = finding.location.path
    related_paths = {related.path for related in finding.related if related.path and related.path != path}
    return _Entry(
        fingerprint,
        finding.rule,
        finding.severity,
        finding.message,
        path and to_relative_path(path, root),
        finding.count,
        tuple(sorted(to_relative_path(related, root) for related in related_paths)),
        finding.splits,
        finding.columns,
    )


def _was_examined(entry: _Entry, result: Result, root: Path) -> bool:
    """Return whether this run would have reported the finding of `entry` if it still existed."""
    if is_uri(entry.path):
        entry = msgspec.structs.replace(entry, path=None)  # Only a local file is listed among a result's inputs.
    if entry.path and _is_deleted(root / entry.path):
        return True
    if any(error.rule == entry.rule for error in result.internal_errors):
        return False
    path = entry.path and str(to_absolute_path(root / entry.path))
    if path and path not in result.checked_paths and all(path != digest.path for digest in result.inputs):
        return False
    examined = [report for report in result.examined if report.rule == entry.rule]
    related_paths = [
        str(to_absolute_path(root / related_path))
        for related_path in entry.related_paths
        if not _is_deleted(root / related_path)
    ]
    if all(any(required_path in report.paths for report in examined) for required_path in (path, *related_paths)):
        return True
    if (path or "").endswith(SOURCE_SUFFIXES) or all(report.unit == SOURCE_FILE_UNIT for report in examined):
        return False
    skips = [skip for skip in result.skipped if skip.rule == entry.rule and not skip.is_sampling]
    return all(path not in skip.paths if skip.paths else _is_about_other_data(skip, entry) for skip in skips)


def _is_about_other_data(skip: Skipped, entry: _Entry) -> bool:
    """Return whether `skip` is confined to columns, or splits, that `entry` does not name."""
    pairs = ((skip.columns, entry.columns), (skip.splits, entry.splits))
    return any(skipped and named and set(skipped).isdisjoint(named) for skipped, named in pairs)


def _is_deleted(path: Path) -> bool:
    """Return whether `path` is known not to exist. A file in an unreadable directory may still exist."""
    try:
        path.stat()
    except (OSError, ValueError) as error:
        return not isinstance(error, PermissionError)
    return False


def _read_entries(path: Path) -> dict[str, _Entry]:
    try:
        content = path.read_bytes()
        if (version := msgspec.json.decode(content, type=_Header).leakcheck_baseline) != FORMAT_VERSION:
            raise InputError(f"{format_path(path)}: this baseline has format {version}. Upgrade leakcheck to read it.")
        return {entry.fingerprint: entry for entry in msgspec.json.decode(content, type=_Baseline).findings}
    except FileNotFoundError:
        raise InputError(f"{format_path(path)}: no such baseline. Write one with `--write-baseline {path}`.") from None
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError, IsADirectoryError:
        raise InputError(
            f"{format_path(path)}: not a leakcheck baseline. Name another file, or remove this one first."
        ) from None
