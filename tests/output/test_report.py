import re
import sys
from html import unescape
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from fact_helpers import create_test_facts, to_comparable
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace
from showcase import build_frames, build_showcase_result

import leakcheck
from leakcheck.commands.overview.builder import build_overview
from leakcheck.core.grids import build_calendar_grid, build_numeric_grid
from leakcheck.core.serialization import encode_json
from leakcheck.findings import (
    BarChartData,
    Examined,
    Finding,
    InternalError,
    Location,
    ScatterChartData,
    Skipped,
    TimelineData,
    TimelineSpan,
)
from leakcheck.output.html import render_html
from leakcheck.output.text import render_text
from leakcheck.results.result import InputDigest, Result

ERROR = Finding("an error", "small-split")
MAX_PAGE_BYTES = 500_000


def build_test_overview(findings=(), **keys):
    return build_overview(create_test_facts(**keys), findings)


def get_column_summary(overview, name):
    return next(column for column in overview.columns if column.name == name)


def assert_finite_geometry(page):
    geometry = re.findall(r' (?:d|x|y|width|height)="([^"]*)"', page)
    assert not [value for value in geometry if re.search("nan|inf", value)]


@pytest.mark.parametrize(
    ("result", "headline"),
    [
        (Result(findings=(ERROR,)), "Do not trust"),
        (Result(findings=(replace(ERROR, severity="warning"),)), "Look closer"),
        (Result(findings=(replace(ERROR, severity="note"),)), "No reason found"),
        (Result(examined=(Examined(1, rule="small-split"),)), "No reason found"),
        (
            Result(
                examined=(Examined(1, rule="small-split"),), internal_errors=(InternalError("time-hole", "KeyError"),)
            ),
            "The audit is incomplete",
        ),
        (Result(accepted=(ERROR,)), "No new reason"),
        (Result(baseline_path="baseline.json", baselined=(ERROR,)), "No new reason"),
        (Result(skipped=(Skipped("no data", "small-split"),)), "Nothing could be checked"),
    ],
)
def test_headline_reflects_most_severe_outcome(result, headline):
    assert f"<h1>{headline}" in render_html(result)


def test_cached_result_renders_identically():
    result = build_showcase_result()
    assert render_html(msgspec.json.decode(encode_json(result), type=Result)) == render_html(result)


def test_accept_snippet_accepts_data_finding(cli, rng):
    table = build_frames(rng)["train"].rename(columns={"dose": "dose: [mg], #1"})
    table.assign(recorded=table.seen + pd.Timedelta(days=2)).to_csv("all.csv", index=False)
    spec = Path("leakcheck.yaml")
    spec.write_text("data: {table: all.csv}\ntime: seen\nfeature_times: {'dose: [mg], #1': recorded}\n")
    arguments = ("audit", "--select", "feature-after-prediction", "--html", "report.html")
    assert cli(*arguments).status == 1
    [snippet] = re.findall(r"<pre>(.*?)</pre>", Path("report.html").read_text(encoding="utf-8"), re.DOTALL)
    spec.write_text(spec.read_text() + unescape(snippet).replace("say why it is harmless", "Known at the visit."))
    assert cli(*arguments).status == 0
    assert "<h2>Accepted</h2>" in Path("report.html").read_text(encoding="utf-8")


def test_ignore_comment_accepts_code_finding(cli):
    script = Path("model.py")
    lines = [
        "import pandas as pd",
        "from sklearn.linear_model import Ridge",
        "from sklearn.model_selection import train_test_split",
        "from sklearn.preprocessing import StandardScaler",
        "rows = pd.read_csv('a.csv')",
        "X = StandardScaler().fit_transform(rows[['a', 'b']])",
        "X_train, X_test, y_train, y_test = train_test_split(X, rows.y)",
        "print(Ridge().fit(X_train, y_train).score(X_test, y_test))",
    ]
    script.write_text("\n".join(lines))
    assert cli("check", script, "--html", "report.html").status == 1
    page = Path("report.html").read_text(encoding="utf-8")
    assert re.findall(r'class="line-number">line (\d)', page) == ["6", "7", "8"]
    lines[5] += "  " + re.search(r"<pre>(.*?)</pre>", page)[1]
    script.write_text("\n".join(lines))
    assert cli("check", script).status == 0


def test_report_lists_unselected_rules(rng):
    page = leakcheck.audit(**build_frames(rng), select="small-split").to_html()
    assert "rules did not run" in page
    assert "<code>duplicate-rows</code>" in page.partition("Not part of this run")[2]


def test_report_shows_baseline_and_losses():
    page = render_html(build_showcase_result())
    assert "12 new,\n1 still there, and 1 fixed" in page
    assert "ward is gone" in page
    # The predictions are 0.3 for a 0 and 0.6 for a 1.
    loss = float(re.search(r"all together</b>.*?ward</bdi></b> ([\d.]+)", page)[1])
    assert 0.3**2 < loss < 0.4**2
    assert re.search(r"all together</b>.*?baseline</bdi></b> 0\.25", page)


