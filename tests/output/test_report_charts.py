"""Whatever a chart omits or truncates, the report counts and lists."""

import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from showcase import build_frames

import leakcheck
from leakcheck.findings import BarChartData, Finding, TimelineSpan
from leakcheck.output.html import render_html
from leakcheck.output.html.canvas import estimate_text_width
from leakcheck.output.html.labels import truncate_labels
from leakcheck.output.html.time_charts import merge_thin_periods
from leakcheck.results.overview import HeatmapCell, HeatmapRow, Overview, ShiftOverview, SplitSummary, TimeOverview
from leakcheck.results.result import Result
from leakcheck.results.scorecard import ModelScore, Scorecard


def get_section(page, section_id):
    return page.partition(f'<section id="{section_id}"')[2].partition("</section>")[0]


def extract_text(markup):
    """Return the text that a reader can see or open, without tooltips and attributes."""
    return " ".join(unescape(re.sub(r"<title>.*?</title>|<[^>]*>", " ", markup)).split())


def list_chart_labels(markup):
    return [unescape(label) for label in re.findall(r"<text [^>]*>(.*?)</text>", markup)]


def build_synthetic_result(model_count, backtest_count, column_count, finding_count):
    models = [f"lightgbm_model_v{index}" for index in range(model_count)]
    backtests = [f"backtest {index}" for index in range(backtest_count)]
    columns = tuple(f"sensor_reading_{index}" for index in range(column_count))
    scores = [ModelScore(model, split, "mse", 1, 9, 0, 2) for split in backtests for model in ("baseline", *models)]
    tracks = {name: (TimelineSpan("train", 0, 1e7, 9), TimelineSpan("validation", 1e7, 2e7, 9)) for name in backtests}
    rows = tuple(HeatmapRow(name, "feature-shift", (HeatmapCell(0, 1, 0.3),), (), True) for name in columns)
    overview = Overview(
        (SplitSummary("train", 9, 9),),
        time_overview=TimeOverview("at", True, (0, 2e7), "year", {"train": (9,)}, 0, tracks),
        scorecard=Scorecard(tuple(scores), "mse"),
        shifts=(ShiftOverview("deploy", "train", 0, 1, False, (), rows, (), (), {}),),
    )
    findings = (
        Finding("columns differ", "feature-shift", columns=columns),
        *(Finding(f"problem {index}", "small-split") for index in range(finding_count)),
    )
    return Result(findings, overview=overview), models, backtests, columns


@settings(max_examples=8, deadline=None)
@given(st.integers(1, 40), st.integers(1, 100), st.integers(1, 1000), st.integers(0, 100))
@example(40, 100, 1000, 100)
def test_every_model_backtest_shifted_column_and_finding_is_reachable(models, backtests, columns, findings):
    result, models, backtests, columns = build_synthetic_result(models, backtests, columns, findings)
    page = render_html(result)
    assert len(page.encode()) < 500_000
    expected = {
        "loss": (*models, *backtests),
        "time": backtests,
        "shifts": columns,
        "findings": (*columns, *(finding.message for finding in result.findings)),
    }
    for section_id, names in expected.items():
        text = f" {extract_text(get_section(page, section_id)).lower()} "
        assert [name for name in names if f" {name} " not in text] == []


def test_loss_section_draws_five_models_with_distinct_labels(rng):
    frames = build_frames(rng)
    names = [f"lightgbm_model_v{number}" for number in range(1, 6)]
    train = frames["train"].assign(fold=np.arange(720) % 3, **{name: rng.random(720) for name in names})
    keys = {"target": "y", "time": "seen", "fold_column": "fold", "select": "small-split"}
    section = get_section(
        leakcheck.audit(train=train, predictions={name: name for name in names}, **keys).to_html(), "loss"
    )
    for figure in section.split("<figure>")[1:]:
        assert {label[-2:] for label in list_chart_labels(figure) if "…" in label} == {"v1", "v2", "v3", "v4", "v5"}


def test_twenty_backtests_have_dates_gaps_and_purged_rows_as_text(rng):
    seen = pd.date_range("2023-01-01", periods=400).repeat(10)
    table = pd.DataFrame({"seen": seen, "known": seen + pd.Timedelta(days=5), "y": rng.random(4000), "x": 1.0})
    keys = {"gap": "3 days", "outcome_time": "known", "backtests": {"count": 20, "validation": "P10D"}}
    page = leakcheck.audit(table=table, target="y", time="seen", select="small-split", **keys).to_html()
    text = extract_text(get_section(page, "time"))
    assert len(re.findall(r"backtest \d+ train \d+ \w+ 2023 to \d+ \w+ 202\d; [\d,]+ rows", text)) == 20
    assert text.count("; 3 days; 30 rows purged") >= 20
    assert "rows purged, as the target was not yet known" in text
    assert sum(label.startswith("backtest") for label in list_chart_labels(get_section(page, "loss"))) == 20


