"""The model that memorizes its training rows when every feature is a text or a vector.

It is ridge regression, plus the residual of the most similar training row. Trees split on one projection at a time, so
they recognize a near duplicate less well, and take ten times as long.
"""

from collections.abc import Sequence

import numpy as np

from leakcheck.models.encoding import FeatureEncoder
from leakcheck.models.reference import encode_one_hot_classes
from leakcheck.stats.arrays import Bools, Floats, Ints, Matrix
from leakcheck.stats.ridge import fit_ridge
from leakcheck.tables.target import Target

# A neighbor's residual is weighted by this power of its cosine, so an unrelated one at 0.6 adds under 2% of it.
SIMILARITY_EXPONENT = 8


def predict_with_neighbors(
    matrix: Matrix,
    y: Floats,
    weights: Floats,
    train_masks: Sequence[Bools],
    is_scored: Bools,
    encoder: FeatureEncoder,
    target: Target,
) -> Floats:
    """Return the predictions for the scored rows by one model per mask, stacked along axis 0."""
    matrix = np.nan_to_num(matrix)
    inputs = np.hstack([matrix, np.ones((len(matrix), 1), np.float32)])
    responses, class_ids = encode_one_hot_classes(y) if target.task == "multiclass" else (y[:, None], None)
    projections = matrix[:, encoder.projection_columns]
    projections /= np.maximum(np.linalg.norm(projections, axis=1, keepdims=True), 1e-12)
    # Rows are grouped by the masks that they are in, so each group's similarities are computed once for all models.
    group_ids = 2 ** np.arange(len(train_masks)) @ np.array(train_masks)
    groups = [np.flatnonzero(group_ids == group_id) for group_id in np.unique(group_ids[group_ids > 0])]
    results = [_find_nearest(projections[is_scored], projections, indices) for indices in groups]
    neighbors, similarities = map(np.array, zip(*results, strict=True))
    predictions, scored_indices = [], np.arange(is_scored.sum())
    for mask in train_masks:
        linear = inputs @ fit_ridge(inputs[mask], responses[mask], weights[mask] / weights[mask].mean())
        best = np.where(mask[neighbors], similarities, -2).argmax(axis=0), scored_indices
        neighbor_weights = similarities[best].clip(0, 1)[:, None] ** SIMILARITY_EXPONENT
        outputs = linear[is_scored] + neighbor_weights * (responses - linear)[neighbors[best]]
        predictions.append(outputs.clip(responses.min(), responses.max()))
    if class_ids is None:
        return np.array(predictions)[:, :, 0]
    probabilities = np.zeros((len(train_masks), is_scored.sum(), len(target.classes)))
    probabilities[:, :, class_ids] = predictions
    return probabilities


def _find_nearest(queries: Matrix, vectors: Matrix, candidates: Ints) -> tuple[Ints, Matrix]:
    """Return for each query the most similar of `candidates`, which index `vectors`, and that similarity."""
    similarities = queries @ vectors[candidates].T
    nearest = similarities.argmax(axis=1)
    return candidates[nearest], similarities[np.arange(len(queries)), nearest]
