"""Several `group` columns, nested or crossed, in any order."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts, to_comparable
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import leakcheck
from leakcheck.models.development import DevelopmentSet
from leakcheck.stats.confidence_intervals import compute_margin_of_error
from leakcheck.tables.sample import Sample

GROUP_COLUMNS = ["device", "patient", "site"]


def build_visits(rng, row_count=600, is_crossed=False):
    patient = rng.integers(0, row_count // 5, row_count)
    site = patient % 15
    device = rng.integers(0, 30, row_count) if is_crossed else 2 * site + rng.integers(0, 2, row_count)
    x = rng.normal(size=row_count)
    y = x + rng.normal(0, 2, 15)[site] + rng.normal(size=row_count)
    return pd.DataFrame({"patient": patient, "site": site, "device": device, "x": x, "y": y})


def run_json_command(cli, command, data, group):
    spec = {"data": data, "target": "y", "group": group}
    Path("leakcheck.yaml").write_text(json.dumps(spec))
    result = cli(command, "--format", "json")
    assert not result.err
    # `inputs` holds the digest of the spec file.
    return result.status, {key: value for key, value in result.json.items() if key != "inputs"}


@pytest.mark.parametrize("command", ["audit", "score", "split"])
@settings(max_examples=2, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(group=st.permutations(GROUP_COLUMNS).filter(lambda group: group != GROUP_COLUMNS), seed=st.integers(0, 99))
def test_output_does_not_depend_on_group_order(cli, command, group, seed):
    frame = build_visits(np.random.default_rng(seed), is_crossed=command == "audit" and seed % 2 == 1)
    frame.assign(leak=2 * frame.y, split=np.where(frame.index < 450, "train", "test")).to_csv("a.csv", index=False)
    frame.to_csv("b.csv", index=False)
    data = {"table": "a.csv", "split_column": "split"} if command == "audit" else {"table": "b.csv"}
    expected = run_json_command(cli, command, data, GROUP_COLUMNS)
    assert expected[0] == (1 if command == "audit" else 0)
    assert run_json_command(cli, command, data, group) == expected


def test_sample_keeps_whole_patients_in_any_group_order(rng):
    frame = build_visits(rng, 60_000)
    first, second = (
        create_test_facts(train=frame, group=group).get(Sample).rows
        for group in (["site", "patient"], ["patient", "site"])
    )
    assert to_comparable(first) == to_comparable(second)
    assert (
        len(first)
        == frame.patient.isin(map(int, first.get_categories("patient").dictionary.to_pylist())).sum()
        < len(frame)
    )


@pytest.mark.parametrize(("is_crossed", "disjoint_columns"), [(False, GROUP_COLUMNS), (True, ["patient"])])
def test_folds_keep_groups_whole_without_collapsing(rng, is_crossed, disjoint_columns):
    frame = build_visits(rng, is_crossed=is_crossed)
    folds = create_test_facts(train=frame, target="y", group=GROUP_COLUMNS).get(DevelopmentSet).fold_ids
    assert np.bincount(folds).min() > len(frame) / 5
    for column in disjoint_columns:
        assert frame.assign(fold=folds).groupby(column).fold.nunique().max() == 1


def test_nested_groups_get_interval_of_outer_group(rng):
    frame = build_visits(rng).assign(p=lambda frame: frame.x)
    keys = {"train": frame[:100], "validation": frame[100:], "target": "y", "predictions": {"model": "p"}}
    nested, outer = (leakcheck.score(**keys, group=group).scores for group in (["patient", "site"], ["site"]))
    pd.testing.assert_frame_equal(pd.DataFrame(nested), pd.DataFrame(outer))


def test_two_way_margin_covers_mean_of_crossed_effects(rng):
    users, items = np.divmod(np.arange(900), 30)
    clusterings = [users, items, np.array([users, items])]
    draws = [rng.normal(size=30)[users] + rng.normal(size=30)[items] + rng.normal(size=900) for _ in range(400)]
    coverage = np.mean([abs(values.mean()) < compute_margin_of_error(values, clusterings, 0.025) for values in draws])
    assert 0.93 < coverage < 0.985


def test_score_explains_that_crossed_groups_cannot_be_folded(rng):
    with pytest.raises(leakcheck.InputError, match="device and patient together connect all rows"):
        leakcheck.score(table=build_visits(rng, is_crossed=True), target="y", group=["patient", "device"])
