"""Lets the second hook of one pre-commit run omit the findings that the first has printed.

Omitted findings still count in the summary and the exit status, so a stale record cannot make a commit pass.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from leakcheck.core.errors import InputError
from leakcheck.findings import UNPARSED_CODE, Finding
lazy from leakcheck.core.atomic_write import save_text
lazy from leakcheck.results.fingerprints import find_repository_root

RECORD_FILE_NAME = "leakcheck-printed.json"

# The rule, severity, message, path, cell and line.
type _FindingKey = tuple[str, str, str, str | None, int | None, int]


class _Record(Struct):
    parent_process_id: int
    command: str
    keys: list[_FindingKey]


class PrintedFindings:
    """The findings in code that `command`, or the other hook of the same pre-commit process, has printed."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._record_path = _find_record_path() if os.environ.get("PRE_COMMIT") else None
        self._inherited_keys = self._take_record()
        self._keys = set(self._inherited_keys)

    def select_repeats(self, findings: Sequence[Finding]) -> list[Finding]:
        """Return those of `findings` that have been printed, and count the others as printed from now on."""
        keys = [_get_key(finding) for finding in findings]
        repeats = [finding for finding, key in zip(findings, keys, strict=True) if key in self._keys]
        self._keys.update(filter(None, keys))
        return repeats

    def save_record(self, status: int) -> None:
        """Leave the findings for the other hook, unless `status` is 0: pre-commit hides a passing hook's output."""
        if self._record_path and status and self._keys and not self._inherited_keys:
            record = _Record(os.getppid(), self._command, list(self._keys))
            with suppress(InputError):  # Without a record, the findings are only printed again.
                save_text(self._record_path, msgspec.json.encode(record).decode())

    def _take_record(self) -> list[_FindingKey]:
        """Delete the record, and return its keys if the other hook of this run wrote it."""
        with suppress(OSError, msgspec.DecodeError):
            if self._record_path:
                record = msgspec.json.decode(self._record_path.read_bytes(), type=_Record)
                self._record_path.unlink()
                if record.parent_process_id == os.getppid() and record.command != self._command:
                    return record.keys
        return []


def _get_key(finding: Finding) -> _FindingKey | None:
    location = finding.location
    if location.line is None and finding.rule != UNPARSED_CODE:
        return None
    return finding.rule, finding.severity, finding.message, location.path, location.cell, location.line or 0


def _find_record_path() -> Path | None:
    """Return a path in the Git directory. In a linked worktree, `.git` is a file that names that directory."""
    root = find_repository_root(Path())
    git_path = root / ".git"
    if git_path.is_file():
        git_path = root / os.fsdecode(git_path.read_bytes()).removeprefix("gitdir:").strip()
    return git_path / RECORD_FILE_NAME if git_path.is_dir() else None
