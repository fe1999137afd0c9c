"""Chooses the split method for the prediction task, and plans the split."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from leakcheck.analysis.overlap.must_link import MustLinkConstraints
from leakcheck.commands.split.assignment import (
    SplitAssignment,
    assign_by_backtests,
    assign_by_split_index,
    assign_by_time,
)
from leakcheck.commands.split.constraints import SplitConstraints
from leakcheck.core.errors import InputError
from leakcheck.core.facts import Facts, UnavailableError
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_count, format_list
from leakcheck.engine.providers import create_facts
from leakcheck.results.split_plan import BacktestSchedule, SplitPlan
from leakcheck.spec.backtests import MAX_BACKTESTS, BacktestSettings, WindowExtent
from leakcheck.spec.model import SPLIT_NAMES, Spec
from leakcheck.splits.backtests.plan import plan_backtests
from leakcheck.splits.backtests.schedule import build_schedule
from leakcheck.splits.declared_layout import MAX_FOLDS, DeclaredLayout
from leakcheck.splits.derived_layouts import merge_splits
from leakcheck.splits.layouts import resolve_backtest_settings
from leakcheck.splits.random_assignment import assign_random_splits
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping, GroupKeyFunction
from leakcheck.tables.layout import Layout
from leakcheck.tables.table import InputFrames
from leakcheck.tables.target import Target
from leakcheck.tables.time_columns import TimeColumns

DEFAULT_TEST_SIZE = WindowExtent(fraction=0.2)
# Each attempt adds the near-duplicates that crossed the previous attempt's split as constraints.
MAX_ATTEMPTS = 6


class SplitRequest(Struct, frozen=True):
    """The command-line options or Python arguments, which take precedence over the spec."""

    test_size: WindowExtent | None = None
    validation_size: WindowExtent | None = None
    fold_count: int | None = None
    stratify: bool = True
    is_from_python: bool = False

    def format_option(self, name: str) -> str:
        """Return the parameter `name` as the user wrote it."""
        return f"`{name}`" if self.is_from_python else f"--{name.replace('_', '-')}"

    def build_no_holdout_error(self) -> InputError:
        """Return the error for a request that holds out no rows."""
        test, validation, folds = map(self.format_option, ("test_size", "validation_size", "folds"))
        return InputError(f"Nothing would be held out. Give {test}, {validation} or {folds}.")


class SplitResult(Struct, frozen=True):
    """The plan to print, and the assignment to write."""

    plan: SplitPlan
    assignment: SplitAssignment
    # The facts of the rows that were split, as one segment.
    facts: Facts


def plan_split(
    spec: Spec, options: RunOptions, request: SplitRequest, frames: InputFrames | None = None
) -> SplitResult:
    """Merge train, validation and test, and split their rows again. With `backtests`, only train is split."""
    if not (spec.data.train or spec.data.table):
        raise spec.origin.build_error((), "there are no rows to split. Name them under `data.table`.")
    pooled_frames = InputFrames(
        {key: frame for key, frame in frames.by_source.items() if key != "deploy"} if frames else {}
    )
    declared_facts = create_facts(replace(spec, data=replace(spec.data, deploy=())), options, pooled_frames)
    declared_layout = declared_facts.get(DeclaredLayout).layout
    layout = merge_splits(declared_layout, *(SPLIT_NAMES[:1] if spec.backtests else SPLIT_NAMES[:3]))
    facts = declared_facts.derive(layout)
    constraints = SplitConstraints(facts.get(Grouping), facts.get(MustLinkConstraints))
    if declared_layout.comparisons and not spec.backtests:
        # Record linkage separates matches from similar rows best while the original splits are still apart.
        constraints = constraints.merge_links(declared_facts.get(MustLinkConstraints))
    for attempts_left in reversed(range(MAX_ATTEMPTS)):
        assignment, schedule = _assign_rows(facts, declared_layout, request, constraints.build_key_functions())
        if not (extended := attempts_left and constraints.extend_with_violations(facts, assignment)):
            break
        constraints = extended
    main_scheme, sizes = assignment.main_scheme, assignment.count_rows(assignment.main_scheme.split_names)
    splits = {split: sizes[split] for split in (*SPLIT_NAMES, "unused") if split in sizes}
    folds = {f"fold {fold}": row_count for fold, row_count in assignment.count_rows(main_scheme.fold_names).items()}
    method, unused = _get_method_name(facts, request, bool(schedule)), assignment.count_rows(main_scheme.unused_reasons)
    plan = SplitPlan(method, splits, folds, unused, schedule, constraints.format_notes(), options.seed)
    return SplitResult(plan, assignment, facts)


def _assign_rows(
    facts: Facts, declared_layout: Layout, request: SplitRequest, key_functions: Sequence[GroupKeyFunction]
) -> tuple[SplitAssignment, BacktestSchedule | None]:
    spec = facts.get(Spec)
    if spec.backtests or spec.predicts_later_period:
        return _split_by_time(
            facts, resolve_backtest_settings(spec, declared_layout) if spec.backtests else None, request, key_functions
        )
    return _split_randomly(facts, request, key_functions, _get_target(facts)), None


def _get_method_name(facts: Facts, request: SplitRequest, is_temporal: bool) -> str:
    is_grouped = bool(facts.get(Grouping).split_constraints)
    if is_temporal:
        return "group and time" if is_grouped else "time"
    return "group" if is_grouped else "stratified" if facts.get(Spec).target and request.stratify else "random"


def _get_target(facts: Facts) -> Target | None:
    spec = facts.get(Spec)
    try:
        return facts.get(Target) if spec.target else None
    except UnavailableError as reason:
        raise spec.origin.build_error(("target",), f"{reason}. Name another column, or none.") from None


def _split_by_time(
    facts: Facts,
    declared_settings: BacktestSettings | None,
    request: SplitRequest,
    key_functions: Sequence[GroupKeyFunction],
) -> tuple[SplitAssignment, BacktestSchedule]:
    spec, dataset = facts.get(Spec), facts.get(Dataset)
    if (request.fold_count or 0) > MAX_BACKTESTS:
        raise InputError(
            f"{request.format_option('folds')} is {request.fold_count:,}, but a split by time allows at most "
            f"{MAX_BACKTESTS} backtests."
        )
    _validate_size_units(request, facts.get(TimeColumns))
    has_backtests = bool(declared_settings or request.fold_count)
    default_settings = BacktestSettings(count=int(bool(request.validation_size)), holdout=DEFAULT_TEST_SIZE)
    settings = (declared_settings or BacktestSettings()) if has_backtests else default_settings
    settings = replace(
        settings,
        count=request.fold_count or settings.count,
        validation=request.validation_size or settings.validation,
        holdout=settings.holdout if request.test_size is None else request.test_size,
    )
    if not (has_backtests or request.validation_size or settings.holdout):
        raise request.build_no_holdout_error()
    plan = plan_backtests(dataset, spec, settings, facts.get(TimeColumns), key_functions, facts.get(RunOptions).seed)
    if has_backtests:
        return assign_by_backtests(dataset, plan), build_schedule(plan)
    assignment = assign_by_time(dataset, plan)
    requested = {"train": True, "validation": request.validation_size, "test": settings.holdout}
    assignment.require_rows(*(split for split, is_requested in requested.items() if is_requested))
    return assignment, build_schedule(plan)


def _validate_size_units(request: SplitRequest, time_columns: TimeColumns) -> None:
    """Reject a size without a unit here, so that the error names the flag and not a key of `backtests`."""
    for split, extent in {"validation": request.validation_size, "test": request.test_size}.items():
        if extent and extent.units and time_columns.time and time_columns.time.is_datetime:
            option, size = request.format_option(f"{split}_size"), f"{extent.units:g}"
            raise InputError(f"{option} needs a unit, as in {size}%, '{size} rows' or '{size} days'.")


def _split_randomly(
    facts: Facts, request: SplitRequest, key_functions: Sequence[GroupKeyFunction], target: Target | None
) -> SplitAssignment:
    spec, dataset, grouping = facts.get(Spec), facts.get(Dataset), facts.get(Grouping)
    if grouping.is_disjoint and not (grouping.columns or facts.get(MustLinkConstraints).group_keys):
        raise spec.origin.build_error(("predicts",), "a split for new groups needs `group`. Name its column.")
    if request.fold_count and not 2 <= request.fold_count <= MAX_FOLDS:
        raise InputError(
            f"{request.format_option('folds')} is {request.fold_count:,}. Ask for 2 to {MAX_FOLDS:,} folds."
        )
    requested = {
        "validation": request.validation_size,
        "test": DEFAULT_TEST_SIZE if request.test_size is None else request.test_size,
    }
    held_out_fractions = {
        split: _to_fraction(request.format_option(f"{split}_size"), extent, dataset.size([0]))
        for split, extent in requested.items()
        if extent
    }
    if not (held_out_fractions or request.fold_count):
        raise request.build_no_holdout_error()
    if sum(held_out_fractions.values()) >= 1:
        options = format_list([request.format_option(name) for name in ("test_size", "validation_size")])
        raise InputError(f"{options} take every row, which leaves none to train on. Reduce them.")
    train_fold_count = request.fold_count or 1
    fractions = np.array(
        [*[(1 - sum(held_out_fractions.values())) / train_fold_count] * train_fold_count, *held_out_fractions.values()]
    )
    split_indices = assign_random_splits(
        dataset, key_functions, fractions, target, request.stratify, facts.get(RunOptions).seed
    )
    if (nonempty_count := len(np.unique(split_indices[split_indices >= 0]))) < len(fractions):
        raise InputError(
            f"The rows fill only {format_count(nonempty_count, 'subset')} of {len(fractions)}, since each group and "
            "each set of duplicates stays together. Ask for fewer folds or larger sizes, or check `group`."
        )
    folds = [str(index + 1) for index in range(request.fold_count or 0)]
    return assign_by_split_index(dataset, split_indices, [*["train"] * train_fold_count, *held_out_fractions], folds)


def _to_fraction(option: str, extent: WindowExtent, row_count: int) -> float:
    if fraction := extent.fraction or (extent.row_count or 0) / row_count:
        return fraction
    raise InputError(f"This split is not by time, so give {option} as in 20% or '500 rows'.")
