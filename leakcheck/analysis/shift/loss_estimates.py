"""Estimates how a distribution shift changes the reference model's squared error."""

from collections.abc import Collection

import numpy as np
from msgspec import Struct

from leakcheck.analysis.shift.expansions import BasisExpansions
from leakcheck.analysis.shift.obstacles import ObstacleFinder
from leakcheck.analysis.shift.reliance import FeatureReliance
from leakcheck.analysis.shift.sample_pairs import SamplePair
from leakcheck.core.facts import Lazy, fact
from leakcheck.core.options import RunOptions
from leakcheck.models.development import MIN_DEVELOPMENT_ROWS
from leakcheck.models.reference import CrossValidatedModel, compute_squared_errors, fit_reference_model
from leakcheck.stats.arrays import Ints
from leakcheck.stats.hashing import sample_indices
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.target import Target
lazy from leakcheck.analysis.shift.fault_confirmation import assign_value_bins, compute_bin_fractions
lazy from leakcheck.analysis.shift.propensity import (
    ReweightedMean,
    compute_density_ratios,
    compute_reweighted_mean,
    estimate_propensities,
    select_propensity_inputs,
)

# At most this many out-of-support rows are scored.
MAX_SCORED_ROWS = 10_000
# The confidence interval of a mean loss squares the losses, which must not overflow.
MAX_LOSS = 1e100


class LossContext(Struct, frozen=True):
    """The facts that a loss estimate may need."""

    dataset: Dataset
    seed: int
    target: Lazy[Target]
    model: Lazy[CrossValidatedModel]
    expansions: Lazy[BasisExpansions]
    reliance: Lazy[FeatureReliance]
    obstacles: Lazy[ObstacleFinder]


@fact
def build_loss_context(
    dataset: Dataset,
    options: RunOptions,
    target: Lazy[Target],
    model: Lazy[CrossValidatedModel],
    expansions: Lazy[BasisExpansions],
    reliance: Lazy[FeatureReliance],
    obstacles: Lazy[ObstacleFinder],
) -> LossContext:
    """Collect the facts, without computing the lazy ones."""
    return LossContext(dataset, options.seed, target, model, expansions, reliance, obstacles)


def estimate_reweighted_loss(context: LossContext, sample_pair: SamplePair) -> tuple[float, ReweightedMean] | None:
    """Return the mean out-of-fold loss, unweighted and importance-weighted to match the current sample.

    The estimate assumes no concept shift. Returns None if the samples overlap too little.
    """
    model, expansion = context.model.get(), context.expansions.get().by_sample_pair[sample_pair]
    development, is_current = model.development, expansion.design.is_current
    propensities = estimate_propensities(select_propensity_inputs(expansion.basis, is_current), is_current)
    density_ratios = compute_density_ratios(propensities, is_current)
    positions = sample_pair.sample.positions[expansion.sample_row_indices]
    is_scored = np.isin(positions, development.rows.positions) & ~is_current
    indices = np.searchsorted(development.rows.positions, positions[is_scored])
    with np.errstate(over="ignore"):
        losses = compute_squared_errors(development.target_values[indices], model.predictions[indices])
    if not (len(losses) and losses.max() < MAX_LOSS):
        return None
    design_effect = expansion.design.take(is_scored).estimate_design_effect(losses).factor
    estimate = compute_reweighted_mean(losses, density_ratios[is_scored], design_effect)
    return (float(losses.mean()), estimate) if estimate else None


def estimate_feed_loss(context: LossContext, sample_pair: SamplePair, names: Collection[str]) -> float:
    """Return the increase in the out-of-fold loss if the columns `names` shifted only because their values are wrong.

    Development rows in the bins that shrank take the values of current rows in the bins that grew, which is a maximal
    coupling of the two histograms. Their outcomes stay.
    """
    model, rng, is_current = context.model.get(), np.random.default_rng(context.seed), sample_pair.design.is_current
    development, positions = model.development, sample_pair.sample.positions[sample_pair.row_indices]
    candidates = np.flatnonzero(np.isin(positions, development.rows.positions) & ~is_current)
    scored = candidates[sample_indices(MAX_SCORED_ROWS, positions[candidates], context.seed)]
    indices = np.searchsorted(development.rows.positions, positions[scored])
    matrix, sample_matrix = model.matrix[indices], model.encoder.encode_rows(sample_pair.sample)
    for feature_index, name in enumerate(model.encoder.feature_names):
        if name not in names:
            continue
        codes = assign_value_bins(name, sample_pair)
        reference, current = compute_bin_fractions(codes, is_current)
        donor_weights = np.maximum(1 - reference[codes[is_current]] / current[codes[is_current]], 0)
        if not donor_weights.any():
            continue
        changed = np.flatnonzero(rng.random(len(scored)) * reference[codes[scored]] > current[codes[scored]])
        donors = rng.choice(sample_pair.row_indices[is_current], len(changed), p=donor_weights / donor_weights.sum())
        columns = np.flatnonzero(model.encoder.feature_indices == feature_index)
        matrix[np.ix_(changed, columns)] = sample_matrix[np.ix_(donors, columns)]
    y, predictions = development.target_values[indices], model.predictions[indices]
    original_losses = compute_squared_errors(y, predictions)
    for fold_id, fold_model in enumerate(model.fold_models):
        is_in_fold = development.fold_ids[indices] == fold_id
        predictions[is_in_fold] = fold_model.predict_matrix(matrix[is_in_fold])
    return float((compute_squared_errors(y, predictions) - original_losses).mean())


def estimate_out_of_support_loss(
    context: LossContext, sample_pair: SamplePair, positions: Ints
) -> tuple[float, float] | None:
    """Return the mean loss of a model of the reference rows on the current rows inside and outside the support.

    `positions` are the rows outside. Returns None if there are too few labeled rows, or a loss overflows.
    """
    if not (target := context.target.get_optional()):
        return None
    features, split_pair = sample_pair.model_features, sample_pair.split_pair
    sample = sample_pair.sample.select_columns([target.name, *(column.name for column in features)])
    is_labeled = ~np.isnan(target.read_values(sample))
    is_reference = sample.is_in_segments(split_pair.reference_segments) & is_labeled
    is_current = sample.is_in_segments(split_pair.current_segments) & is_labeled
    inside_rows = sample.take(is_current & ~np.isin(sample.positions, positions))
    if is_reference.sum() < MIN_DEVELOPMENT_ROWS or not len(inside_rows):
        return None
    scored_positions = positions[sample_indices(MAX_SCORED_ROWS, positions, context.seed)]
    outside_rows = context.dataset.fetch(scored_positions, sample.columns)
    if np.isnan(target.read_values(outside_rows)).all():
        return None
    model = fit_reference_model(sample.take(is_reference), features, target, context.seed)
    with np.errstate(over="ignore"):
        inside_loss, outside_loss = (
            float(np.nanmean(compute_squared_errors(target.read_values(rows), model.predict(rows))))
            for rows in (inside_rows, outside_rows)
        )
    return (inside_loss, outside_loss) if np.isfinite([inside_loss, outside_loss]).all() else None
