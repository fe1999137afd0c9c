"""The score inflation of duplicates and groups that span a split, on the held-out rows."""

from collections.abc import Sequence
from copy import replace
from functools import partial

import numpy as np

from leakcheck.execution.workers import map_in_threads
from leakcheck.findings import LeakImpact
from leakcheck.models.development import FOLD_COUNT, assign_folds
from leakcheck.models.encoding import fit_feature_encoder, select_model_features
from leakcheck.models.leak_impact import (
    MAX_SCORED_ROWS,
    MIN_ROWS,
    ImpactContext,
    build_impact,
    compute_row_rates,
    get_largest_fold,
    get_metric,
    plan_oversampling,
    select_feature_sets,
)
from leakcheck.models.neighbor_model import predict_with_neighbors
from leakcheck.models.reference import MAX_FIT_ROWS, fit_model_on_matrix
from leakcheck.splits.components import compute_component_ids
from leakcheck.stats.arrays import Bools, Floats, Hashes, Ints, compute_dense_ranks, find_first_occurrences
from leakcheck.stats.graphs import label_components
from leakcheck.stats.hashing import mix_hash, sample_indices
from leakcheck.stats.learner import limit_to_one_thread
from leakcheck.stats.metrics import estimate_score_difference
from leakcheck.tables.columns import Column
from leakcheck.tables.grouping import GroupKeyFunction, compute_group_keys, encode_groups
from leakcheck.tables.layout import Comparison, Fold
from leakcheck.tables.rows import Rows, concatenate_rows
from leakcheck.tables.sample import ClusterSampler

# With fewer scored rows that overlap the training rows, the confidence interval is unreliable.
MIN_OVERLAPPING_ROWS = 5
# Whole groups are sampled. If that would give fewer groups than this, each group is subsampled instead.
MIN_SAMPLED_GROUPS = 200
# The connected components of groups and duplicates take one integer per row, on one machine.
MAX_GRAPH_ROWS = 2_000_000
# Omitting a component above this fraction would lower the score for lack of training rows, even with no leak.
MAX_COMPONENT_FRACTION = 1 / FOLD_COUNT


def estimate_pair_impact(
    context: ImpactContext, comparison: Comparison, held_out: Ints, partners: Ints, removed: str
) -> LeakImpact | None:
    """Estimate the impact of matched rows. `held_out` and `partners` are row positions, with one entry per pair."""
    if not context.target.get_optional():
        return None
    dataset, sample_rows, seed = context.dataset, context.sample.rows, context.options.seed
    fold = get_largest_fold(dataset, comparison)
    oversampler = plan_oversampling(context, fold)
    added_rows = dataset.fold(oversampler.draw_rows, concatenate_rows, [oversampler.target.name])

    def subsample_positions(positions: Ints, max_count: int) -> Ints:
        return positions[sample_indices(max_count, positions, seed)]

    scored = sample_rows.positions[sample_rows.is_in_segments(fold.held_out_segments)]
    added_scored = added_rows.positions[added_rows.is_in_segments(fold.held_out_segments)]
    scored = np.union1d(subsample_positions(scored, MAX_SCORED_ROWS), added_scored)
    is_scored_pair = np.isin(held_out, scored)
    if is_scored_pair.sum() < MIN_OVERLAPPING_ROWS:
        return None
    # The partners may lie outside the sample, and a model that is not trained on them would show no inflation.
    train_partners = subsample_positions(np.unique(partners[is_scored_pair]), MAX_FIT_ROWS)
    train_others = np.setdiff1d(sample_rows.positions[sample_rows.is_in_segments(fold.train_segments)], train_partners)
    train_others = subsample_positions(train_others, max(MAX_FIT_ROWS - len(train_partners), MIN_ROWS))
    rows = dataset.fetch(np.concatenate([scored, train_partners, train_others, added_rows.positions]))
    feature_names = [column.name for column in select_model_features(context.columns)]
    cluster_ids = _cluster_paired_rows(rows, feature_names, held_out, partners)
    return _estimate_cluster_impact(context, fold, rows, oversampler.compute_weights(rows), cluster_ids, removed)


