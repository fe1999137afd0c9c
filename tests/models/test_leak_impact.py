"""Estimates of score inflation, on data whose true inflation is known."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts
from sklearn.metrics import r2_score, roc_auc_score

from leakcheck.commands.audit import run_audit
from leakcheck.models.feature_impact import estimate_feature_impact
from leakcheck.models.leak_impact import ImpactContext
from leakcheck.models.overlap_impact import estimate_group_impact, estimate_pair_impact
from leakcheck.output.html import render_html
from leakcheck.stats.metrics import compute_auc, compute_r_squared
from leakcheck.tables.grouping import compute_group_keys

PERSON_KEYS = partial(compute_group_keys, ["person"])


def build_visit_table(rng, person_count, visits_per_person, is_leaky):
    """Return features that identify each person. If `is_leaky`, each person has one random target value."""
    person_ids = rng.permutation(np.repeat(np.arange(person_count), visits_per_person))
    frame = pd.DataFrame(rng.normal(size=(person_count, 5))[person_ids] + rng.normal(0, 0.2, (len(person_ids), 5)))
    y = rng.integers(0, 2, person_count)[person_ids] if is_leaky else frame[0] + rng.normal(size=len(person_ids)) > 0
    return frame.add_prefix("x").assign(person=person_ids, y=y)


def create_split_facts(frame, **keys):
    """Return the facts of `frame`, with its last quarter as the test set."""
    train_size = len(frame) * 3 // 4
    return create_test_facts(train=frame[:train_size], test=frame[train_size:], target="y", **keys)


def measure_overlap(estimate_impact, frame, *arguments, **keys):
    facts = create_split_facts(frame, **keys)
    context = facts.get(ImpactContext)
    return estimate_impact(context, context.dataset.require_comparisons()[0], *arguments, "the overlap")


def measure_features(facts, names):
    return estimate_feature_impact(facts.get(ImpactContext), names)


def measure_joint_impact(frame, **keys):
    result = run_audit(create_split_facts(frame, **keys)).result
    return result.overview.joint_impact, result


def test_metrics_match_scikit_learn(rng):
    y, probabilities = rng.integers(0, 3, 200), rng.dirichlet([1, 1, 1], 200)
    weights, tied_scores = rng.integers(0, 2, (1, 200)) * 1.0, probabilities[:, 0].round(1)
    assert compute_auc(y == 1, tied_scores, weights) == pytest.approx(
        roc_auc_score(y == 1, tied_scores, sample_weight=weights[0])
    )
    assert compute_auc(y, probabilities, np.ones((1, 200))) == pytest.approx(
        roc_auc_score(y, probabilities, multi_class="ovr", average="weighted")
    )
    assert compute_r_squared(y, tied_scores, weights) == pytest.approx(
        r2_score(y, tied_scores, sample_weight=weights[0])
    )


@pytest.mark.parametrize(("person_count", "visits_per_person"), [(200, 10), (6000, 10), (60, 700)])
def test_group_impact_drops_memorized_score_to_chance(rng, person_count, visits_per_person):
    frame = build_visit_table(rng, person_count, visits_per_person, True)
    impact = measure_overlap(estimate_group_impact, frame, PERSON_KEYS, group="person")
    assert impact.as_split > 0.85
    assert impact.low > 0.1
    assert impact.without == pytest.approx(0.5, abs=impact.high - impact.low)


def test_group_impact_interval_covers_zero_for_harmless_overlap(rng):
    frames = [build_visit_table(rng, 400, 1, False).assign(person=rng.integers(0, 50, 400)) for _ in range(20)]
    impacts = [measure_overlap(estimate_group_impact, frame, PERSON_KEYS, group="person") for frame in frames]
    assert sum(impact.low <= 0 <= impact.high for impact in impacts) >= 17


def test_pair_impact_fetches_partners_outside_sample(rng):
    frame = pd.DataFrame(rng.normal(size=(60_000, 4))).add_prefix("x").assign(y=rng.normal(size=60_000))
    duplicates, partners = np.arange(45_000, 60_000, 2), rng.choice(45_000, 7500, replace=False)
    frame.iloc[duplicates] = frame.iloc[partners].to_numpy()
    impact = measure_overlap(estimate_pair_impact, frame, duplicates, partners)
    # Half of the test rows are memorized, and nothing predicts the rest.
    assert (impact.measure, impact.scored_on) == ("R²", "on test")
    assert impact.low < 0.55 < impact.high


def test_feature_impact_covers_true_value_and_ignores_test_rows(rng):
    frame = pd.DataFrame(rng.normal(size=(2000, 3)), columns=["signal", "leak", "noise"])
    frame["y"] = frame.signal + 2 * frame.leak + rng.normal(size=2000)
    facts = create_split_facts(frame)
    impact, noise_impact = measure_features(facts, ["leak"]), measure_features(facts, ["noise"])
    assert impact.low < 4 / 6 < impact.high
    assert noise_impact.low <= 0 <= noise_impact.high
    assert measure_features(facts, ["signal", "leak", "noise"]).without == 0
    frame.loc[1500:, "y"] = 0.0
    assert measure_features(create_split_facts(frame), ["leak"]) == impact


def test_impact_is_none_if_unmeasurable(rng):
    frame = build_visit_table(rng, 100, 4, True)
    assert measure_overlap(estimate_pair_impact, frame, np.array([350]), np.array([3])) is None
    assert measure_overlap(estimate_group_impact, frame.assign(person=1), PERSON_KEYS) is None
    assert measure_features(create_split_facts(frame.assign(y=np.arange(400) < 2)), ["x0"]) is None
    assert measure_features(create_test_facts(train=frame), ["x0"]) is None


def test_joint_impact_removes_leaks_that_mask_each_other(rng):
    frame = build_visit_table(rng, 200, 6, True)
    # Duplicates under other person ids, so that a group split does not remove them.
    duplicates = frame[:900].drop_duplicates("person").assign(person=lambda df: df.person + 1000)[:100]
    frame = pd.concat([frame[:1100], duplicates]).assign(triple=lambda df: df.y * 3)
    joint, result = measure_joint_impact(frame, group="person")
    overlaps = [finding for finding in result.findings if finding.price and finding.rule != "target-derived"]
    assert min(finding.price.without for finding in overlaps) > 0.95
    assert (joint.impact.as_split, joint.impact.scored_on) == (1, "on test")
    assert joint.impact.without == pytest.approx(0.5, abs=joint.impact.high - joint.impact.low)
    assert joint.impact.without < 0.65
    assert "without the shared groups, the duplicates and triple" in render_html(result).split('id="findings"')[0]


def test_joint_impact_of_features_uses_development_rows(rng):
    frame = pd.DataFrame(rng.normal(size=(1200, 2)), columns=["signal", "noise"])
    frame = frame.assign(y=frame.signal + rng.normal(size=1200), at=np.arange(1200), lab_at=np.arange(1200) + 5)
    frame = frame.assign(double=frame.y * 2, lab=frame.y + rng.normal(size=1200))
    keys = {"time": "at", "feature_times": {"lab": "lab_at"}}
    joint, _ = measure_joint_impact(frame, **keys)
    assert joint.impact.without == pytest.approx(0.5, abs=0.07)
    frame.loc[900:, "y"] = rng.permutation(frame.y[900:])
    assert measure_joint_impact(frame, **keys)[0].impact == joint.impact
    accepted = [{"rule": "feature-after-prediction", "reason": "The timestamp is wrong."}]
    assert measure_joint_impact(frame, accept=accepted, **keys)[0] == joint
