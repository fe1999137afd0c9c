"""How much the user's models, or else the reference model, rely on each feature."""

from collections.abc import Mapping
from copy import replace

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import Lazy, fact
from leakcheck.core.options import RunOptions
from leakcheck.models.development import DevelopmentSet, assign_folds, select_labeled_rows
from leakcheck.models.encoding import select_model_features
from leakcheck.models.reference import CrossValidatedModel, cross_validate
from leakcheck.spec.model import Spec
from leakcheck.tables.column_values import NumberColumn
from leakcheck.tables.columns import Columns
from leakcheck.tables.sample import Sample
from leakcheck.tables.target import Target

# A surrogate that is fitted on fewer predictions finds only the strongest features.
MIN_SURROGATE_ROWS = 100
# A model relies on a feature if permuting it changes this fraction of the variance of the predictions.
MIN_IMPORTANCE = 0.02


class FeatureReliance(Struct, frozen=True):
    """Permutation importances by feature, for each of the user's models, or under None for the reference model."""

    importances_by_model: Mapping[str | None, Mapping[str, float]]

    def list_reliant_models(self, name: str) -> list[str | None]:
        """Return the models that rely on the feature `name`."""
        items = self.importances_by_model.items()
        return [model for model, importances in items if importances.get(name, 0) >= MIN_IMPORTANCE]

    def is_measured(self, name: str) -> bool:
        """Return whether `name` has an importance. An id has none."""
        return any(name in importances for importances in self.importances_by_model.values())


@fact
def estimate_feature_reliance(
    spec: Spec,
    sample: Sample,
    columns: Columns,
    options: RunOptions,
    target: Lazy[Target],
    model: Lazy[CrossValidatedModel],
) -> FeatureReliance:
    """Fit a surrogate to each column of `predictions`, outside deploy. It reads no target, so it spends no test set."""
    features, layout = select_model_features(columns), sample.layout
    segments = layout.parts_of(*(split for split in layout.splits if split != "deploy"))
    importances: dict[str | None, Mapping[str, float]] = {}
    for model_name, column in spec.predictions.items() if features else ():
        if isinstance(sample.rows.columns[column], NumberColumn):
            output = Target(column, "numeric", (), np.empty(0, np.uint64))
        elif (classes := target.get_optional()) and classes.task != "numeric":
            output = replace(classes, name=column)
        else:
            continue
        if len(rows := select_labeled_rows(output, segments, sample.rows)) >= MIN_SURROGATE_ROWS:
            outputs, cluster_ids = output.read_values(rows), np.arange(len(rows))
            fold_ids = assign_folds(outputs, cluster_ids, options.seed)
            development = DevelopmentSet(rows, outputs, cluster_ids, fold_ids, (), np.ones(len(rows)), len(rows))
            importances[model_name] = cross_validate(development, features, output, options.seed).feature_importances
    return FeatureReliance(importances or {None: model.get().feature_importances})
