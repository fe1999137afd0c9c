"""Adds model fits, predictions and evaluations to the dataflow graph."""

import ast

from msgspec.structs import replace

from leakcheck.flow.graph import EvaluationPurpose, ModelEvaluation, ModelFit
from leakcheck.flow.name_heuristics import has_training_keyword, is_regressor_name
from leakcheck.flow.point_in_time.reads import ReadTaint
from leakcheck.flow.python import step_costs
from leakcheck.flow.python.columns import widen_columns
from leakcheck.flow.python.interpreter import Interpreter
from leakcheck.flow.python.model_selection import record_epoch_score, record_sweep
from leakcheck.flow.python.operands import as_data
from leakcheck.flow.python.pipelines import can_drop_columns, collect_fixed_taints, iter_frozen_fits
from leakcheck.flow.python.row_filters import with_rows
from leakcheck.flow.python.taints import (
    ColumnTaint,
    GapTaint,
    HyperparameterTaint,
    PredictionTaint,
    SavedModelTaint,
    ScoreTaint,
    UncertainTaint,
    exclude_taints,
    filter_taints,
    get_guards,
)
from leakcheck.flow.python.target_features import (
    contains_unnamed_target,
    find_leaked_target_column,
    find_leaking_window,
    find_numeric_target,
    find_target_imputation,
    get_target_names,
)
from leakcheck.flow.python.traversal import collect_taints, flatten_estimator
from leakcheck.flow.python.values import AbstractValue, DataValue, EstimatorValue
from leakcheck.flow.row_sets import (
    TEST,
    TRAIN,
    RowSet,
    RowSetTerm,
    SplitOperation,
    SplitSubset,
    create_row_set,
    get_sources,
    get_subsets,
    merge_row_sets,
    restrict_rows,
)
from leakcheck.flow.taints import (
    NO_TAINTS,
    AssumedLink,
    FittedState,
    ModelSelection,
    Taint,
    TaintSet,
    TemporalTaint,
    list_taints,
)


def create_fit(
    interpreter: Interpreter, model: EstimatorValue, features: DataValue, target: AbstractValue | None
) -> ModelFit:
    """Record that `model` is fitted on `features` and `target`, and return the fit."""
    target_data = as_data(target or features.target or AbstractValue())
    components = flatten_estimator(model)
    if any(map(can_drop_columns, components[1:])):
        features = widen_columns(features)  # Such a step may drop the target column.
    target_taints = _resolve_taints(collect_taints(target_data), NO_TAINTS)
    taints = _resolve_taints(collect_taints(features), collect_taints(target_data)) | filter_taints(
        collect_taints(*components), ModelSelection, HyperparameterTaint
    )
    taints |= filter_taints(model.taints, FittedState) if model.effect == "model" else NO_TAINTS
    taints |= collect_fixed_taints(model).union(*(frozen_fit.taints for frozen_fit in iter_frozen_fits(model)))
    interpreter.graph.applied_selections.update(list_taints(taints, ModelSelection))
    models = [
        component for component in components if isinstance(component, EstimatorValue) and component.effect == "model"
    ]
    fit = ModelFit(
        (models or [model])[-1 if model.effect != "model" else 0].name,
        interpreter.get_location(),
        _add_frozen_rows(model, features.rows),
        taints,
        target_taints,
        get_target_names(features, target_data),
        leaked_column := find_leaked_target_column(features, target_data),
        find_leaking_window(features, leaked_column, target_data) if leaked_column else None,
        target_imputation=find_target_imputation(taints, target_data),
        features_name=features.name,
        leaked_column_key=(
            features.schema_id,
            leaked_column,
            filter_taints(features.column_taints.get(leaked_column or "", features.taints), ColumnTaint),
        ),
        estimator_id=model.estimator_id,
        is_known_model=model.is_known_model,
        has_target=bool(target or features.target),
        guards=get_guards(interpreter.conditions),
    )
    if not leaked_column and is_regressor_name(fit.name):
        fit.leaked_target_column = find_numeric_target(features, target_data)
    if not fit.leaked_target_column and contains_unnamed_target(features, target_data):
        fit.leaked_target_column, fit.taints = "*", fit.taints | {AssumedLink()}
    if fit.leaked_target_column and not features.can_have_rows:
        fit.taints |= {AssumedLink()}  # Not every operation on columns is tracked in a table without known rows.
    interpreter.script.fits.append(fit)
    interpreter.gaps += [taint.gap for taint in list_taints(taints, GapTaint)]
    return fit


def find_saved_fit(model: EstimatorValue, features: DataValue) -> ModelFit | None:
    """Return the fit that `model` may have been loaded from, if `features` come from the same sources as its rows."""
    for taint in list_taints(model.taints, SavedModelTaint):
        if get_sources(taint.fit.rows) & get_sources(features.rows):
            return replace(taint.fit, taints=taint.fit.taints | {AssumedLink()})
    return None


