"""Matches a path that is read with one that was written, when they differ only in a prefix that deployment supplies."""

from collections.abc import Iterable

_UNKNOWN_SUBSTRING = "\0"


def find_similar_paths(path: str, candidates: Iterable[str]) -> list[str]:
    """Return the `candidates` that may name the file `path`, and share the most trailing components with it."""
    file_name = path.rpartition("/")[2]
    if _UNKNOWN_SUBSTRING in file_name:
        return []
    counts = {other: _count_shared_components(path, other) for other in candidates if other.endswith(file_name)}
    max_count = max(counts.values(), default=0)
    return [other for other, count in counts.items() if count == max_count > 0]


def has_deployment_prefix(path: str) -> bool:
    """Return whether `path` is absolute, is a URL or starts with an unknown directory."""
    first_component = path.partition("/")[0]
    return not first_component or first_component.endswith(":") or _UNKNOWN_SUBSTRING in first_component


def _count_shared_components(path: str, other: str) -> int:
    """Return the length of the common suffix in components, or 0 if the rest shows that the files differ."""
    count = 0
    for left, right in zip(reversed(path.split("/")), reversed(other.split("/")), strict=False):
        if _UNKNOWN_SUBSTRING in left + right or left.endswith(":") or right.endswith(":"):
            return count
        if left != right:
            return 0
        count += 1
    return count if count > 1 or has_deployment_prefix(path) or has_deployment_prefix(other) else 0