def estimate_group_impact(
    context: ImpactContext, comparison: Comparison, key_function: GroupKeyFunction, removed: str
) -> LeakImpact | None:
    """Estimate the impact of shared groups. A group is the rows to which `key_function` gives one key."""
    if not context.target.get_optional():
        return None
    return _estimate_key_impact(context, comparison, key_function, removed)


def estimate_overlap_impact(
    context: ImpactContext,
    comparison: Comparison,
    key_functions: Sequence[GroupKeyFunction],
    features: Sequence[str],
    removed: str,
) -> LeakImpact | None:
    """Estimate the joint impact of `features` and of the connected components of rows that share any key."""
    dataset = context.dataset
    if dataset.table.row_count > MAX_GRAPH_ROWS:
        return None
    component_ids = compute_component_ids(dataset, key_functions)
    if np.bincount(component_ids).max() > dataset.segment_sizes.sum() * MAX_COMPONENT_FRACTION:
        return None
    return _estimate_key_impact(context, comparison, partial(_get_component_keys, component_ids), removed, features)


def _estimate_key_impact(
    context: ImpactContext,
    comparison: Comparison,
    key_function: GroupKeyFunction,
    removed: str,
    leaky_names: Sequence[str] = (),
) -> LeakImpact | None:
    """Draw a cluster sample, in which the rows that share a key are a cluster, and estimate the impact on it."""
    dataset, sample_rows = context.dataset, context.sample.rows
    fold, compute_keys = get_largest_fold(dataset, comparison), partial(_hash_keys, key_function)
    group_count = len(np.unique(compute_keys(sample_rows)[sample_rows.is_in_segments(fold.held_out_segments)]))
    train_rate = MAX_FIT_ROWS / max(dataset.size(fold.train_segments), 1)
    group_rate = min(max(train_rate, MIN_SAMPLED_GROUPS / max(group_count, 1)), 1)
    oversampler, row_rates = plan_oversampling(context, fold), compute_row_rates(dataset, fold)
    sampler = ClusterSampler(compute_keys, np.full_like(row_rates, group_rate), row_rates, context.options.seed)
    # An added row needs the other rows of its cluster, or the cluster would seem to hold only its class.
    has_added = oversampler.added_rates.any()
    added_rows = dataset.fold(oversampler.draw_rows, concatenate_rows) if has_added else sample_rows.take(np.arange(0))
    sampler = replace(sampler, certain_keys=np.unique(compute_keys(added_rows)))
    rows = concatenate_rows([dataset.fold(sampler.draw_rows, concatenate_rows), added_rows])
    rows = rows.take(find_first_occurrences(rows.positions))
    keys, weights = compute_keys(rows), oversampler.compute_weights(rows)
    weights[(weights == 1) & np.isin(keys, sampler.certain_keys)] = group_rate
    return _estimate_cluster_impact(context, fold, rows, weights, keys, removed, leaky_names)


