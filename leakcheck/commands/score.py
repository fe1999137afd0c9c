"""`score`: each model's losses beside the baseline's, on the test set only when it is unlocked."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
lazy from sklearn.base import is_classifier

from leakcheck.analysis.evaluation.evaluator import REFERENCE_MODEL_NAME, EvaluationOptions, SplitPredictions
from leakcheck.analysis.evaluation.holdout import HoldoutHistory, build_holdout_evaluation
from leakcheck.analysis.evaluation.holdout_record import (
    get_holdout_record_path,
    read_holdout_record,
    write_holdout_record,
)
from leakcheck.analysis.evaluation.naive_forecasts import NaiveForecasts
from leakcheck.analysis.evaluation.predictions import MeanPredictor
from leakcheck.commands.python_inputs import add_input_coverage
from leakcheck.core.errors import InputError
from leakcheck.core.facts import Facts, UnavailableError
from leakcheck.core.options import RunOptions
from leakcheck.core.text import format_list
from leakcheck.engine.providers import create_facts
from leakcheck.engine.runner import run_rules
from leakcheck.results.result import Result
from leakcheck.results.scorecard import Scorecard
from leakcheck.spec.backtests import MAX_BACKTESTS, BacktestSettings
from leakcheck.spec.model import Spec
from leakcheck.splits.backtests.plan import BacktestPlan
from leakcheck.splits.declared_layout import MAX_FOLDS
from leakcheck.splits.derived_layouts import (
    build_fold_comparisons,
    get_segments_by_position,
    merge_splits,
    split_train_segment,
)
from leakcheck.splits.random_assignment import assign_random_splits
from leakcheck.splits.splitter_layout import SplitterLayout
from leakcheck.stats.arrays import Floats
from leakcheck.stats.hashing import hash_numbers
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset, build_dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.layout import UNUSED_SEGMENT, Layout, Segment
from leakcheck.tables.rows import Rows
from leakcheck.tables.table import InputFrames, Table
from leakcheck.tables.target import MAX_TARGET_CLASSES, Target

SCORING_RULES = ("overfit", "no-better-than-baseline", "unequal-comparison", "holdout-reused")
DEFAULT_FOLD_COUNT = 5
_REFERENCE_MODEL_NOTE = (
    "`reference` is leakcheck's own quick model. To score yours, set `predictions`, or `models` in Python."
)


class ScoringRun(NamedTuple):
    """The scores, and the result of `SCORING_RULES`."""

    scorecard: Scorecard
    result: Result
    dataset: Dataset
    # None unless this run added an evaluation to the holdout record.
    holdout_record_path: Path | None


def run_scoring(
    spec: Spec,
    seed: int,
    scoring: EvaluationOptions,
    folds: int | None,
    frames: InputFrames | None = None,
    show_values: bool = False,
) -> ScoringRun:
    """Score the models and run the rules on predictions. `folds` is the number of folds or backtests to create."""
    ignored_rules = [name for name, setting in spec.rules.items() if setting.severity == "ignore"]
    has_user_models = bool(spec.predictions or scoring.estimators)
    if not has_user_models:
        ignored_rules.append("overfit")  # The user cannot act on overfitting by the reference model.
    options = RunOptions(select=SCORING_RULES, ignore=tuple(ignored_rules), seed=seed, show_values=show_values)
    try:
        facts, notes = _derive_scoring_scope(create_facts(spec, options, frames), scoring, folds)
        scorecard, splits = facts.get(Scorecard), facts.get(SplitPredictions)
        if not (spec.predictions or splits.held_out):
            raise UnavailableError(_explain_no_held_out_rows(facts.get_optional(BacktestPlan), facts.get(Grouping)))
        record_path = _record_holdout_evaluation(facts) if scoring.is_test_unlocked else None
    except UnavailableError as reason:
        raise spec.origin.build_error((), f"nothing can be scored: {reason}.") from None
    if plan := facts.get_optional(BacktestPlan):
        skipped = [backtest.name for backtest in plan.backtests if not plan.is_runnable(backtest)]
        notes += [f"Not run, for too few rows: {format_list(skipped)}."] if skipped else []
    if spec.horizon is not None and not scorecard.naive_models:
        try:
            facts.get(NaiveForecasts)
        except UnavailableError as reason:
            notes.append(f"There is no naive forecast: {reason}.")
    if any(score.model == REFERENCE_MODEL_NAME for score in scorecard.scores) and not has_user_models:
        notes.append(_REFERENCE_MODEL_NOTE)
    if scorecard.series_scores and not show_values:
        notes.append("Series are identified by their first scored row. Show their names with --show-values.")
    if (
        scorecard.is_holdout_locked
        and not facts.get(MeanPredictor).row_counts[list(facts.get(Layout).parts_of("test"))].any()
    ):
        scorecard = replace(scorecard, is_holdout_locked=False)
        notes.append(f"The test set has no values of {spec.target}, so it cannot be scored.")
    scorecard = replace(scorecard, notes=(*notes, *scorecard.notes))
    result = add_input_coverage(facts, run_rules(facts, ["data"]))
    return ScoringRun(scorecard, result, facts.get(Dataset), record_path)


def _explain_no_held_out_rows(plan: BacktestPlan | None, grouping: Grouping) -> str:
    if not plan and len(grouping.split_constraints) > 1:
        return (
            f"{format_list(grouping.columns)} together connect all rows, so no fold can keep each of them whole; "
            "list under `group` only the columns whose values are new at prediction time"
        )
    if not plan:
        return "the rows with a target value are all in one fold or one group; check `fold_column` and `group`"
    if any(plan.count_excluded_rows(backtest)["seen_before"] for backtest in plan.backtests):
        return "no backtest has enough rows of new groups; for known groups, set `predicts: later-period`"
    return "no backtest has enough rows; see them with `leakcheck split --folds 1`, and set `backtests`"


def _derive_scoring_scope(facts: Facts, scoring: EvaluationOptions, fold_count: int | None) -> tuple[Facts, list[str]]:
    """Return the scope to score in, and notes on any folds that it adds.

    A model that can be refitted is cross-validated, unless the spec already holds out development rows.
    """
    spec, layout, target = facts.get(Spec), facts.get(Layout), _resolve_target(facts, scoring)
    derive_scope = partial(facts.derive, facts.get(Table), scoring, target)
    if folds := facts.get_optional(SplitterLayout):
        if fold_count is not None:
            raise InputError("`folds` and `cv` are mutually exclusive. Keep one of them.")
        note = f"Only the first {folds.fold_count:,} folds of `cv` were scored. Pass the others in another call."
        return derive_scope(layout, folds), [note] if folds.is_truncated else []
    has_folds = bool(spec.backtests or spec.data.fold_column)
    if fold_count is not None and (has_folds or spec.predictions):
        cause = "the spec declares its own folds" if has_folds else "saved predictions cannot be refitted"
        raise InputError(f"`folds` is {fold_count}, but {cause}. Omit `folds`.")
    if has_folds or spec.predictions or (fold_count is None and "validation" in layout.splits):
        plans = [facts.get(BacktestPlan)] if spec.backtests else []
        return derive_scope(layout, *plans), []
    min_folds, max_folds = (1, MAX_BACKTESTS) if spec.predicts_later_period else (2, MAX_FOLDS)
    if fold_count is not None and not min_folds <= fold_count <= max_folds:
        raise InputError(f"`folds` is {fold_count}, which is out of range. Use {min_folds} to {max_folds:,} folds.")
    if spec.predicts_later_period:
        note = "The backtests were planned from the data. Set `backtests` to choose them."
        return derive_scope(replace(spec, backtests=BacktestSettings(count=fold_count))), [note]
    grouping = facts.get(Grouping)
    constraint = f", keeping each {format_list(grouping.columns)} whole" if grouping.split_constraints else ""
    note = f"The training rows were split into folds{constraint}."
    return derive_scope(_build_fold_layout(facts, target, fold_count or DEFAULT_FOLD_COUNT)), [note]


def _build_fold_layout(facts: Facts, target: Target, fold_count: int) -> Layout:
    """Return the layout with its training rows split into stratified folds that keep groups whole."""
    layout, constraints = facts.get(Layout), facts.get(Grouping).split_constraints
    dataset = build_dataset(facts.get(Table), merge_splits(layout, "train"))
    fold_ids = assign_random_splits(dataset, constraints, np.ones(fold_count), target, True, facts.get(RunOptions).seed)
    segments = [Segment("train", f"fold {index + 1}") for index in range(fold_count)]
    segment_ids = np.array([*range(fold_count), UNUSED_SEGMENT], np.int16)
    get_fold_ids = partial(get_segments_by_position, fold_ids.astype(np.int16))
    return split_train_segment(layout, segments, build_fold_comparisons(segments), get_fold_ids, segment_ids)


def _resolve_target(facts: Facts, scoring: EvaluationOptions) -> Target:
    """Return the target, with a numeric one reinterpreted as classes if the estimators are classifiers."""
    target = facts.get(Target)
    classifier_flags = [is_classifier(estimator) for estimator in scoring.estimators.values()]
    has_classifier, has_regressor = any(classifier_flags), not all(classifier_flags)
    if target.task == "multiclass" and has_regressor:
        raise InputError(f"{target.name!r} holds classes, which a regressor cannot predict. Use a classifier.")
    if target.task != "numeric" or not has_classifier:
        return target
    values = np.unique(np.concatenate(facts.get(Dataset).scan(partial(_find_distinct_values, target), [target.name])))
    if has_regressor or len(values) > MAX_TARGET_CLASSES:
        raise InputError(
            f"{target.name!r} cannot be both categorical and continuous. Score classifiers only on classes."
        )
    return Target(target.name, "multiclass", tuple(f"{value:g}" for value in values), hash_numbers(values))


def _find_distinct_values(target: Target, rows: Rows) -> Floats:
    y = target.read_values(rows)
    return np.unique(y[~np.isnan(y)])[: MAX_TARGET_CLASSES + 1]


def _record_holdout_evaluation(facts: Facts) -> Path | None:
    """Add this evaluation to the record, if it is new. This precedes all output, so no test score goes unrecorded."""
    history, test_set = facts.get(HoldoutHistory), facts.get(SplitPredictions).test
    if not (test_set and history.models):
        raise UnavailableError("no test row has both a target value and a prediction")
    if history.is_recorded():
        return None
    path = get_holdout_record_path(facts.get(Spec))
    evaluation = build_holdout_evaluation(test_set, facts.get(Dataset), facts.get(Target), facts.get(Columns))
    write_holdout_record(path, [*read_holdout_record(path), evaluation])
    return path
