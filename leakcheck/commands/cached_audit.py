"""The audit that the CLI runs. A cache hit imports no numerical library."""

from contextlib import closing, suppress
from pathlib import Path

from leakcheck.core.cache_directory import CACHE_DIRECTORY_NAME
from leakcheck.core.errors import InputError
from leakcheck.core.inputs import DependencyTracker
from leakcheck.core.options import RunOptions
from leakcheck.core.progress import Progress
from leakcheck.engine import cache
from leakcheck.readers.data_files import find_audit_files, find_data_files, list_local_files
from leakcheck.results.result import Result
from leakcheck.spec.model import Spec
lazy from leakcheck.commands.allocator import retain_freed_memory
lazy from leakcheck.commands.audit import run_audit
lazy from leakcheck.commands.deferred_imports import defer_unused_imports
lazy from leakcheck.engine.providers import create_facts
lazy from leakcheck.output.rows import save_rows


def run_cached_audit(
    spec: Spec, options: RunOptions, progress: Progress, *, use_cache: bool, rows_path: Path | None
) -> Result:
    """Return the cached result, or run the audit and store it. Write the flagged rows to `rows_path`, if given."""
    # The cache holds neither private values nor flagged rows.
    entry_path = cache.compute_entry_path(spec, options) if use_cache and not options.show_values else None
    if entry_path and not rows_path and (result := cache.load_result(entry_path)):
        return result
    cache_path = spec.origin.directory / CACHE_DIRECTORY_NAME if use_cache else None
    retain_freed_memory()
    dependencies = DependencyTracker()
    # The files are hashed while the numerical libraries are imported. Loading reports a missing one.
    with suppress(InputError):
        reads_sources = "look-ahead" in set(options.select or ["look-ahead"]) - set(options.ignore)
        find_files = find_audit_files if reads_sources else find_data_files
        dependencies.prefetch_digests(list_local_files(find_files(spec, is_local_only=True)))
    defer_unused_imports()
    facts = create_facts(spec, options, progress=progress, cache_path=cache_path, dependencies=dependencies)
    with closing(facts):
        audit = run_audit(facts)
        if rows_path:
            progress.set_status("listing the rows")
            save_rows(audit.list_flagged_rows(), rows_path)
    # An object or a table may have been written during the audit.
    if entry_path and entry_path == cache.compute_entry_path(spec, options):
        cache.store_result(entry_path, audit.result, dependencies)
    return audit.result
