"""Splits whose two sides leave the analyzed code, through a file or the result of a function that a framework calls."""

from collections.abc import Iterator, Sequence

from leakcheck.flow.graph import ModelEvaluation, ModelFit
from leakcheck.flow.python.columns import get_source_columns
from leakcheck.flow.python.taints import filter_taints
from leakcheck.flow.python.traversal import collect_data, collect_taints
from leakcheck.flow.python.values import AbstractValue, DataValue
from leakcheck.flow.row_sets import TRAIN, SplitSubset, get_subsets
from leakcheck.flow.taints import FittedState, TaintSet


def iter_exported_splits(exported_values: Sequence[AbstractValue]) -> Iterator[ModelEvaluation]:
    """Yield the evaluation that each holdout split among `exported_values` was made for."""
    values_by_subset: dict[SplitSubset, list[DataValue]] = {}
    for data in collect_data(*exported_values):
        for subset in get_subsets(data.rows):
            is_holdout_split = subset.split_operation.subset_count and not subset.split_operation.is_cross_validation
            if is_holdout_split and all(subset in term.subsets for term in data.rows):
                values_by_subset.setdefault(subset, []).append(data)
    for subset, held_out_values in values_by_subset.items():
        train_values = values_by_subset.get(SplitSubset(subset.split_operation, TRAIN), [])
        train, held_out = _find_features(train_values), _find_features(held_out_values)
        if subset.is_held_out and train and held_out:
            targets = [get_source_columns(data) for data in train_values if data.data_kind == "column"]
            location = subset.split_operation.location
            fit = ModelFit(
                "the model", location, train.rows, _get_fitted_states(train), target_names=frozenset().union(*targets)
            )
            yield ModelEvaluation(
                "metric", fit, location, held_out.rows, _get_fitted_states(held_out), is_model_inferred=True
            )


def _find_features(values: list[DataValue]) -> DataValue | None:
    return next((data for data in values if data.data_kind in ("table", "unknown")), None)


def _get_fitted_states(data: DataValue) -> TaintSet:
    return filter_taints(collect_taints(data), FittedState)
