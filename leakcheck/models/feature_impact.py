"""The score inflation of leaking features, on the development rows."""

from collections.abc import Sequence
from copy import replace
from functools import partial

import numpy as np

from leakcheck.core.text import format_list
from leakcheck.findings import LeakImpact
from leakcheck.models.development import FOLD_COUNT, DevelopmentSet
from leakcheck.models.encoding import select_model_features
from leakcheck.models.leak_impact import MIN_ROWS, ImpactContext, build_impact, get_metric, select_feature_sets
from leakcheck.models.reference import cross_validate
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats, Ints, compute_dense_ranks
from leakcheck.stats.metrics import MIN_JACKKNIFE_BLOCKS, estimate_score_difference
from leakcheck.tables.column_values import CategoryColumn, NumberColumn


def estimate_feature_impact(context: ImpactContext, names: Sequence[str]) -> LeakImpact | None:
    """Compare out-of-fold scores on the development rows, with the features `names` and without them."""
    development, columns = context.development.get_optional(), context.columns
    leaky_features, clean_features = select_feature_sets(columns, names)
    if not development or len(development.rows) < MIN_ROWS or leaky_features == clean_features:
        return None
    y, weights = development.target_values, development.weights
    fit_model = partial(cross_validate, development, target=context.target.get(), seed=context.options.seed)
    leaky_model = context.model.get() if leaky_features == select_model_features(columns) else fit_model(leaky_features)
    leaky = leaky_model.predictions
    mean = np.average(y, weights=weights)
    clean = fit_model(clean_features).predictions if clean_features else np.full_like(leaky, mean)
    return _compare_predictions(context, development, leaky, clean, format_list(names))


def estimate_substring_impact(
    context: ImpactContext, development: DevelopmentSet, name: str, leaked_values: Floats, remainder: CategoryColumn
) -> LeakImpact | None:
    """Compare out-of-fold scores with and without `leaked_values`, which were extracted from the column `name`.

    Both models read `remainder` in place of that column, so its legitimate words do not count as inflation.
    """
    if np.bincount(development.fold_ids, minlength=FOLD_COUNT).min() < MIN_ROWS:
        return None
    column, leaked_name = replace(context.columns[name], kind="text"), f"{name}\0leaked"
    leaked_column = replace(column, field=replace(column.field, name=leaked_name), kind="number")
    features = [*select_feature_sets(context.columns, [name])[1], column]
    columns = {**development.rows.columns, name: remainder, leaked_name: NumberColumn(leaked_values)}
    development = replace(development, rows=replace(development.rows, columns=columns))
    leaky, clean = (
        cross_validate(development, feature_set, context.target.get(), context.options.seed).predictions
        for feature_set in ([*features, leaked_column], features)
    )
    return _compare_predictions(context, development, leaky, clean, f"that part of {name}")


def _compare_predictions(
    context: ImpactContext, development: DevelopmentSet, leaky: Floats, clean: Floats, removed: str
) -> LeakImpact | None:
    target, y, weights = context.target.get(), development.target_values, development.weights
    clusterings = context.grouping.filter_clusterings(development.group_ids, FOLD_COUNT) or [development.cluster_ids]
    differences = [
        estimate_score_difference(get_metric(target), y, leaky, clean, cluster_ids, development.fold_ids, weights)
        for cluster_ids in (_cluster_by_time(ids, development, context.spec) for ids in clusterings)
    ]
    return build_impact(differences, target, removed, "on development rows")


def _cluster_by_time(cluster_ids: Ints, development: DevelopmentSet, spec: Spec) -> Ints:
    """Replace single-row clusters with time ranks, since the errors of rows that are close in time correlate.

    A few snapshots have too few times for a jackknife, so their rows are clustered by the finest group, if any.
    """
    if not spec.time or cluster_ids.max() + 1 < len(development.rows):
        return cluster_ids
    candidates = [compute_dense_ranks(development.rows.get_numbers(spec.time)), *development.group_ids[-1:]]
    return next((ids for ids in candidates if ids.max() + 1 >= MIN_JACKKNIFE_BLOCKS), cluster_ids)
