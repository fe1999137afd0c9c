"""Compares the test set and its predictions with the holdout record, to detect reuse by a changed model."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

import numpy as np
from msgspec import Struct

from leakcheck.analysis.evaluation.evaluator import (
    EvaluationOptions,
    Evaluator,
    PredictionSet,
    SplitPredictions,
    get_outer_fold,
)
from leakcheck.analysis.evaluation.holdout_record import (
    HoldoutEvaluation,
    HoldoutFingerprint,
    ModelFingerprint,
    get_holdout_record_path,
    read_holdout_record,
)
from leakcheck.core.facts import Lazy, UndeclaredError, fact
from leakcheck.core.inputs import DependencyTracker
from leakcheck.models.development import select_labeled_rows
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats, Hashes, Ints
from leakcheck.stats.hashing import mix_hash
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.rows import Rows
from leakcheck.tables.target import Target

# Features often change with the model, so one unchanged high-cardinality column is enough to identify the rows.
MAX_FINGERPRINT_COLUMNS = 12
MIN_DISTINCT_VALUES = 20
# The size of the bottom-k sketch of row hashes.
SKETCH_SIZE = 32
# With fewer distinct rows, a new test set would share sketch keys by chance.
MIN_DISTINCT_FRACTION = 0.9
# Two test sets match if the larger contains this fraction of the smaller, estimated from at least this many keys.
MIN_OVERLAP_FRACTION = 0.5
MIN_SHARED_SKETCH_KEYS = 3
# Relative to the typical error: above the numerical noise of a rerun, and below any change of model.
MOMENT_TOLERANCE = 1e-5
ERROR_TOLERANCE = 1e-3
# The quantile that defines the typical error. It is high, since a confident classifier's errors are mostly near 0.
ERROR_SCALE_QUANTILE = 0.9


class PriorEvaluation(Struct, frozen=True):
    """A recorded evaluation on the current test rows, and the current models whose predictions it matches."""

    evaluation: HoldoutEvaluation
    unchanged_models: frozenset[str]


class HoldoutHistory(Struct, frozen=True):
    """The recorded evaluations of the current test set, the oldest first."""

    prior_evaluations: tuple[PriorEvaluation, ...]
    # The current models that predict the test rows.
    models: tuple[str, ...]
    row_count: int
    # Recorded evaluations that share no column with the current test set.
    incomparable_count: int = 0

    def list_changed_models(self) -> list[str]:
        """Return the models that differ from those of the first evaluation, the only unbiased one."""
        if not self.prior_evaluations:
            return []
        first, *later = self.prior_evaluations
        if self.models:
            return [model for model in self.models if model not in first.unchanged_models]
        # Without current predictions, use the record, which grows only when a model is new.
        return list(dict.fromkeys(model for prior in later for model in prior.evaluation.models))

    def is_recorded(self) -> bool:
        """Return whether the record already has the predictions of every current model."""
        return all(any(model in prior.unchanged_models for prior in self.prior_evaluations) for model in self.models)


class _HashedTestSet(Struct, frozen=True):
    """The labeled test rows, hashed over the target and some columns."""

    positions: Ints
    row_hashes: Hashes
    column_digests: dict[str, str]

    def sort_distinct_keys(self) -> tuple[Hashes, Ints]:
        """Return the distinct row hashes in ascending order, and a row position for each. Empty if many repeat."""
        keys, first_indices = np.unique(self.row_hashes, return_index=True)
        count = len(keys) if len(keys) >= MIN_DISTINCT_FRACTION * len(self.row_hashes) else 0
        return keys[:count], self.positions[first_indices[:count]]


class _FingerprintMatch(Struct, frozen=True):
    is_identical: bool
    # The recorded sketch keys that are still in the test set, and their current row positions.
    sketch_indices: Ints
    positions: Ints


@fact
def load_holdout_history(
    dataset: Dataset,
    spec: Spec,
    scoring: EvaluationOptions,
    dependencies: DependencyTracker,
    lazy_target: Lazy[Target],
    lazy_columns: Lazy[Columns],
    splits: Lazy[SplitPredictions],
    evaluator: Lazy[Evaluator],
) -> HoldoutHistory:
    """Read the holdout record, and match it against the current test rows and predictions."""
    if not (test_fold := get_outer_fold(dataset.layout, "test")):
        raise UndeclaredError("there is no test set; add `data.test`, or `backtests` with a holdout")
    dependencies.track_dependency(get_holdout_record_path(spec))
    evaluations = read_holdout_record(get_holdout_record_path(spec))
    if not (evaluations or scoring.is_test_unlocked):
        return HoldoutHistory((), (), 0)
    target, columns = lazy_target.get(), lazy_columns.get()
    matches = [
        (evaluation, match)
        for evaluation in evaluations
        if (match := _match_fingerprint(evaluation.rows, dataset, target, columns))
    ]
    test_set = splits.get().test
    if matches and test_set is None and spec.predictions and not scoring.estimators:
        # These rows were scored before, and their predictions are only compared with the record.
        test_set = evaluator.get().predict_fold(test_fold, np.inf)
    errors_by_model = _compute_signed_errors(test_set) if test_set else {}
    prior_evaluations = []
    for evaluation, match in matches:
        unchanged_models = frozenset(
            model
            for model, errors in errors_by_model.items()
            if test_set and _is_model_recorded(errors, test_set, evaluation, match)
        )
        prior_evaluations.append(PriorEvaluation(evaluation, unchanged_models))
    row_count = dataset.size(test_fold.held_out_segments)
    incomparable_count = sum(not _find_shared_columns(evaluation.rows, dataset, columns) for evaluation in evaluations)
    return HoldoutHistory(tuple(prior_evaluations), tuple(errors_by_model), row_count, incomparable_count)


def build_holdout_evaluation(
    test_set: PredictionSet, dataset: Dataset, target: Target, columns: Columns
) -> HoldoutEvaluation:
    """Return the record entry for `test_set`, which must have every labeled test row."""
    roles = ("feature", "id", "group", "time", "outcome_time", "feature_time")
    candidates = [column for column in columns if column.role in roles and dataset.has_column("test", column.name)]
    candidates.sort(key=lambda column: -column.distinct_count)
    names = [column.name for column in candidates[:MAX_FINGERPRINT_COLUMNS]]
    hashed = _hash_test_set(dataset, target, names or [target.name])
    keys, positions = (array[:SKETCH_SIZE] for array in hashed.sort_distinct_keys())
    indices = np.searchsorted(test_set.positions, positions)
    models = {
        model: ModelFingerprint(
            _compute_moments(errors, test_set.target_values), " ".join(f"{error:.6g}" for error in errors[indices])
        )
        for model, errors in _compute_signed_errors(test_set).items()
    }
    sketch_keys = " ".join(f"{key:x}" for key in keys.tolist())
    fingerprint = HoldoutFingerprint(len(hashed.row_hashes), hashed.column_digests, sketch_keys)
    return HoldoutEvaluation(datetime.now(UTC).isoformat(timespec="seconds"), fingerprint, models)


def _find_shared_columns(recorded: HoldoutFingerprint, dataset: Dataset, columns: Columns) -> list[str]:
    return [name for name in recorded.column_digests if name in columns.by_name and dataset.has_column("test", name)]


def _match_fingerprint(
    recorded: HoldoutFingerprint, dataset: Dataset, target: Target, columns: Columns
) -> _FingerprintMatch | None:
    """Return None unless the current test rows equal the recorded ones, or mostly overlap them."""
    if not (names := _find_shared_columns(recorded, dataset, columns)):
        return None
    hashed = _hash_test_set(dataset, target, names)
    unchanged = [name for name in names if hashed.column_digests[name] == recorded.column_digests[name]]
    is_identical = unchanged == names or any(columns[name].distinct_count >= MIN_DISTINCT_VALUES for name in unchanged)
    keys, positions = hashed.sort_distinct_keys()
    recorded_keys = np.array(recorded.parse_sketch_keys(), np.uint64)
    _, sketch_indices, key_indices = np.intersect1d(recorded_keys, keys, assume_unique=True, return_indices=True)
    comparable_count = min(len(recorded_keys), int(np.searchsorted(keys, recorded_keys.max(initial=0), side="right")))
    overlaps = len(sketch_indices) >= max(MIN_SHARED_SKETCH_KEYS, MIN_OVERLAP_FRACTION * comparable_count)
    return _FingerprintMatch(is_identical, sketch_indices, positions[key_indices]) if is_identical or overlaps else None


def _is_model_recorded(
    errors: Floats, test_set: PredictionSet, evaluation: HoldoutEvaluation, match: _FingerprintMatch
) -> bool:
    """Return whether `errors`, one per row of `test_set`, match those of any model in `evaluation`."""
    moments = _compute_moments(errors, test_set.target_values)
    sketch_errors = errors[np.searchsorted(test_set.positions, match.positions)]
    for model in evaluation.models.values():
        rmse, recorded_errors = model.moments[1], np.array(model.parse_sketch_errors())[match.sketch_indices]
        tolerance = ERROR_TOLERANCE * _compute_robust_scale(recorded_errors, rmse)
        has_same_moments = np.allclose(moments, model.moments, rtol=0, atol=MOMENT_TOLERANCE * rmse)
        has_same_errors = np.allclose(sketch_errors, recorded_errors, ERROR_TOLERANCE, tolerance, equal_nan=True)
        if has_same_errors and (has_same_moments or not match.is_identical):
            return True
    return False


def _compute_robust_scale(errors: Floats, rmse: float) -> float:
    """Cap `rmse` at a quantile of `errors`, since one outlier inflates it and would hide a change in other rows."""
    magnitudes = np.abs(errors[~np.isnan(errors)])
    return min(rmse, float(np.quantile(magnitudes, ERROR_SCALE_QUANTILE))) if len(magnitudes) else rmse


def _compute_signed_errors(test_set: PredictionSet) -> Mapping[str, Floats]:
    """Return each row's error, for each model that has any prediction."""
    return {
        model: np.copysign(predictions.squared_errors**0.5, predictions.values - test_set.target_values)
        for model in test_set.model_names
        if (predictions := test_set.predictions[model]).is_present.any()
    }


