"""Estimates the score with several leaks removed at once."""

from collections.abc import Sequence

import numpy as np

from leakcheck.analysis.overlap.group_inference import InferredGroup
from leakcheck.analysis.overlap.group_keys import GroupKey
from leakcheck.core.facts import Facts
from leakcheck.core.text import format_list
from leakcheck.findings import Finding, LeakImpact
from leakcheck.models.leak_impact import ImpactContext
from leakcheck.results.inflation import (
    ENCODING_RULE,
    FEATURE_RULES,
    GROUP_RULE,
    LATE_FEATURE_RULES,
    has_other_errors,
    is_removable_overlap,
)
from leakcheck.results.overview import JointLeakImpact
from leakcheck.tables.columns import Columns
from leakcheck.tables.dataset import Dataset
from leakcheck.tables.grouping import GroupKeyFunction
lazy from leakcheck.analysis.overlap.must_link import MustLinkConstraints
lazy from leakcheck.models.feature_impact import estimate_feature_impact
lazy from leakcheck.models.overlap_impact import estimate_overlap_impact
lazy from leakcheck.splits.components import DuplicateClusters


def estimate_joint_impact(facts: Facts, findings: Sequence[Finding]) -> JointLeakImpact | None:
    """Return None unless several findings have an impact estimate, so that a clean audit fits no extra model."""
    problems = [finding for finding in findings if finding.severity != "note"]
    with_impact = [finding for finding in problems if finding.price]
    if len(with_impact) < 2:
        return None
    features = {column.name for column in facts.get(Columns).features()}
    feature_leaks = [
        finding for finding in problems if _is_feature_leak(finding) and features.intersection(finding.columns)
    ]
    leaky_features = list(
        dict.fromkeys(name for finding in feature_leaks for name in finding.columns if name in features)
    )
    # An overlap between other splits does not affect this score. Findings are sorted by severity.
    splits = next((finding.splits for finding in with_impact if is_removable_overlap(finding)), None)
    overlaps = [finding for finding in problems if finding.splits == splits and is_removable_overlap(finding)]
    removed_findings = [*overlaps, *feature_leaks]
    # The encoding rule selects its columns with held-out targets, so an estimate on the same targets would be biased.
    if len(removed_findings) < 2 or (overlaps and any(finding.rule == ENCODING_RULE for finding in feature_leaks)):
        return None
    impact = (
        _estimate_with_overlaps(facts, overlaps, leaky_features)
        if overlaps
        else estimate_feature_impact(facts.get(ImpactContext), leaky_features)
    )
    is_proven = all(finding.severity == "error" for finding in removed_findings)
    has_others = has_other_errors(problems, removed_findings)
    return JointLeakImpact(impact, is_proven, has_others, tuple(leaky_features)) if impact else None


def _is_feature_leak(finding: Finding) -> bool:
    # A feature that is late in too few rows to have an impact estimate is mostly legitimate.
    return finding.rule in FEATURE_RULES and (finding.rule not in LATE_FEATURE_RULES or bool(finding.price))


def _estimate_with_overlaps(facts: Facts, overlaps: Sequence[Finding], features: Sequence[str]) -> LeakImpact | None:
    [comparison] = [
        comparison for comparison in facts.get(Dataset).require_comparisons() if comparison.splits == overlaps[0].splits
    ]
    group_columns = [finding.columns for finding in overlaps if finding.rule == GROUP_RULE]
    inferred_keys = {key.columns: key for key in facts.get(InferredGroup).keys} if group_columns else {}
    key_functions: list[GroupKeyFunction] = [inferred_keys.get(names, GroupKey(names)) for names in group_columns]
    removed = ["the shared groups"] if key_functions else []
    if duplicates := [finding.flagged for finding in overlaps if finding.rule != GROUP_RULE and finding.flagged]:
        # A finding lists one partner per row, and there may be more.
        must_links = facts.get(MustLinkConstraints)
        pairs = [(must_links.left, must_links.right), *((rows.positions, rows.partners) for rows in duplicates)]
        key_functions.append(DuplicateClusters.from_pairs(*np.hstack([np.array(pair, np.int64) for pair in pairs])))
        removed.append("the duplicates")
    return estimate_overlap_impact(
        facts.get(ImpactContext), comparison, key_functions, features, format_list([*removed, *features])
    )
