"""Creates the root scope of a run, with the providers that are defined apart from their types."""

from pathlib import Path

from leakcheck.analysis.evaluation.losses import build_scorecard
from leakcheck.core.cache_directory import CacheDirectory
from leakcheck.core.facts import Facts
from leakcheck.core.inputs import DependencyTracker
from leakcheck.core.options import RunOptions
from leakcheck.core.progress import Progress
from leakcheck.execution.workers import ThreadWorkers, Workers
from leakcheck.spec.model import Spec
from leakcheck.splits.layouts import build_layout, plan_declared_backtests
from leakcheck.tables.table import InputFrames
lazy from leakcheck.execution.cluster import DaskWorkers


def create_facts(
    spec: Spec,
    options: RunOptions,
    frames: InputFrames | None = None,
    progress: Progress | None = None,
    cache_path: Path | None = None,
    dependencies: DependencyTracker | None = None,
) -> Facts:
    """Return the root scope of a run on data. No file is read until a fact needs it."""
    values = (spec, options, frames or InputFrames(), dependencies or DependencyTracker(), progress or Progress())
    providers = (_start_workers, build_layout, plan_declared_backtests, build_scorecard)
    return Facts(*values, CacheDirectory(cache_path), providers=providers)


def _start_workers(options: RunOptions) -> Workers:
    return DaskWorkers(options.scheduler, options.limits) if options.scheduler else ThreadWorkers(options.limits)
