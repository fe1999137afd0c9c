"""Decides, for each script, whether the rules had a recognized model and score to examine."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from leakcheck.core.text import format_count, format_list
from leakcheck.findings import Location, Skipped
from leakcheck.flow.graph import FlowGraph, ModelEvaluation, ScriptTrace
from leakcheck.flow.row_sets import has_source_kind
lazy from leakcheck.flow.row_overlap import has_unknown_code_between

# What a rule must have seen. score: a score that is traced to its model's fit and to a data source.
# split: such a score, and also whether its rows were held out from that fit.
type Requirement = Literal["score", "split"]

_FIX = "describe the unknown functions under `calls`"


class Recognition(Struct):
    """The scripts of one project, classified under one `Requirement`.

    A script with no model is in neither list, unless it runs in a program that has a recognized score.
    """

    recognized: list[ScriptTrace]
    # Scripts that use a model, but whose scores do not meet the requirement.
    unrecognized: list[ScriptTrace]


def classify_scripts(graphs: Sequence[FlowGraph], requirement: Requirement) -> Recognition:
    """Classify the scripts of `graphs` by whether their evaluations meet `requirement`."""
    traced_evaluations = [_list_traced_evaluations(graph, requirement) for graph in graphs]
    # By file, the fits and scores that are traced in a program that runs or imports that file.
    traced_locations: dict[str, set[Location]] = defaultdict(set)
    for graph, evaluations in zip(graphs, traced_evaluations, strict=True):
        locations = {
            location for evaluation in evaluations for location in (evaluation.location, evaluation.fit.location)
        }
        for path in {path for script in graph.scripts for path in script.source_paths}:
            traced_locations[path] |= locations
    recognition = Recognition([], [])
    for graph, evaluations in zip(graphs, traced_evaluations, strict=True):
        for script in graph.scripts:
            if _has_untraced_model(script, evaluations, traced_locations[script.path]):
                recognition.unrecognized.append(script)
            elif evaluations:
                recognition.recognized.append(script)
    return recognition


def describe_unrecognized(scripts: Sequence[ScriptTrace]) -> Iterator[Skipped]:
    """Yield one `Skipped` for all of `scripts`, with the counts of what was found in them."""
    if scripts:
        paths = tuple(dict.fromkeys(script.path for script in scripts))
        yield Skipped(f"{format_list(paths, max_items=3)}: {_format_counts(scripts)}; {_FIX}", paths=paths)


def format_project_summary(scripts: Sequence[ScriptTrace]) -> str:
    """Return the reason for a project in which no script has a recognized score."""
    file_count = len({path for script in scripts for path in script.source_paths})
    return f"{format_count(file_count, 'file')} read: {_format_counts(scripts)}; {_FIX}"


def _list_traced_evaluations(graph: FlowGraph, requirement: Requirement) -> list[ModelEvaluation]:
    fitted_estimators = {fit.estimator_id for script in graph.scripts for fit in script.fits}
    return [
        evaluation
        for evaluation in graph.evaluations
        if _is_score_of_loaded_data(evaluation)
        and evaluation.fit.estimator_id in fitted_estimators
        and (requirement == "score" or _is_split_known(evaluation))
    ]


def _is_score_of_loaded_data(evaluation: ModelEvaluation) -> bool:
    """Return False for an unscored prediction, and for rows that an unknown caller passes as an argument."""
    return evaluation.purpose != "prediction" and not has_source_kind(evaluation.rows, "parameter")


def _is_split_known(evaluation: ModelEvaluation) -> bool:
    if evaluation.split_operation and evaluation.split_operation.method == "unknown":
        return False
    return evaluation.is_held_out or (
        evaluation.fit.is_observed and not has_unknown_code_between(evaluation.fit.rows, evaluation.rows)
    )


def _has_untraced_model(
    script: ScriptTrace, traced_evaluations: Sequence[ModelEvaluation], traced_locations: set[Location]
) -> bool:
    traced_estimators = {evaluation.fit.estimator_id for evaluation in traced_evaluations}
    # A module's fits and scores may be traced in another program that imports the module.
    traced_names = {
        fit.name for fit in script.fits if fit.estimator_id in traced_estimators or fit.location in traced_locations
    }
    traced_names.update(
        evaluation.fit.name
        for evaluation in script.evaluations
        if evaluation.fit.estimator_id in traced_estimators or evaluation.location in traced_locations
    )
    scored_fits = [evaluation.fit for evaluation in script.evaluations if _is_score_of_loaded_data(evaluation)]
    if not traced_names:
        return bool(script.fits or scored_fits or script.passes_model_to_unknown_code)
    # An unscored fit with the same name as a traced model is its final refit, which needs no score.
    return any(fit.name not in traced_names for fit in (*script.escaped_fits, *scored_fits) if fit.is_observed)


def _format_counts(scripts: Sequence[ScriptTrace]) -> str:
    fit_count = len({fit.location for script in scripts for fit in script.fits})
    score_count = len(
        {
            evaluation.location
            for script in scripts
            for evaluation in script.evaluations
            if evaluation.purpose != "prediction"
        }
    )
    phrases = [format_count(fit_count, "fit") if fit_count else "no fit"]
    phrases.append(format_count(score_count, "score") if score_count else "no score")
    if any(script.passes_model_to_unknown_code for script in scripts):
        phrases.append("a model passed to unknown code")
    elif score_count:
        phrases.append("not traced from the data through the split")
    return ", ".join(phrases)