def test_page_size_is_bounded_for_huge_result(rng):
    word = "<病" * 400
    wide_columns = {f"{word}{index}": rng.normal(size=4000) for index in range(60)}
    table = pd.DataFrame({**wide_columns, "t": np.arange(4000), "y": rng.random(4000)})
    splits = {split: table[index::4] for index, split in enumerate(("train", "validation", "test", "deploy"))}
    base = build_showcase_result(word)
    names = tuple(f"column {index}" for index in range(1000))
    findings = tuple(replace(finding, location=Location(word), columns=names) for finding in base.findings) * 300
    page = render_html(
        replace(
            base,
            findings=findings,
            accepted=findings,
            baselined=findings,
            fixed=base.fixed * 2000,
            skipped=tuple(Skipped(f"{index}{word}", "small-split", full_lists=(names,)) for index in range(2000)),
            examined=(Examined(1, rule="look-ahead", details=names),),
            inputs=(InputDigest(word, "0" * 64),) * 2000,
            overview=build_test_overview(**splits, target="y", time="t"),
        )
    )
    assert len(page.encode()) < MAX_PAGE_BYTES
    omitted_count = int(re.search(r"([\d,]+) more findings would not fit", page)[1].replace(",", ""))
    assert omitted_count + page.count("<article") == len(findings)


def test_size_budget_covers_first_finding_of_every_rule():
    noisy = build_showcase_result().findings[6]
    page = render_html(Result(findings=(*[noisy] * 500, Finding("the last", "time-hole", fix="remove it"))))
    assert "Remove it." in page


@pytest.mark.parametrize("show_values", [False, True])
def test_private_values_appear_only_with_show_values(rng, show_values):
    table = build_frames(rng)["train"].copy()
    table["ward"] = ["secret-rare"] * 9 + ["common"] * (len(table) - 9)
    table["code"] = [31337] * 9 + [1] * (len(table) - 9)
    table["note"] = [f"secret text about person {index}" for index in range(len(table))]
    table["person"] = [f"secret-{index}" for index in range(len(table))]
    table["discharge"] = ["secret-discharge"] * 9 + ["home"] * (len(table) - 9)
    keys = {"time": "seen", "target": "discharge", "select": "small-split"}
    page = leakcheck.audit(train=table, **keys, show_values=show_values).to_html()
    assert "common" in page
    assert ["secret" in page, "31337" in page, "May hold private values" in page] == [show_values] * 3


def test_histogram_bins_are_shared_and_exclude_outlier(rng):
    train, test = (pd.DataFrame({"x": [1e15, *rng.normal(size=999)]}), pd.DataFrame({"x": rng.normal(3, 1, 500)}))
    histogram = get_column_summary(build_test_overview(train=train, test=test), "x").distribution
    assert -5 <= histogram.edges[0] < histogram.edges[-1] <= 8
    for split, frame in (("train", train), ("test", test)):
        expected = np.histogram(frame.x, histogram.edges)[0] / len(frame)
        assert histogram.splits[split].bin_fractions == pytest.approx(expected)
        assert histogram.splits[split].percentiles[2] == pytest.approx(frame.x.median(), abs=0.02)


def test_bars_include_unseen_category(rng):
    train = pd.DataFrame({"x": rng.choice(list("abcdefghij"), 5000)})
    bars = get_column_summary(
        build_test_overview(train=train, test=pd.DataFrame({"x": ["new", "a"] * 20})), "x"
    ).distribution
    assert bars.series["test"][bars.labels.index("new")] == 0.5
    assert sum(bars.series["train"]) == pytest.approx(1)


def test_report_draws_missing_fraction_shift(rng):
    train = pd.DataFrame({"x": rng.normal(size=1000)})
    test = pd.DataFrame({"x": np.where(np.arange(1000) % 4, rng.normal(size=1000), np.nan)})
    page = leakcheck.audit(train=train.assign(z=1), test=test.assign(z=1), select="feature-shift").to_html()
    assert "Rows in which x is missing. missing: train 0%, test 25%" in page


def test_time_overview_shows_empty_periods(rng):
    time = build_test_overview(**build_frames(rng), time="seen").time_overview
    assert time.period_name == "month"
    row_counts = np.sum(list(time.row_counts.values()), axis=0)
    assert (row_counts.sum(), np.flatnonzero(row_counts == 0).tolist()) == (1200, [3])
    dose = next(series for series in time.features if series.name == "dose")
    assert [index for index, value in enumerate(dose.values) if value is None] == [3, 8, 9]


@pytest.mark.parametrize(("step", "period"), [("h", "hour"), ("D", "day"), ("MS", "month"), ("YS", "year")])
def test_evenly_spaced_rows_have_no_empty_periods(step, period):
    times = pd.date_range("2001-01-01", periods=20, freq=step).repeat(200)
    time = build_test_overview(train=pd.DataFrame({"t": times}), time="t").time_overview
    assert (time.period_name, set(time.row_counts["train"])) == (period, {200})


