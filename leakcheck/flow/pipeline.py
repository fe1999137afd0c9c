"""Builds the flow graph of a spec's `pipeline`."""

from collections.abc import Iterable
from itertools import product

from leakcheck.findings import Location
from leakcheck.flow.calls import CallRegistry, find_library_descriptions
from leakcheck.flow.gaps import AnalysisGap
from leakcheck.flow.graph import FlowGraph, ModelEvaluation, ModelFit
from leakcheck.flow.row_sets import TEST, TRAIN, RowSet, SplitOperation, create_row_set, merge_row_sets, restrict_rows
from leakcheck.flow.taints import FITTED_KIND_BY_EFFECT, FittedState, ModelSelection, Taint
from leakcheck.spec.model import Spec
from leakcheck.spec.pipeline import PipelineStep

_MODEL_EFFECTS = ("model", "search", "train")


def build_pipeline_graph(spec: Spec) -> tuple[FlowGraph, list[AnalysisGap]]:
    """Return the graph, and a gap for each step whose effect is unknown."""
    builder = _GraphBuilder(spec)
    for index, step in enumerate(spec.pipeline):
        builder.add_step(step, spec.origin.locate_key("pipeline", index))
    if not any(step.evaluate_on for step in spec.pipeline):
        builder.add_evaluations([TEST], spec.origin.locate_key("pipeline"))
    return builder.graph, builder.gaps


class _GraphBuilder:
    """Adds pipeline steps to a graph in order, accumulating their taints."""

    def __init__(self, spec: Spec) -> None:
        self.graph = FlowGraph("spec")
        self.gaps: list[AnalysisGap] = []
        self._project_calls = CallRegistry(spec.calls)
        self._all_rows = create_row_set()
        self._taints: set[Taint] = set()
        # The fits that the next evaluation scores, and whether one has scored them.
        self._fits: list[ModelFit] = []
        self._has_scored_fits = False
        splits = [
            SplitOperation(step.split, spec.origin.locate_key("pipeline", index))
            for index, step in enumerate(spec.pipeline)
            if step.split
        ]
        self.graph.split_operations += splits
        # With no `split` step, the data is already split.
        self._split = splits[0] if splits else SplitOperation("declared", spec.origin.locate_key("data"))
        self._is_split = not splits

    def add_step(self, step: PipelineStep, location: Location) -> None:
        self.graph.steps[location] = step.label
        if step.split:
            self._is_split = True
        elif step.evaluate_on:
            self.add_evaluations(step.evaluate_on, location)
        else:
            self._add_fitted_step(step, location)

    def add_evaluations(self, split_names: Iterable[str], location: Location) -> None:
        fits = self._fits or [ModelFit("the model", location, self._get_rows([TRAIN]), frozenset(self._taints))]
        self._has_scored_fits = True
        for fit, split_name in product(fits, split_names):
            self.graph.evaluations.append(
                ModelEvaluation("metric", fit, location, self._get_rows([split_name]), frozenset(self._taints))
            )

    def _add_fitted_step(self, step: PipelineStep, location: Location) -> None:
        rows = self._get_rows(step.fit_on or [TRAIN]) if step.fit_on or self._is_split else self._all_rows
        effect = step.kind or self._find_effect(step.uses or "")
        if step.chosen_on or effect == "search":
            selection_rows = self._get_rows([step.chosen_on]) if step.chosen_on else rows
            # Selection on validation rows is tuning, whose best score must not be reported as the result.
            selection = ModelSelection(
                "best",
                f"the settings of {step.label}",
                location,
                selection_rows,
                self._get_rows([TRAIN]),
                is_cross_validated=step.chosen_on != TEST,
            )
            self._taints.add(selection)
            self.graph.selections.append(selection)
        if effect in FITTED_KIND_BY_EFFECT:
            self._taints.add(FittedState(FITTED_KIND_BY_EFFECT[effect], step.label, location, rows))
        elif effect in _MODEL_EFFECTS:
            fit = ModelFit(step.label, location, rows, frozenset(self._taints))
            self._fits, self._has_scored_fits = [fit] if self._has_scored_fits else [*self._fits, fit], False
        elif effect not in ("row-wise", "keep", "combine"):
            cause = f"what the pipeline step {step.uses} learns is not known"
            self.gaps.append(AnalysisGap(location, cause, "give it a `kind`", None))

    def _find_effect(self, name: str) -> str | None:
        descriptions = self._project_calls.find_by_name(name) or find_library_descriptions(
            name if "." in name else f"sklearn.{name}"
        )
        return descriptions[-1].does if descriptions else None

    def _get_rows(self, split_names: Iterable[str]) -> RowSet:
        return merge_row_sets(restrict_rows(self._all_rows, self._split, split_name) for split_name in split_names)
