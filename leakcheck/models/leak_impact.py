"""What every estimate of score inflation shares. An estimate is the reference model's score with a leak and without.

The `estimate_*` functions of the `*_impact` modules return None where it cannot be measured. Their `removed` names the
leak, as in `LeakImpact`.
"""

from collections.abc import Sequence
from math import ceil, floor

import numpy as np
from msgspec import Struct

from leakcheck.core.facts import Lazy, fact
from leakcheck.core.options import RunOptions
from leakcheck.findings import LeakImpact
from leakcheck.models.development import DevelopmentSet
from leakcheck.models.encoding import select_model_features
from leakcheck.models.reference import MAX_FIT_ROWS, CrossValidatedModel
from leakcheck.spec.model import Spec
from leakcheck.stats.arrays import Floats
from leakcheck.stats.strata import FIT_ROWS_PER_STRATUM
from leakcheck.tables.columns import Column, Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import Grouping
from leakcheck.tables.layout import Comparison, Fold
from leakcheck.tables.rare_target_rows import Oversampler, StratumCounts
from leakcheck.tables.sample import Sample
from leakcheck.tables.target import Target
lazy from leakcheck.stats.metrics import MetricFunction, ScoreDifference, compute_auc, compute_r_squared

# Each estimate costs three fits, so a rule makes one for only this many findings, the most severe.
MAX_IMPACT_ESTIMATES = 3
MAX_SCORED_ROWS = 2_000
MIN_ROWS = 20


class ImpactContext(Struct, frozen=True):
    """The facts that an estimate of score inflation may need."""

    dataset: Dataset
    columns: Columns
    sample: Sample
    grouping: Grouping
    spec: Spec
    options: RunOptions
    target: Lazy[Target]
    development: Lazy[DevelopmentSet]
    model: Lazy[CrossValidatedModel]
    stratum_counts: Lazy[StratumCounts]


@fact
def build_impact_context(
    dataset: Dataset,
    columns: Columns,
    sample: Sample,
    grouping: Grouping,
    spec: Spec,
    options: RunOptions,
    target: Lazy[Target],
    development: Lazy[DevelopmentSet],
    model: Lazy[CrossValidatedModel],
    stratum_counts: Lazy[StratumCounts],
) -> ImpactContext:
    """Collect the facts, without computing the lazy ones."""
    return ImpactContext(dataset, columns, sample, grouping, spec, options, target, development, model, stratum_counts)


def select_feature_sets(columns: Columns, leaky_names: Sequence[str]) -> tuple[list[Column], list[Column]]:
    """Return the model's features with `leaky_names`, and without them."""
    defaults = select_model_features(columns)
    # The reference model omits ids and dates, but the user's model may read them as numbers.
    leaky_columns = (columns[name] for name in leaky_names)
    extras = [
        column for column in leaky_columns if column not in defaults and column.storage_type in ("number", "date")
    ]
    return defaults + extras, [column for column in defaults if column.name not in leaky_names]


def get_largest_fold(dataset: Dataset, comparison: Comparison) -> Fold:
    return max(comparison.folds, key=lambda fold: dataset.size(fold.held_out_segments))


def compute_row_rates(dataset: Dataset, fold: Fold) -> Floats:
    """Return the uniform sampling rate of each segment, which exceeds 1 for a small one."""
    row_rates = np.zeros(len(dataset.layout.segments))
    row_rates[list(fold.train_segments)] = MAX_FIT_ROWS / max(dataset.size(fold.train_segments), 1)
    row_rates[list(fold.held_out_segments)] = MAX_SCORED_ROWS / max(dataset.size(fold.held_out_segments), 1)
    return row_rates


def plan_oversampling(context: ImpactContext, fold: Fold) -> Oversampler:
    row_rates, subsets = compute_row_rates(context.dataset, fold), [fold.train_segments, fold.held_out_segments]
    stratum_counts = context.stratum_counts.get()
    return stratum_counts.plan_oversampling(row_rates, subsets, FIT_ROWS_PER_STRATUM, MAX_SCORED_ROWS // 2)


def get_metric(target: Target) -> MetricFunction:
    return compute_r_squared if target.task == "numeric" else compute_auc


def build_impact(
    differences: Sequence[ScoreDifference | None], target: Target, removed: str, scored_on: str
) -> LeakImpact | None:
    """Return the estimate with the widest interval. `differences` has one for each clustering of the rows."""
    widest = max(filter(None, differences), key=lambda difference: difference.high - difference.low, default=None)
    if widest is None:
        return None
    as_split, without = round(widest.first_score, 4) + 0.0, round(widest.second_score, 4) + 0.0
    # The reference model approximates the user's to 0.01 at best, so the interval is rounded outward to that.
    low, high = floor(widest.low * 100) / 100, ceil(widest.high * 100) / 100
    return LeakImpact("R²" if target.task == "numeric" else "AUC", as_split, without, low, high, removed, scored_on)
