"""Relates the estimates of score inflation in one result to each other, and to the findings that have none."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from leakcheck.findings import Finding, LeakImpact
from leakcheck.results.result import Result

GROUP_RULE = "group-overlap"
DUPLICATE_RULES = ("duplicate-rows", "linked-records")
RESAMPLING_RULE = "resampling-before-split"
ENCODING_RULE = "supervised-step-on-held-out"
LATE_FEATURE_RULES = ("feature-after-outcome", "feature-after-prediction", "look-ahead", "target-in-features")
# The rules whose leak is measured by dropping the finding's columns.
FEATURE_RULES = ("target-derived", "target-proxy", "order-leak", ENCODING_RULE, *LATE_FEATURE_RULES)
# The rules that find in data the leak that another rule finds in code.
_DATA_RULE_BY_CODE_RULE = {"groups-ignored": GROUP_RULE}


def align_split_scores(result: Result) -> Result:
    """Give all estimates on the same rows one `as_split` score. Each keeps its difference and its interval.

    Each estimate fits its own models, on a sample that retains its own leak. So the score is taken from the estimate
    with the largest inflation, whose sample is the most like the split with all its leaks.
    """
    joint = result.overview.joint_impact if result.overview else None
    impacts = filter(None, [*(finding.price for finding in result.findings), joint.impact if joint else None])
    scores = {
        impact.scored_on: impact.as_split for impact in sorted(impacts, key=lambda impact: impact.score_inflation)
    }

    def align_impact(impact: LeakImpact) -> LeakImpact:
        score = scores[impact.scored_on]
        return replace(impact, as_split=score, without=min(round(score - impact.score_inflation, 4), 1) + 0.0)

    findings = (
        replace(finding, price=align_impact(finding.price)) if finding.price else finding for finding in result.findings
    )
    if result.overview and joint:
        result = replace(
            result, overview=replace(result.overview, joint_impact=replace(joint, impact=align_impact(joint.impact)))
        )
    return replace(result, findings=tuple(findings))


def has_other_errors(findings: Iterable[Finding], measured: Sequence[Finding]) -> bool:
    """Return whether any error in `findings` would remain if the leaks of `measured` were removed."""
    dropped_columns = {name for finding in measured if finding.rule in FEATURE_RULES for name in finding.columns}
    return any(
        finding.severity == "error"
        and not (finding.columns and dropped_columns.issuperset(finding.columns))
        and not any(_is_same_leak(finding, other) for other in measured)
        for finding in findings
    )


def _is_same_leak(finding: Finding, measured: Finding) -> bool:
    if finding.location.line and not finding.splits:
        # Code that names no column may compute another late or derived feature than the one that was measured.
        is_per_column = finding.rule in FEATURE_RULES and finding.rule != ENCODING_RULE
        return not is_per_column and _DATA_RULE_BY_CODE_RULE.get(finding.rule, finding.rule) == measured.rule
    # Oversampling is what made the duplicates.
    is_oversampled = measured.rule == RESAMPLING_RULE and finding.rule in DUPLICATE_RULES
    is_same_copies = (
        finding.rule == RESAMPLING_RULE and measured.rule in DUPLICATE_RULES and is_removable_overlap(finding)
    )
    return finding is measured or (finding.splits == measured.splits and (is_oversampled or is_same_copies))


def is_removable_overlap(finding: Finding) -> bool:
    """Return whether the leak of `finding` is removed by keeping its groups or matched rows on one side."""
    if finding.rule == RESAMPLING_RULE:
        return finding.evidence.get("step") == "copied" and bool(finding.price)
    return finding.rule in (GROUP_RULE, *DUPLICATE_RULES) or (finding.rule == "window-overlap" and bool(finding.price))
