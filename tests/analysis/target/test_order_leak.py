"""The rule `order-leak`, on ids and file orders that predict the target, and on harmless orders."""

import numpy as np
import pandas as pd
import pytest
from target_tables import ROW_COUNT, build_table, draw_mask, list_leaks

import leakcheck


@pytest.mark.parametrize("id_format", ["{}", "case-{}", "c{:05}"])
def test_ids_assigned_by_class_are_order_leak(rng, id_format):
    frame = build_table(rng)
    ranks = (frame.y + rng.normal(0, 0.5, ROW_COUNT)).rank().astype(int)
    (finding,) = list_leaks(frame.assign(ref=ranks if id_format == "{}" else ranks.map(id_format.format)))
    assert (finding["rule"], finding["columns"]) == ("order-leak", ["ref"])


@pytest.mark.parametrize("positive_fraction", [0.02, 0.5])
def test_file_order_is_note_only_if_sorted_by_class(rng, positive_fraction):
    frame = build_table(rng).assign(y=draw_mask(rng, positive_fraction))
    for noise, expected in ((0, "note"), (0.4, "warning")):
        train = frame.iloc[np.argsort(frame.y + rng.normal(0, noise, ROW_COUNT))]
        (finding,) = leakcheck.audit(train=train, target="y", select="order-leak").findings
        assert finding.message.startswith("the order of the rows in train predicts y")
        assert finding.severity == expected


def test_durations_are_not_ids(rng):
    seconds = rng.choice(np.arange(7200, 14400), 200, replace=False)
    durations = pd.Series(pd.to_datetime(seconds, unit="s").strftime("%H:%M:%S"))
    frame = pd.DataFrame({"y": seconds + rng.normal(0, 900, 200) > 10_800})
    finding_counts = [
        len(leakcheck.audit(train=frame.assign(k=strings), target="y", select="order-leak").findings)
        for strings in (durations, "r" + durations.str.replace(":", ""))
    ]
    assert finding_counts == [0, 1]


def test_order_by_time_group_or_oversampling_is_not_leak(rng):
    frame = build_table(rng)
    assert list_leaks(frame.assign(at=frame.index, y=frame.index + rng.normal(0, 300, ROW_COUNT)), time="at") == []
    grouped = frame.assign(person=frame.index // 30, y=np.repeat(frame.y[:40], 30).to_numpy())
    assert list_leaks(grouped, group="person") == []
    frame["y"] = draw_mask(rng, 0.1) | frame.index.isin(range(500, 900))
    assert list_leaks(frame) == []


@pytest.mark.parametrize("newest_first", [False, True])
def test_order_leak_distinguishes_seasonality_from_sorted_classes(rng, newest_first):
    days = pd.date_range("2020-01-01", periods=365)[:: -1 if newest_first else 1]
    panel = pd.DataFrame({"day": np.tile(days, 3), "x": rng.normal(size=1095)})
    season = np.cos(panel.day.dt.day_of_year / 58) + rng.normal(0, 0.3, 1095)
    partly_sorted = pd.concat(
        [panel[:365].assign(y=season).iloc[rng.permutation(365)[:120]], panel[365:730].assign(y=season)]
    )
    sorted_by_class = panel[:365].assign(y=rng.integers(0, 2, 365)).sort_values("y", kind="stable")
    finding_counts = [
        len(leakcheck.audit(train=frame, target="y", time="day", select="order-leak").findings)
        for frame in (panel.assign(y=season), partly_sorted, sorted_by_class)
    ]
    assert finding_counts == [0, 0, 1]
