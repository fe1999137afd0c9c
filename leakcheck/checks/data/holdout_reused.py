"""Checks whether a changed model is scored on a test set that was used before."""

from collections.abc import Iterator

from leakcheck.analysis.evaluation.holdout import HoldoutHistory
from leakcheck.analysis.evaluation.holdout_record import get_holdout_record_path
from leakcheck.checks import check
from leakcheck.core.inputs import format_path
from leakcheck.core.text import format_count, format_list
from leakcheck.findings import CheckReport, Examined, Finding, Location, Skipped
from leakcheck.spec.model import Spec


@check("holdout-reused")
def check_holdout_reused(history: HoldoutHistory, spec: Spec) -> Iterator[CheckReport]:
    """Report the models whose test predictions differ from those of the first recorded evaluation."""
    yield Examined(1, "test set")
    if count := history.incomparable_count:
        yield Skipped(
            f"{format_count(count, 'recorded evaluation')} could not be compared, because the test set has none of "
            "the recorded columns; restore one of them under its former name"
        )
    if changed_models := history.list_changed_models():
        first = history.prior_evaluations[0].evaluation
        yield Finding(
            f"the test rows were first scored on {first.timestamp[:10]}, and the predictions of "
            f"{format_list(changed_models)} differ from those scored then",
            location=Location(format_path(get_holdout_record_path(spec))),
            splits=("test",),
            columns=tuple(spec.predictions[model] for model in changed_models if model in spec.predictions),
            count=history.row_count,
            details=(f"scored then: {format_list(list(first.models))}",),
            evidence={"first_opened": first.timestamp, "models": changed_models},
        )