def test_timeline_has_track_with_gap_per_backtest(rng):
    settings = {"gap": "10 days", "backtests": {"count": 2, "validation": "P2M", "holdout": "P2M"}}
    table = build_frames(rng, rows=3000)["train"]
    time = build_test_overview(table=table, target="y", time="seen", **settings).time_overview
    assert list(time.tracks) == ["backtest 2", "backtest 1", "holdout", "refit"]
    train, gap, held_out, *_ = time.tracks["backtest 1"]
    assert (train.end, gap.end - gap.start, held_out.start) == (gap.start, 10 * 86_400, gap.end)
    assert sum(map(sum, time.row_counts.values())) == len(table)


def test_overview_hides_test_targets_without_target_shift(rng):
    splits = build_frames(rng)
    flipped = {**splits, "test": splits["test"].assign(y=1 - splits["test"].y)}
    assert build_test_overview(**splits, target="y", time="seen") == build_test_overview(
        **flipped, target="y", time="seen"
    )
    backtest_shift = [Finding("shift in a backtest", "target-shift", splits=("train",))]
    assert list(
        get_column_summary(build_test_overview(backtest_shift, **splits, target="y"), "y").missing_fractions
    ) == ["train"]
    test_shift = [Finding("shift", "target-shift", splits=("train", "test"))]
    assert list(get_column_summary(build_test_overview(test_shift, **splits, target="y"), "y").missing_fractions) == [
        "train",
        "test",
    ]


def test_overview_hides_targets_of_unused_rows(rng):
    table = build_frames(rng)["train"]
    table = table.assign(split=np.where(table.seen < "2023-08", "train", "unused"))
    time = build_test_overview(table=table, split_column="split", target="y", time="seen").time_overview
    assert [value is not None for value in time.targets[0].values] == [rows > 0 for rows in time.row_counts["train"]]


@pytest.mark.parametrize("partition_rows", [37, 500])
def test_overview_is_independent_of_partitioning(rng, partition_rows):
    keys = {**build_frames(rng), "target": "y", "time": "seen"}
    assert to_comparable(build_test_overview(**keys, partition_rows=partition_rows)) == to_comparable(
        build_test_overview(**keys)
    )


@given(st.lists(st.floats(), min_size=1, max_size=30), st.sampled_from(["x", "count", "date"]))
# Huge floats are all integral, and overflowed in the uniformity test for identifiers.
@example([sys.float_info.max, -1e155], "count")
def test_charts_have_finite_geometry_for_any_floats(values, time):
    dates = np.resize(np.array(["0001-01-01", "2024-02-29", "9999-12-31", "2024-03-01"], "M8[s]"), len(values))
    table = pd.DataFrame({"x": values, "y": values[::-1], "count": range(len(values)), "date": dates, "none": None})
    overview = build_test_overview(train=table, test=table[:1], target="y", time=time)
    pairs = tuple(zip(values, values[::-1], strict=True))
    charts = [
        BarChartData("", tuple(map(str, values)), {"a": tuple(values)}),
        ScatterChartData("", "", "", {"a": pairs, "b": ()}, has_diagonal=True),
        ScatterChartData("", "", "", {"a": pairs, "b": ()}, x_is_time=True, y_is_time=True, is_line_chart=True),
        TimelineData("", {"a": (TimelineSpan("train", 0, 0, 0),), "b": ()}),
    ]
    result = Result(tuple(replace(ERROR, exhibit=chart_data) for chart_data in charts), overview=overview)
    assert_finite_geometry(render_html(result))
    assert msgspec.json.decode(encode_json(overview), type=type(overview)) == overview


@given(
    st.floats(-1e10, 1e11),
    st.floats(0, 1e10),
    st.integers(2, 130),
    st.sampled_from([build_numeric_grid, build_calendar_grid]),
)
def test_grid_covers_range_within_step_limit(low, span, max_steps, build_grid):
    edges = build_grid(low, low + span, max_steps).edges
    assert edges[0] <= low <= low + span < edges[-1]
    assert all(before < after for before, after in pairwise(edges))
    assert len(edges) <= max_steps + 3


def test_single_extra_category_gets_its_own_bar():
    week = pd.DataFrame({"day": list("abcdefg") * 20, "language": list("abcdefghij") * 14})
    overview = build_test_overview(train=week)
    assert set(get_column_summary(overview, "day").distribution.labels) == set("abcdefg")
    assert get_column_summary(overview, "language").distribution.labels[-1] == "(4 more)"


def test_text_output_prints_shared_fix_of_notes_once():
    notes = [Finding(f"{name} shifted", "feature-shift", "note", Location("a.csv"), fix="wait") for name in "ab"]
    _, brief, _ = render_text(Result(findings=(ERROR, *notes)), is_verbose=True).split("\n\n")
    assert brief == "note[feature-shift] a shifted\nnote[feature-shift] b shifted\n  fix: wait"