def test_nineteen_shifted_columns_are_named_and_marked(rng):
    train = pd.DataFrame(rng.normal(size=(300, 60))).add_prefix("x")
    test = train.sample(frac=1, random_state=0) + (np.arange(60) >= 41)
    page = leakcheck.audit(train=train, test=test, select="feature-shift").to_html()
    shifted = {f"x{index}" for index in range(41, 60)}
    assert shifted <= set(re.findall(r"x\d+", extract_text(get_section(page, "findings"))))
    gallery = extract_text(get_section(page, "columns"))
    assert set(re.findall(r"(x\d+) feature-shift", gallery)) == shifted
    assert set(re.findall(r"x\d+", gallery)) == set(train.columns)


def test_extrapolation_card_cites_rows_adds_up_and_reaches_outlier(rng):
    train, deploy = (pd.DataFrame(rng.uniform(50, 130, (size, 8))).add_prefix("x") for size in (2000, 1000))
    for index in range(8):
        deploy.iloc[30 * index : 30 * index + 50 - index, index] = rng.uniform(135, 138, 50 - index)
    deploy.loc[700, "x0"] = 810
    report = leakcheck.audit(train=train, deploy=deploy, select="extrapolation")
    [finding] = report.findings
    counts = [int(match[1]) for detail in finding.details if (match := re.match(r"in (\d+) rows?,", detail))]
    assert sum(counts) == finding.count
    card = get_section(report.to_html(), "findings")
    assert "For example, deploy row 701" in extract_text(card)
    assert "810" in list_chart_labels(card)


def test_three_class_target_is_drawn_over_time(rng):
    train = build_frames(rng)["train"]
    page = leakcheck.audit(train=train, target="ward", time="seen", select="small-split").to_html()
    titles = {label for label in list_chart_labels(get_section(page, "time")) if label.startswith("ward,")}
    assert titles == {f"ward, fraction that is {name}" for name in ("ward A", "B", "C")}


def test_thin_last_period_draws_no_jump():
    seen = pd.date_range("2024-01-01", periods=21).repeat([100] * 20 + [3])
    train = pd.DataFrame({"seen": seen, "y": [*[1, 0, 0, 0, 0] * 400, 1, 1, 0]})
    page = leakcheck.audit(train=train, target="y", time="seen", select="small-split").to_html()
    assert "y, fraction that is 1, per day: from 0.2 to 0.2136" in page


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 500))))
def test_merging_thin_periods_keeps_total_and_empty_periods(periods):
    means, counts = [mean if count else None for mean, count in periods], [count for _, count in periods]
    merged = merge_thin_periods(means, counts)
    assert [mean is None for mean in merged] == [not count for count in counts]
    assert np.dot([mean or 0 for mean in merged], counts) == pytest.approx(sum(mean * count for mean, count in periods))


@given(st.lists(st.lists(st.sampled_from(["lightgbm_model", "_v1", "_v2", "…", "病", " #1"])).map("".join)))
def test_truncated_labels_stay_distinct_and_narrow(labels):
    truncated = truncate_labels(labels, 100)
    assert len(set(truncated)) == len(set(labels))
    assert all(estimate_text_width(label) <= 110 for label in truncated)


def test_bar_chart_lists_the_bars_that_it_omits():
    chart_data = BarChartData("Rows", tuple(f"level {index}" for index in range(25)), {"rows": (1.0,) * 25})
    text = extract_text(render_html(Result((Finding("shift", "small-split", exhibit=chart_data),))))
    assert "20 of 25 drawn" in text
    assert "level 24: 1" in text


def test_vocabulary_shift_has_chart_without_words(rng):
    def build_texts(first_word):
        words = rng.integers(first_word, first_word + 60, (400, 12))
        return pd.DataFrame({"note": [" ".join(f"secret{word}" for word in row) for row in words]})

    page = leakcheck.audit(train=build_texts(100), test=build_texts(130), select="feature-shift").to_html()
    assert "Rows by quintile of a vocabulary score of note" in page
    assert "secret" not in page


def test_window_overlap_has_chart_without_values(rng):
    windows = pd.DataFrame(np.lib.stride_tricks.sliding_window_view(rng.normal(size=410), 11)).add_prefix("t")
    shuffled = windows.sample(frac=1, random_state=0)
    page = leakcheck.audit(train=shuffled[:300], test=shuffled[300:], target="t10", select="window-overlap").to_html()
    assert "Held-out rows, by the values shared with a training row" in page