def _compute_moments(errors: Floats, y: Floats) -> tuple[float, float, float]:
    """Return `ModelFingerprint.moments`."""
    is_present = ~np.isnan(errors)
    errors, is_above_median = errors[is_present], y[is_present] > np.median(y[is_present])
    moments = errors.mean(), (errors**2).mean() ** 0.5, (errors * is_above_median).mean()
    mean, rmse, cross_moment = (float(f"{moment:.9g}") for moment in moments)
    return mean, rmse, cross_moment


def _hash_test_set(dataset: Dataset, target: Target, names: Sequence[str]) -> _HashedTestSet:
    hash_partition = partial(_hash_partition, target, dataset.layout.parts_of("test"), names)
    positions, row_hashes, column_sums = zip(*dataset.scan(hash_partition, {target.name, *names}), strict=True)
    totals = np.array(column_sums).sum(axis=0).tolist()
    digests = {name: f"{total:016x}" for name, total in zip(names, totals, strict=True)}
    return _HashedTestSet(np.concatenate(positions), np.concatenate(row_hashes), digests)


def _hash_partition(
    target: Target, segment_ids: tuple[int, ...], names: Sequence[str], rows: Rows
) -> tuple[Ints, Hashes, Hashes]:
    """Return the labeled rows' positions and hashes, and per column the sum of its hashes paired with the target."""
    rows = select_labeled_rows(target, segment_ids, rows)
    row_hashes = target_hashes = mix_hash(rows.hash_column(target.name))
    column_sums = np.zeros(len(names), np.uint64)
    for index, name in enumerate(names):
        hashes = rows.hash_column(name)
        row_hashes, column_sums[index] = mix_hash(row_hashes ^ hashes), mix_hash(target_hashes ^ hashes).sum()
    return rows.positions, row_hashes, column_sums
