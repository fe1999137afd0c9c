"""Finding identifiers that are stable when lines move, and paths relative to the repository root."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
lazy import hashlib

from leakcheck.core.uris import is_uri
from leakcheck.findings import Finding


def find_repository_root(directory: Path) -> Path:
    """Return the root of the Git repository that contains `directory`, or else `directory` itself."""
    directory = directory.resolve()
    return next((ancestor for ancestor in (directory, *directory.parents) if (ancestor / ".git").exists()), directory)


def to_relative_path(path: str, root: Path) -> str:
    """Return `path` relative to `root`, in POSIX form. Symlinks are resolved in its directory only."""
    if is_uri(path):
        return path
    return Path(os.path.relpath(Path(path).parent.resolve() / Path(path).name, root)).as_posix()


def compute_fingerprints(findings: Sequence[Finding], root: Path) -> list[str]:
    """Return one `digest:occurrence` string per finding. Findings with equal digests are numbered in source order."""
    digest_counts: Counter[str] = Counter()
    fingerprints = {}
    for index in sorted(range(len(findings)), key=lambda index: _get_source_position(findings[index])):
        digest = hashlib.sha256(repr(_build_identity_key(findings[index], root)).encode()).hexdigest()[:16]
        digest_counts[digest] += 1
        fingerprints[index] = f"{digest}:{digest_counts[digest]}"
    return [fingerprints[index] for index in range(len(findings))]


def _get_source_position(finding: Finding) -> tuple[int, int]:
    return finding.location.cell or 0, finding.location.line or 0


def _build_identity_key(finding: Finding, root: Path) -> tuple[object, ...]:
    location = finding.location
    # Whitespace, quote style and a trailing comment are ignored, so that reformatting keeps the fingerprint.
    code = "".join((location.source or "").split(" #")[0].replace('"', "'").split())
    return (
        finding.rule,
        location.path and to_relative_path(location.path, root),
        code,
        finding.splits,
        finding.columns,
    )