def infer_unobserved_fit(interpreter: Interpreter, name: str, evaluated_rows: RowSet) -> ModelFit:
    """Return a fit for a model whose training was not observed.

    If `evaluated_rows` are the test subset of exactly one split, assume that it was fitted on the training subset.
    """
    test_subsets = {
        subset
        for subset in get_subsets(evaluated_rows)
        if subset.split_operation.is_explicit_split and subset.name == TEST
    }
    train_rows = frozenset(
        RowSetTerm(
            term.source,
            frozenset(SplitSubset(subset.split_operation, TRAIN) for subset in test_subsets if len(test_subsets) == 1),
        )
        for term in evaluated_rows
    )
    return ModelFit(
        name,
        interpreter.get_location(),
        train_rows if len(test_subsets) == 1 else create_row_set(),
        is_known_model=False,
        is_observed=False,
    )


def record_model_use(
    interpreter: Interpreter,
    purpose: EvaluationPurpose,
    fit: ModelFit,
    features: DataValue,
    model_taints: TaintSet = NO_TAINTS,
) -> ModelEvaluation:
    """Record that the model of `fit` is applied to `features`, and return the evaluation."""
    taints = _resolve_taints(collect_taints(features), fit.target_taints) | filter_taints(
        model_taints, ModelSelection, HyperparameterTaint, AssumedLink
    )
    interpreter.graph.applied_selections.update(list_taints(taints, ModelSelection))
    # Two different fields of one unknown object are assumed to have different rows.
    is_other_field = (
        fit.features_name and features.name and fit.features_name != features.name and features.rows == fit.rows
    )
    rows = create_row_set() if is_other_field else features.rows
    evaluation = ModelEvaluation(purpose, fit, interpreter.get_location(), rows, taints)
    evaluation.has_loaded_rows = features.can_have_rows
    return record_evaluation(interpreter, evaluation)


def record_evaluation(interpreter: Interpreter, evaluation: ModelEvaluation) -> ModelEvaluation:
    """Add `evaluation` to the graph, and return it."""
    if evaluation.purpose == "metric" and not evaluation.is_out_of_sample:
        evaluation.is_labeled_training |= _is_labeled_as_training(interpreter.statement)
    interpreter.charge_steps(step_costs.compute_evaluation_cost(evaluation, interpreter.graph.evaluations))
    interpreter.graph.evaluations.append(evaluation)
    return evaluation


def create_score_taints(interpreter: Interpreter, evaluation: ModelEvaluation, is_curve: bool = False) -> TaintSet:
    """Return the taints of the score of `evaluation`. `is_curve` means one score per threshold."""
    evaluation.is_swept = record_sweep(interpreter, evaluation)
    is_per_epoch = record_epoch_score(interpreter, evaluation)
    return frozenset([ScoreTaint(evaluation, evaluation.is_swept or is_curve, is_per_epoch)])


def create_predictions(prediction: ModelEvaluation, fitted_taints: TaintSet) -> DataValue:
    """Return a column of predictions. It keeps upstream fitted states, since it may become another model's feature."""
    taints = filter_taints(prediction.taints, FittedState) | fitted_taints | {PredictionTaint(prediction)}
    return DataValue(prediction.rows, "column", taints=taints)


def record_cross_validation(
    interpreter: Interpreter,
    purpose: EvaluationPurpose,
    model: EstimatorValue,
    features: DataValue,
    target: AbstractValue | None,
    split_operation: SplitOperation,
) -> ModelEvaluation:
    """Record a fit on the training folds of `split_operation`, and return the evaluation on its test folds."""
    fit = create_fit(interpreter, model, features, target)
    fit.rows = _add_frozen_rows(model, restrict_rows(features.rows, split_operation, TRAIN))
    if (
        any(
            isinstance(component, EstimatorValue) and component.effect == "search"
            for component in flatten_estimator(model)
        )
        and purpose != "search"
    ):
        fit.taints |= {ModelSelection("search", model.name, fit.location, fit.rows, fit.rows, is_cross_validated=True)}
    return record_model_use(
        interpreter, purpose, fit, with_rows(features, restrict_rows(features.rows, split_operation, TEST))
    )


def _add_frozen_rows(model: EstimatorValue, rows: RowSet) -> RowSet:
    """Return `rows` with those that the frozen models inside `model` were trained on."""
    frozen_row_sets = [frozen_fit.rows for frozen_fit in iter_frozen_fits(model)]
    return merge_row_sets([*frozen_row_sets, rows]) if frozen_row_sets else rows


def _resolve_taints(taints: TaintSet, target_taints: TaintSet) -> TaintSet:
    """Resolve uncertain taints and drop interpreter-only ones. The target column is assumed to have been dropped."""
    resolved: set[Taint] = set(exclude_taints(taints, UncertainTaint, ColumnTaint, PredictionTaint, ScoreTaint))
    for taint in (uncertain_taint.taint for uncertain_taint in list_taints(taints, UncertainTaint)):
        if taint not in target_taints and not isinstance(taint, (PredictionTaint, ScoreTaint)):
            resolved.add(replace(taint, is_certain=False) if isinstance(taint, (TemporalTaint, ReadTaint)) else taint)
    return frozenset(resolved)


def _is_labeled_as_training(statement: ast.stmt) -> bool:
    """Return whether a string literal or an assigned name in `statement` identifies a training score."""
    tokens = [
        node.value if isinstance(node, ast.Constant) else node.id
        for node in ast.walk(statement)
        if isinstance(node, ast.Constant) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    ]
    return any(isinstance(token, str) and has_training_keyword(token) for token in tokens)
