"""Compares one model with the training mean and the naive forecasts, and words the finding."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from leakcheck.analysis.evaluation.evaluator import PredictionSet
from leakcheck.analysis.evaluation.naive_forecasts import NaiveForecasts
from leakcheck.analysis.evaluation.predictions import Predictions, round_score
from leakcheck.core.text import format_count, format_number, format_percent
from leakcheck.findings import BarChartData, Finding
from leakcheck.results.scorecard import BASELINE_MODEL
from leakcheck.stats.confidence_intervals import compute_margin_of_error

# The conventional level, at which a gain over the baseline counts as significant.
GAIN_SIGNIFICANCE_LEVEL = 0.05


def compare_with_baselines(
    model: str,
    subset: PredictionSet,
    forecasts: NaiveForecasts | None,
    loss_name: str,
    split_label: str,
    min_gain: float,
) -> Finding | None:
    """Return the most severe finding about `model`, that against the training mean if they are equally severe.

    The model must beat every baseline. That is an intersection-union test, so the level needs no correction.
    """
    comparer = _BaselineComparer(model, subset, loss_name, split_label, min_gain)
    findings = [comparer.compare_losses(BASELINE_MODEL, subset.predictions[BASELINE_MODEL], "the training mean")]
    if forecasts:
        findings.append(comparer.compare_with_naive(forecasts))
    return min(filter(None, findings), key=lambda finding: finding.severity == "note", default=None)


class _BaselineComparer(Struct, frozen=True):
    model: str
    subset: PredictionSet
    loss_name: str
    split_label: str
    min_gain: float

    @property
    def predictions(self) -> Predictions:
        return self.subset.predictions[self.model]

    def compare_losses(self, name: str, baseline: Predictions, label: str) -> Finding | None:
        """Return a finding unless the model is significantly better than `baseline`, which `label` describes."""
        if self._is_significantly_better(self.predictions, baseline):
            return None
        model, loss_name, split_label = self.model, self.loss_name, self.split_label
        loss, baseline_loss = _compute_loss(self.predictions), _compute_loss(baseline)
        if has_gain := loss < (1 - self.min_gain) * baseline_loss:
            gain = format_percent(1 - loss / baseline_loss)
            message = f"{model} beats {label} by {gain} on {split_label}, which is not significant"
        else:
            message = f"{model} is no better than {label} on {split_label}"
        rows = format_count(len(self.subset), "row")
        return Finding(
            message,
            severity="note" if has_gain else "warning",
            details=(f"{loss_name} {format_number(loss)} against {format_number(baseline_loss)}, on {rows}",),
            fix="score it on more rows before relying on it" if has_gain else None,
            evidence={"model": model, "loss": loss_name, "value": loss, "baseline": baseline_loss},
            exhibit=BarChartData(
                f"The {loss_name} on {split_label}", (model, name), {loss_name: (loss, baseline_loss)}
            ),
        )

    def compare_with_naive(self, forecasts: NaiveForecasts) -> Finding | None:
        """Return the finding against the best naive forecast that the model does not significantly beat."""
        naive_predictions = forecasts.predict_rows(self.subset)
        for name in _sort_by_loss(naive_predictions):
            if finding := self.compare_losses(name, naive_predictions[name], f"the {name} forecast"):
                break
        else:
            return None
        horizon = forecasts.format_horizon()
        finding = replace(
            finding,
            details=(*finding.details, f"{name} repeats {forecasts.describe_model(name)}, at a horizon of {horizon}"),
            fix=finding.fix or "report the naive forecast beside the model, and give the model lags of the target",
            evidence={
                **finding.evidence,
                "rival": name,
                "horizon": horizon,
                "horizon_assumed": forecasts.horizon is None,
            },
        )
        if forecasts.horizon is not None:
            return finding
        return self._add_horizon_assumption(finding, forecasts) if finding.severity == "warning" else None

    def _add_horizon_assumption(self, finding: Finding, forecasts: NaiveForecasts) -> Finding:
        """State the assumed horizon. The finding stays a warning only if it holds at the longest horizon too."""
        fixed_origin = forecasts.predict_rows(self.subset, is_fixed_origin=True)
        best = fixed_origin[_sort_by_loss(fixed_origin)[0]]
        holds_at_any_horizon = _compute_loss(self.predictions) >= (1 - self.min_gain) * _compute_loss(best)
        comparison = "is no better than" if holds_at_any_horizon else "does beat"
        detail = (
            f"that horizon is assumed; the model {comparison} a naive forecast from the training rows alone, "
            f"with {self.loss_name} {format_number(_compute_loss(best))}"
        )
        return replace(
            finding,
            message=f"{finding.message}, assuming that it predicts {forecasts.format_horizon()} ahead",
            severity="warning" if holds_at_any_horizon else "note",
            details=(*finding.details, detail),
            fix=f"{forecasts.describe_horizon_setting()} to state how far ahead the model predicts; {finding.fix}",
        )

    def _is_significantly_better(self, predictions: Predictions, other: Predictions) -> bool:
        gains = other.squared_errors - predictions.squared_errors
        margin = compute_margin_of_error(gains, self.subset.clusterings, GAIN_SIGNIFICANCE_LEVEL)
        return _compute_loss(other) - _compute_loss(predictions) > margin


def _sort_by_loss(predictions: Mapping[str, Predictions]) -> list[str]:
    return sorted(predictions, key=lambda name: _compute_loss(predictions[name]))


def _compute_loss(predictions: Predictions) -> float:
    return round_score(predictions.squared_errors.mean())
