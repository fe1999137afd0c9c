"""The text of the scores that were estimated without outcomes."""

from collections.abc import Iterator

from leakcheck.core.text import format_count, format_list
from leakcheck.findings import ScoreEstimate, ScoreInterval

# The other causes are in the JSON and the report.
MAX_LISTED_CAUSES = 3
# The report stays within its size limit with the charts of this many models.
MAX_DRAWN_MODELS = 4


def format_interval(interval: ScoreInterval) -> str:
    """Return a score with its interval, as in "0.812 (0.795 to 0.83)"."""
    return f"{interval.mean:.3g} ({interval.low:.3g} to {interval.high:.3g})"


def format_estimate(estimate: ScoreEstimate) -> str:
    """Return the headline of one model's estimate."""
    if estimate.withheld:
        return f"{estimate.model} has no estimate for the whole of deploy, since {estimate.withheld}"
    scores = ", ".join(f"{name} {format_interval(interval)}" for name, interval in estimate.scores.items())
    return f"{estimate.model} on {format_count(estimate.row_count, 'unlabeled row')} of deploy: {scores}"


def iter_estimate_details(estimate: ScoreEstimate) -> Iterator[str]:
    """Yield the worst period, the periods without an estimate, and the assumption."""
    estimated = [period for period in estimate.periods if period.scores]
    if names := list_score_names(estimate):
        name = names[0]
        periods = [period for period in estimated if name in period.scores]
        worst = (min if name == "AUC" else max)(periods, key=lambda period: period.scores[name].mean)
        yield (
            f"the worst of {format_count(len(periods), 'estimated period')} starts at {worst.start}: "
            f"{name} {format_interval(worst.scores[name])}"
        )
    yield from iter_withheld_periods(estimate)
    if estimate.scores or estimated:
        yield (
            f"95% intervals, calibrated on {estimate.calibrated_on}; "
            "they hold only if the feature values are right and the target depends on them as it did there"
        )


def iter_withheld_periods(estimate: ScoreEstimate) -> Iterator[str]:
    """Yield the periods without an estimate, by cause, unless no period has one."""
    starts_by_cause: dict[str, list[str]] = {}
    for period in estimate.periods if list_score_names(estimate) else ():
        if period.withheld:
            starts_by_cause.setdefault(period.withheld, []).append(period.start)
    for cause, starts in list(starts_by_cause.items())[:MAX_LISTED_CAUSES]:
        yield f"no estimate for {format_count(len(starts), 'period')} ({format_list(starts, 3)}), since {cause}"


def list_score_names(estimate: ScoreEstimate) -> list[str]:
    """Return the scores that any period has."""
    return list(dict.fromkeys(name for period in estimate.periods for name in period.scores))
