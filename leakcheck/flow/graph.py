"""The dataflow graph of a program or a spec's pipeline: which rows each step was fitted on and evaluated on.

Values carry taints, which record the steps that they depend on. The taints that reach a `ModelFit` or a
`ModelEvaluation` are the graph's edges.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field

from leakcheck.findings import Location, Severity
from leakcheck.flow.feature_tables import FeatureTable
from leakcheck.flow.row_sets import RowSet, RowSource, SplitOperation, get_subsets
from leakcheck.flow.taints import (
    NO_TAINTS,
    AssumedLink,
    ModelSelection,
    MultivariateImputation,
    Taint,
    TaintSet,
    get_next_id,
    list_taints,
)
lazy from leakcheck.flow.row_overlap import find_separating_split, must_overlap, must_overlap_after_cleaning

# The file key that stands for the model that was saved last, at any path.
SAVED_MODEL_KEY = "model:"


type EvaluationPurpose = Literal["metric", "search", "monitor", "prediction"]


class ModelFit(Struct, eq=False):
    """One fit of a model on `rows`. `taints` are those of its features."""

    name: str
    location: Location
    rows: RowSet
    taints: TaintSet = NO_TAINTS
    target_taints: TaintSet = NO_TAINTS
    target_names: frozenset[str] = frozenset()
    # The feature that holds each row's own target.
    leaked_target_column: str | None = None
    # The window that brings the target into that feature, if one does.
    leaking_window_location: Location | None = None
    # An imputer of the features that had the target among its input columns.
    target_imputation: MultivariateImputation | None = None
    # The name under which the features were taken from a table or an unknown object.
    features_name: str | None = None
    # Equal for the fits whose `leaked_target_column` is the same column of one table.
    leaked_column_key: object = None
    # Fits of one estimator object share this.
    estimator_id: int = field(default_factory=get_next_id)
    # False when only the names of its methods suggest that this is a model.
    is_known_model: bool = True
    # False when no target was passed, as to a clustering model.
    has_target: bool = True
    # False when the fit itself was not seen, and `rows` is inferred.
    is_observed: bool = True
    # It started from the weights of the previous fold, so `rows` include those of every fold.
    keeps_weights_across_folds: bool = False
    # The part of `rows` that was concatenated last, if `validation_split` may hold all of it out.
    possible_validation_rows: RowSet = frozenset()
    # The enclosing conditions that may never hold. A fitted state under any other may not reach this fit.
    guards: frozenset[Location] = frozenset()
    sequence_number: int = field(default_factory=get_next_id)


class ModelEvaluation(Struct, eq=False):
    """One application of a fitted model to `rows`. `taints` are those of their features.

    The `purpose` is one of:
    - metric: a reported score.
    - search: a tuner's inner score.
    - monitor: a score that is displayed during training.
    - prediction: predictions that may never be scored.
    """

    purpose: EvaluationPurpose
    fit: ModelFit
    location: Location
    rows: RowSet
    taints: TaintSet = NO_TAINTS
    # Whether a name or a string in the code calls it a training score.
    is_labeled_training: bool = False
    # Its predictions were blended with another model's.
    is_blend: bool = False
    # False if its input is a literal, or only the length of a forecast.
    has_loaded_rows: bool = True
    # A loop varies its hyperparameters or its threshold.
    is_swept: bool = False
    # No model was seen: the scored values are arithmetic on the rows, or a forecast by unknown code.
    is_model_inferred: bool = False
    sequence_number: int = field(default_factory=get_next_id)
    # `compare_rows` derives the remaining fields from the row sets.
    split_operation: SplitOperation | None = None
    # The most recent location of the split. A later call with the same seed may repeat it.
    split_location: Location | None = None
    # The model was fitted without these rows.
    is_out_of_sample: bool = False
    # These rows were excluded from the fit, or were meant to be.
    is_held_out: bool = False

    def __post_init__(self) -> None:
        self.compare_rows()

    def compare_rows(self) -> None:
        """Set the derived fields. Call it again after a change to the rows of the fit."""
        self.split_operation = find_separating_split(self.fit.rows, self.rows)
        self.split_location = self.split_operation.location if self.split_operation else None
        self.is_out_of_sample = not must_overlap(self.fit.rows, self.rows)
        exclusive_subsets = get_subsets(self.rows) - get_subsets(self.fit.rows)
        self.is_held_out = self.is_out_of_sample or any(subset.is_held_out for subset in exclusive_subsets)

    def find_taints[T: Taint](self, taint_type: type[T]) -> list[T]:
        """Return the taints of `taint_type` on the training features or the evaluated features."""
        return list_taints(self.fit.taints | self.taints, taint_type)

    @property
    def max_severity(self) -> Severity:
        """The highest severity that the links between the fit, the evaluation and their rows support."""
        return "warning" if self.find_taints(AssumedLink) else "error"

    def has_rows_in(self, fitted_rows: RowSet) -> bool:
        """Return whether `fitted_rows` must include some of the evaluated rows."""
        return must_overlap_after_cleaning(fitted_rows, self.rows, self.fit.rows)

    def is_trained_on(self, fitted_rows: RowSet) -> bool:
        """Return whether `fitted_rows` must include some of the model's training rows."""
        return must_overlap_after_cleaning(fitted_rows, self.fit.rows, self.rows)


