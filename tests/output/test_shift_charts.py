"""The heatmap of shifts, and each shift's chart over time."""

import re

import msgspec
import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts, to_comparable

import leakcheck
from leakcheck.commands.overview.builder import build_overview
from leakcheck.core.serialization import encode_json
from leakcheck.findings import Examined, Finding
from leakcheck.output.html import render_html
from leakcheck.results.overview import ShiftOverview
from leakcheck.results.result import Result

DEPLOY_START = pd.Timestamp("2025-01-06")
SECONDS_PER_DAY = 86_400


def build_stream(rng, day_count=56, rows_per_day=60):
    """Return 42 training days and `day_count` deployment days. `load` is much higher on weekends."""
    days = np.arange(-42, day_count).repeat(rows_per_day)
    x = rng.normal(size=len(days))
    columns = {
        "at": DEPLOY_START + pd.to_timedelta(days, unit="D"),
        "x": x,
        "load": rng.normal(size=len(days)) + 3 * (days % 7 >= 5),
        "channel": rng.choice(["web", "shop", "phone"], len(days)),
        "y": (3 * x + rng.logistic(size=len(days)) > 0).astype(int),
    }
    return pd.DataFrame(columns, index=days)


def audit_stream(rows, select="feature-shift", **keys):
    train, deploy = (rows[mask].reset_index(drop=True) for mask in (rows.index < 0, rows.index >= 0))
    return leakcheck.audit(train=train, deploy=deploy, target="y", time="at", select=select, **keys)._result


def to_days(*coordinates):
    return tuple((coordinate - DEPLOY_START.timestamp()) / SECONDS_PER_DAY for coordinate in coordinates)


def split_history(history):
    """Return the values inside the history's incident, and those outside it."""
    [incident], starts = history.incidents, np.array(history.edges[:-1])
    is_inside, values = (starts >= incident.start) & (starts < incident.end), np.array(history.values, float)
    return values[is_inside], values[~is_inside]


@pytest.mark.parametrize(
    ("rule", "column", "modify", "statistic_name", "inside", "outside"),
    [
        ("feature-shift", "x", lambda values: values + 100, "median", 100, 0),
        ("feature-shift", "x", lambda values: np.nan, "fraction that is missing", 1, 0),
        ("feature-shift", "x", lambda values: -1, "fraction that is -1", 1, 0),
        ("feature-shift", "channel", lambda values: values.replace("shop", "web"), "fraction that is 'shop'", 0, 1 / 3),
        ("target-shift", "y", lambda values: 1, "fraction that is 0", 0, 0.5),
        ("extrapolation", "x", lambda values: values + 100, "fraction of rows", 1, 0),
        ("concept-shift", "y", lambda values: 1 - values, "mean residual of an additive model, where", 0.8, 0),
    ],
)
def test_card_plots_quantity_that_moved(rng, rule, column, modify, statistic_name, inside, outside):
    rows = build_stream(rng)
    rows.loc[14:20, column] = modify(rows.loc[14:20, column])
    result = audit_stream(rows, rule)
    [shift] = result.overview.shifts
    [history] = shift.histories[result.findings[0].message]
    assert history.statistic_name.startswith(statistic_name)
    inside_values, outside_values = split_history(history)
    assert [abs(inside_values.mean()), outside_values.mean()] == pytest.approx([inside, outside], abs=0.2)
    [row] = shift.rows
    assert to_days(row.cells[0].start, row.cells[-1].end) == (14, 21)
    card = render_html(result).partition("<article")[2].partition("</article>")[0]
    assert "Incident: 2025-01-20 to 2025-01-26" in card
    assert msgspec.json.decode(encode_json(shift), type=ShiftOverview) == shift


def test_heatmap_shades_neither_noise_nor_weekly_cycle(rng):
    rows = build_stream(rng, day_count=28, rows_per_day=220)
    rows.loc[0:, "load"] += 1
    finding = Finding("load is higher", "feature-shift", splits=("train", "deploy"), columns=("load",))
    facts = create_test_facts(train=rows.loc[:-1], deploy=rows.loc[0:], target="y", time="at")
    result = Result((finding,), examined=(Examined(1, rule=finding.rule),), overview=build_overview(facts, [finding]))
    [shift] = result.overview.shifts
    assert shift.unshifted_names == ("x", "channel")
    # The same fraction of each day's rows moved, though weekends differ from weekdays far more.
    assert [cell.moved_fraction for cell in shift.rows[0].cells] == pytest.approx([0.33] * 28, abs=0.1)
    assert render_html(result).count("<span>no shift found") == 2
    assert 'id="shifts"' not in render_html(audit_stream(build_stream(rng)))


def test_one_day_of_750_is_visible_beyond_the_sample(rng):
    rows = build_stream(rng, day_count=749, rows_per_day=30)
    rows.loc[400, "x"] += 1000
    result = audit_stream(rows, limits={"sample_rows": 4000})
    [history] = result.overview.shifts[0].histories[result.findings[0].message]
    assert len(history.values) < 65
    assert split_history(history)[0] == pytest.approx([rows.x[400].median()], abs=0.5)
    assert float(re.search(r'class="incident" x="[^"]*" y="0" width="([\d.]+)%', render_html(result))[1]) >= 1


def test_files_without_time_are_the_periods(rng):
    rows = build_stream(rng, day_count=28).drop(columns="at")
    rows.loc[14:20, "x"] = np.nan
    for week in range(4):
        rows.loc[7 * week : 7 * week + 6].to_csv(f"week_{week + 1}.csv", index=False)
    report = leakcheck.audit(train=rows.loc[:-1], deploy="week_*.csv", target="y", select="feature-shift")
    heatmap = report.to_html().partition('id="shifts"')[2].partition("</section>")[0]
    assert 'class="incident" x="50%" y="0" width="25%"' in heatmap
    assert re.findall(r"week_(\d)\.csv<", heatmap) == ["3", "1", "4"]


def test_accepted_shift_stays_in_heatmap(rng):
    rows = build_stream(rng)
    rows.loc[14:20, "x"] = np.nan
    result = audit_stream(rows, accept=[{"rule": "feature-shift", "reason": "a known outage"}])
    assert (result.findings, [row.name for row in result.overview.shifts[0].rows]) == ((), ["x"])


def test_history_hides_values_of_private_column(rng):
    rows = build_stream(rng)
    rows["zip_code"] = rng.choice([f"secret-{index}@example.com" for index in range(5)], len(rows))
    rows.loc[14:20, "zip_code"] = "secret-0@example.com"
    page = render_html(audit_stream(rows))
    assert "fraction in the values that became more frequent" in page
    assert "secret" not in page


def test_shift_overview_is_independent_of_partitioning(rng):
    rows = build_stream(rng, day_count=28)
    rows.loc[14:20, "x"] += 2
    small, large = (audit_stream(rows, limits={"partition_rows": size}).overview.shifts for size in (700, 100_000))
    assert to_comparable(small) == to_comparable(large)
