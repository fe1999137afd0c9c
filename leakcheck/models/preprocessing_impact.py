"""The score inflation of imputation, scaling and SMOTE before the split, by undoing the step on the saved rows."""

from collections.abc import Callable, Mapping
from copy import replace
from functools import partial

import numpy as np

from leakcheck.execution.workers import map_in_threads
from leakcheck.findings import LeakImpact
from leakcheck.models.encoding import fit_feature_encoder, select_model_features
from leakcheck.models.leak_impact import (
    MAX_SCORED_ROWS,
    MIN_ROWS,
    ImpactContext,
    build_impact,
    get_metric,
    plan_oversampling,
)
from leakcheck.models.reference import MAX_FIT_ROWS, fit_model_on_matrix
from leakcheck.stats.arrays import Bools, Floats, compute_dense_ranks
from leakcheck.stats.hashing import mix_hash, sample_indices
from leakcheck.stats.learner import limit_to_one_thread
from leakcheck.stats.metrics import MIN_JACKKNIFE_BLOCKS, MetricFunction, estimate_score_difference
from leakcheck.tables.column_values import NumberColumn
from leakcheck.tables.grouping import encode_groups
from leakcheck.tables.layout import Fold
from leakcheck.tables.rows import Rows, concatenate_rows

# A model that is more sensitive to scale than the reference model may gain or lose this much. It widens the interval.
SCALE_SENSITIVITY = 0.005

type ColumnRepair = Callable[[Floats], Floats]


def estimate_refit_impact(
    context: ImpactContext, fold: Fold, repairs: Mapping[str, ColumnRepair], removed: str
) -> LeakImpact | None:
    """Compare scores on the saved rows, and after `repairs` give columns the values of a fit on the training rows."""
    if not context.target.get_optional():
        return None
    rows, weights = _draw_rows(context, fold)
    columns = {name: NumberColumn(repair(rows.get_numbers(name))) for name, repair in repairs.items()}
    repaired_rows = replace(rows, columns={**rows.columns, **columns})
    return _compare_fits(context, fold, rows, repaired_rows, weights, np.ones(len(rows), bool), removed)


def estimate_synthetic_row_impact(
    context: ImpactContext, fold: Fold, rows: Rows, is_synthetic: Bools
) -> LeakImpact | None:
    """Compare the score on all `rows` with that of a model which is fitted and scored on the original ones."""
    return _compare_fits(context, fold, rows, rows, np.ones(len(rows)), ~is_synthetic, "the synthetic rows")


def _draw_rows(context: ImpactContext, fold: Fold) -> tuple[Rows, Floats]:
    """Return a sample of the rows of `fold` in which rare classes are oversampled, and the weights that undo that."""
    sample_rows, oversampler = context.sample.rows, plan_oversampling(context, fold)
    subsets = [context.dataset.fold(oversampler.draw_rows, concatenate_rows, [oversampler.target.name]).positions]
    for segments, max_count in ((fold.train_segments, MAX_FIT_ROWS), (fold.held_out_segments, MAX_SCORED_ROWS)):
        positions = sample_rows.positions[sample_rows.is_in_segments(segments)]
        subsets.append(positions[sample_indices(max_count, positions, context.options.seed)])
    rows = context.dataset.fetch(np.concatenate(subsets))
    return rows, oversampler.compute_weights(rows)


def _compare_fits(
    context: ImpactContext,
    fold: Fold,
    saved_rows: Rows,
    repaired_rows: Rows,
    weights: Floats,
    is_kept: Bools,
    removed: str,
) -> LeakImpact | None:
    """Fit and score once on `saved_rows`, and once on those of `repaired_rows` that `is_kept` selects."""
    target, features = context.target.get(), select_model_features(context.columns)
    y = target.read_values(saved_rows)
    is_train: Bools = saved_rows.is_in_segments(fold.train_segments) & ~np.isnan(y)
    is_scored: Bools = saved_rows.is_in_segments(fold.held_out_segments) & ~np.isnan(y)
    if not features or min((is_train & is_kept).sum(), (is_scored & is_kept).sum()) < MIN_ROWS:
        return None

    # Only deep trees gain from synthetic rows. After a small change of values, they differ mostly by their own noise.
    use_deep_trees = not is_kept.all()

    def predict_scored_rows(rows: Rows, is_fitted: Bools) -> Floats:
        encoder = fit_feature_encoder(features, rows.take(is_fitted))
        matrix, seed = encoder.encode_rows(rows), context.options.seed
        model = fit_model_on_matrix(
            matrix[is_fitted], y[is_fitted], weights[is_fitted], encoder, target, seed, use_deep_trees
        )
        return model.predict_matrix(matrix[is_scored])

    with limit_to_one_thread():
        fits = (saved_rows, is_train), (repaired_rows, is_train & is_kept)
        leaky, clean = map_in_threads(lambda fit: predict_scored_rows(*fit), fits)
    clean[~is_kept[is_scored]] = np.nan
    metric, fold_ids = partial(_score_predicted_rows, get_metric(target)), np.zeros(len(leaky), np.int64)
    group_ids = encode_groups(context.grouping.compute_keys(saved_rows.take(is_scored)))
    # Files may be sorted by class, so without groups the jackknife's blocks are drawn at random.
    row_ids = compute_dense_ranks(mix_hash(saved_rows.positions[is_scored].astype(np.uint64)))
    differences = (
        estimate_score_difference(metric, y[is_scored], leaky, clean, cluster_ids, fold_ids, weights[is_scored])
        for cluster_ids in context.grouping.filter_clusterings(group_ids, MIN_JACKKNIFE_BLOCKS) or [row_ids]
    )
    widened = [
        replace(difference, low=difference.low - SCALE_SENSITIVITY, high=difference.high + SCALE_SENSITIVITY)
        for difference in filter(None, differences)
    ]
    return build_impact(widened, target, removed, f"on {fold.name}")


def _score_predicted_rows(metric: MetricFunction, y: Floats, predictions: Floats, weights: Floats) -> Floats:
    """Apply `metric` to the rows whose predictions are not NaN."""
    is_predicted = ~np.isnan(predictions.reshape(len(y), -1)[:, 0])
    return metric(y[is_predicted], predictions[is_predicted], weights[:, is_predicted])