class ScriptTrace(Struct):
    """What the interpreter recorded while it ran one script of a program, with that script's imports."""

    path: str
    # The script and the project modules that it imports.
    source_paths: set[str] = field(default_factory=set)
    fits: list[ModelFit] = field(default_factory=list)
    evaluations: list[ModelEvaluation] = field(default_factory=list)
    escaped_fits: list[ModelFit] = field(default_factory=list)
    # True for a fitted or an unfitted model.
    passes_model_to_unknown_code: bool = False
    # By normalized path, where it reads a file that it has not written, and where it writes one.
    input_files: dict[str, Location] = field(default_factory=dict)
    written_files: dict[str, Location] = field(default_factory=dict)


class FlowGraph(Struct):
    """The graph of one pipeline or one program. A program is a file, or several that run in a given order."""

    evidence: Literal["code", "spec"]
    evaluations: list[ModelEvaluation] = field(default_factory=list)
    selections: list[ModelSelection] = field(default_factory=list)
    # The selections that some model depends on.
    applied_selections: set[ModelSelection] = field(default_factory=set)
    # Where the best score of a selection is read.
    best_score_reads: list[tuple[ModelSelection, Location]] = field(default_factory=list)
    # The selections of an epoch whose result is displayed after training.
    displayed_selections: set[ModelSelection] = field(default_factory=set)
    # The sources that were read from a file whose name calls it a test set.
    test_file_sources: set[RowSource] = field(default_factory=set)
    # The row sets that a variable's name calls a test set, and those that one calls a validation set.
    named_test_rows: set[RowSet] = field(default_factory=set)
    named_validation_rows: set[RowSet] = field(default_factory=set)
    # The sources that are the `test` split of a published dataset.
    test_split_sources: set[RowSource] = field(default_factory=set)
    # Where a standard error is computed from fold scores.
    standard_error_locations: list[Location] = field(default_factory=list)
    # A spec's splits.
    split_operations: list[SplitOperation] = field(default_factory=list)
    # The sources from which some rows were held out.
    split_sources: set[RowSource] = field(default_factory=set)
    # For each split whose sides leave the analyzed code, the evaluation that it implies. It is not a recognized score.
    implied_evaluations: list[ModelEvaluation] = field(default_factory=list)
    # Models passed to unknown code, which may score them.
    escaped_fits: set[ModelFit] = field(default_factory=set)
    # The start location and the last line of each function that has no analyzed caller.
    uncalled_functions: list[tuple[Location, int]] = field(default_factory=list)
    # A spec's steps, in order.
    steps: dict[Location, str] = field(default_factory=dict)
    # A program's scripts, in order.
    scripts: list[ScriptTrace] = field(default_factory=list)
    feature_tables: list[FeatureTable] = field(default_factory=list)
    _metrics_outside_rows: dict[RowSet, list[ModelEvaluation]] = field(default_factory=dict)

    def sort_metrics_first(self) -> list[ModelEvaluation]:
        """Return the evaluations with reported metrics first, since a finding cites the first that it affects."""
        return sorted(self.evaluations, key=lambda evaluation: evaluation.purpose != "metric")

    def iter_held_out_evaluations(self) -> Iterator[ModelEvaluation]:
        """Yield the evaluations that score held-out rows, with reported metrics first."""
        return (
            evaluation
            for evaluation in self.sort_metrics_first()
            if evaluation.purpose != "prediction" and evaluation.is_held_out
        )

    def iter_outer_evaluations(self, train_rows: RowSet, *excluded_rows: RowSet) -> Iterator[ModelEvaluation]:
        """Yield the metrics of models trained on `train_rows`, on rows outside those and all of `excluded_rows`."""
        # Many queries exclude the same rows, such as those of one scaler, and few metrics are outside them.
        first_rows, *other_row_sets = *excluded_rows, train_rows
        if first_rows not in self._metrics_outside_rows:
            self._metrics_outside_rows[first_rows] = [
                evaluation
                for evaluation in self.evaluations
                if evaluation.purpose == "metric" and not evaluation.has_rows_in(first_rows)
            ]
        return (
            evaluation
            for evaluation in self._metrics_outside_rows[first_rows]
            if evaluation.is_trained_on(train_rows) and not any(map(evaluation.has_rows_in, other_row_sets))
        )
