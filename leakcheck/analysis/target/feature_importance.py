"""Feature importances from an additive model. Every clean audit computes them, so scikit-learn is not imported."""

import numpy as np

from leakcheck.analysis.target.development_sample import DevelopmentSample
from leakcheck.models.encoding import fit_feature_encoder, select_model_features
from leakcheck.models.reference import encode_one_hot_classes
from leakcheck.stats.additive import bin_columns, compute_additive_importances
from leakcheck.stats.blockwise import iter_block_slices
from leakcheck.stats.ordering import compute_midranks
from leakcheck.stats.strata import subsample_stratified

# Bounds the time of the fit.
MAX_ROWS = 5_000
# Features are encoded in blocks of this many values, which bounds the memory of a wide table.
MAX_ENCODED_VALUES = 2**18


def compute_feature_importances(sample: DevelopmentSample, seed: int) -> dict[str, float]:
    """Return each feature's fraction of the model's out-of-fold gain, the largest first."""
    development, target = sample.development, sample.target
    if not (features := select_model_features(sample.columns.values())):
        return {}
    indices, _ = subsample_stratified(
        MAX_ROWS, development.rows.positions, development.target_values, len(target.classes), seed
    )
    y = development.target_values[indices]
    responses = encode_one_hot_classes(y)[0] if target.task == "multiclass" else compute_midranks(y)[:, None]
    bin_ids, feature_indices = [], []
    for block in iter_block_slices(len(features), len(indices), MAX_ENCODED_VALUES):
        rows = development.rows.select_columns(column.name for column in features[block])
        rows = rows if len(indices) == len(rows) else rows.take(indices)
        encoder = fit_feature_encoder(features[block], rows)
        bin_ids.append(bin_columns(encoder.encode_rows(rows), encoder.is_categorical))
        feature_indices.append(block.start + encoder.feature_indices)
    column_importances = compute_additive_importances(
        np.concatenate(bin_ids), responses, development.fold_ids[indices], development.cluster_ids[indices]
    )
    importances = np.bincount(np.concatenate(feature_indices), column_importances).round(3).tolist()
    return dict(sorted(zip((column.name for column in features), importances, strict=True), key=lambda item: -item[1]))