def _estimate_cluster_impact(
    context: ImpactContext,
    fold: Fold,
    rows: Rows,
    weights: Floats,
    cluster_keys: Hashes | Ints,
    removed: str,
    leaky_names: Sequence[str] = (),
) -> LeakImpact | None:
    """Score each held-out row twice: by a model that was trained on its cluster, and by one that was not.

    The shared clusters are assigned to inner folds, and each model omits one inner fold. So both scores are of the
    same rows, by models of the same training size, even if every cluster is shared. The second model also omits
    the features `leaky_names`.
    """
    target, seed, grouping = context.target.get(), context.options.seed, context.grouping
    leaky_features, clean_features = select_feature_sets(context.columns, leaky_names)
    is_labeled = ~np.isnan(target.read_values(rows))
    rows, weights = rows.take(is_labeled), weights[is_labeled]
    y, cluster_ids = target.read_values(rows), compute_dense_ranks(cluster_keys[is_labeled])
    is_train, is_scored = rows.is_in_segments(fold.train_segments), rows.is_in_segments(fold.held_out_segments)
    is_shared: Bools = np.isin(cluster_ids, np.intersect1d(cluster_ids[is_train], cluster_ids[is_scored]))
    if not leaky_features or (is_shared & is_scored).sum() < MIN_OVERLAPPING_ROWS or is_scored.sum() < MIN_ROWS:
        return None
    fold_ids = assign_folds(y, cluster_ids, seed)
    train_masks = [is_train & ~(is_shared & (fold_ids == fold_id)) for fold_id in range(FOLD_COUNT)]
    if min(mask.sum() for mask in train_masks) < MIN_ROWS:
        return None

    def predict_scored_rows(features: Sequence[Column]) -> Floats:
        """Return the predictions of every inner fold's model, stacked along axis 0."""
        encoder = fit_feature_encoder(features, rows.take(is_train))
        matrix = encoder.encode_rows(rows)
        if all(column.kind in ("text", "vector") for column in features):
            return predict_with_neighbors(matrix, y, weights, train_masks, is_scored, encoder, target)

        def fit_and_predict(mask: Bools) -> Floats:
            model = fit_model_on_matrix(
                matrix[mask], y[mask], weights[mask], encoder, target, seed, use_deep_trees=True
            )
            return model.predict_matrix(matrix[is_scored])

        # Set around all fits, so that none restores the thread limit while another is running.
        with limit_to_one_thread():
            return np.array(map_in_threads(fit_and_predict, train_masks))

    predictions, indices = predict_scored_rows(leaky_features), np.arange(is_scored.sum())
    # The next inner fold's model was trained on a shared row's cluster.
    leaky = predictions[(fold_ids + is_shared)[is_scored] % FOLD_COUNT, indices]
    if clean_features != leaky_features:
        mean = np.average(y[is_train], weights=weights[is_train])
        predictions = predict_scored_rows(clean_features) if clean_features else np.full_like(predictions, mean)
    clean = predictions[fold_ids[is_scored], indices]
    declared = grouping.filter_clusterings(encode_groups(grouping.compute_keys(rows)), FOLD_COUNT)
    clusterings = [ids if ids.max() < cluster_ids.max() else cluster_ids for ids in declared] or [cluster_ids]
    differences = [
        estimate_score_difference(
            get_metric(target), y[is_scored], leaky, clean, ids[is_scored], fold_ids[is_scored], weights[is_scored]
        )
        for ids in clusterings
    ]
    return build_impact(differences, target, removed, f"on {fold.name}")


def _cluster_paired_rows(rows: Rows, feature_names: Sequence[str], held_out: Ints, partners: Ints) -> Ints:
    """Return the connected components of the pairs. Each includes the exact duplicates of its rows."""
    is_fetched = np.isin(held_out, rows.positions) & np.isin(partners, rows.positions)
    left, right = np.searchsorted(rows.positions, [held_out[is_fetched], partners[is_fetched]])
    _, first_rows, key_ids = np.unique(compute_group_keys(feature_names, rows), return_index=True, return_inverse=True)
    duplicates = np.flatnonzero(np.isin(key_ids, key_ids[np.append(left, right)]))
    return label_components(len(rows), np.append(left, duplicates), np.append(right, first_rows[key_ids[duplicates]]))


def _get_component_keys(component_ids: Ints, rows: Rows) -> Hashes:
    return component_ids[rows.positions].astype(np.uint64)


def _hash_keys(key_function: GroupKeyFunction, rows: Rows) -> Hashes:
    """Rehash the keys, so that the clusters drawn here are independent of those in the audit's sample."""
    return mix_hash(key_function(rows))
