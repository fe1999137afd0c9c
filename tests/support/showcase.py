"""A result with one of everything that the report can draw. `word` stands in for all text from the user."""

import numpy as np
import pandas as pd
from fact_helpers import create_test_facts
from msgspec.structs import replace

from leakcheck.commands.overview.builder import build_overview
from leakcheck.findings import (
    SKIPPED_SOURCE_RULE,
    BarChartData,
    ComparedRowPair,
    Examined,
    Finding,
    InternalError,
    LeakImpact,
    Location,
    PipelineDiagram,
    RowPairTable,
    ScatterChartData,
    Skipped,
    TextSpan,
    TimelineData,
    TimelineSpan,
    ValuePair,
    ValuePairTable,
)
from leakcheck.results.result import FixedFinding, InputDigest, Result

SECONDS_PER_DAY = 86_400.0


def build_frames(rng, word="ward", rows=1200):
    """Return splits over two years, with no rows in the first spring, and `dose` missing in the first autumn."""
    days = np.sort(rng.choice(np.r_[0:60, 120:730], rows))
    table = pd.DataFrame(
        {
            "seen": pd.Timestamp("2023-01-01") + pd.to_timedelta(days, unit="D"),
            f"{word} age": rng.normal(60 + days / 50, 10),
            "dose": np.where((days > 240) & (days < 330), np.nan, rng.gamma(2, 3, rows)),
            word: rng.choice([f"{word} A", "B", "C"], rows),
            "y": rng.integers(0, 2, rows),
        }
    )
    train_end, test_end = rows * 6 // 10, rows * 8 // 10
    return {"train": table[:train_end], "test": table[train_end:test_end], "deploy": table[test_end:].drop(columns="y")}


def build_chart_data(rng, word):
    """Return an example of each chart type and variant."""
    points = tuple(map(tuple, rng.normal(size=(200, 2)).tolist()))
    times = tuple(
        (index * SECONDS_PER_DAY, index * SECONDS_PER_DAY + rng.normal() * 3600) for index in range(19_000, 19_100)
    )
    agreement = ("same", "close", "differs", "blank")
    columns = (word, "b", "c", "d")
    spans = (
        TimelineSpan("train", 0, 90 * SECONDS_PER_DAY, 500),
        TimelineSpan("gap", 90 * SECONDS_PER_DAY, 99 * SECONDS_PER_DAY, 9),
        TimelineSpan(word, 99 * SECONDS_PER_DAY, 130 * SECONDS_PER_DAY, 70),
    )
    excerpts = ((TextSpan(word, False), TextSpan(word, True)),) * 2
    return [
        ValuePairTable(word, (ValuePair("test row 3", "train row 9", word, "edited text", 0.9, excerpts),) * 2),
        RowPairTable(word, columns, (ComparedRowPair("test row 3", "train row 9", agreement),) * 3),
        RowPairTable(word, columns, (ComparedRowPair("test row 3", "train row 9", agreement, ((word, "b"),) * 4),) * 3),
        BarChartData(word, (word, "b"), {"train": (0.2, 0.8), word: (0.6, 0.4)}, is_fraction=True),
        BarChartData(word, (word, "b"), {word: (-3.0, 1200.0)}),
        ScatterChartData(word, word, word, {"known": points, word: ((4.0, 4.0), (5.0, 3.0))}),
        ScatterChartData(
            word,
            word,
            word,
            {"train": tuple(sorted(points[:9])), word: tuple(sorted(points[9:18]))},
            is_line_chart=True,
        ),
        ScatterChartData(word, word, word, {word: times}, x_is_time=True, y_is_time=True, has_diagonal=True),
        PipelineDiagram(word, (word, "random split", "model", "evaluate on test"), 0),
        TimelineData(word, {word: spans}),
    ]


def build_showcase_result(word="ward"):
    """Return the result, with `word` in every name, path and message that could come from the user."""
    rng = np.random.default_rng(0)
    line = f"X = scale(X, '{word}')"
    code_finding = Finding(
        f"scale learns from {word}",
        "preprocessing-on-held-out",
        location=Location(f"{word}.ipynb", 2, 4, 5, len(line) + 1, line, word),
        related=(Location(f"{word}.ipynb", 1, 5, source="a, b = split(X)", label="split"),),
    )
    impact_finding = Finding(
        f"{word} age is late in 20 rows",
        "feature-after-outcome",
        location=Location(f"{word}.csv"),
        splits=("train", "test"),
        columns=(f"{word} age", word),
        count=20,
        details=(word,),
        fix=f"drop {word}",
        evidence={word: word, "p": 0.001, "rows": 20},
        price=LeakImpact("AUC", 0.93, 0.71, 0.18, 0.26, word, "on test"),
    )
    chart_findings = [
        Finding(
            f"chart {index}", "small-split", "warning" if index < 6 else "note", count=100 + index, exhibit=chart_data
        )
        for index, chart_data in enumerate(build_chart_data(rng, word))
    ]
    chart_findings[3] = replace(
        chart_findings[3],
        rule="feature-shift",
        splits=("train", "test", "deploy"),
        columns=(f"{word} age",),
        evidence={"aspect": "values", "onset": word, "end": word},
        incident_periods=((2, 5),),
    )
    findings = (impact_finding, code_finding, *chart_findings)
    splits = build_frames(rng, word)
    train = splits.pop("train").assign(p=lambda rows: 0.3 + 0.3 * rows.y, fold=lambda rows: rows.index % 3)
    facts = create_test_facts(
        train=train, **splits, target="y", time="seen", fold_column="fold", predictions={word: "p"}
    )
    return Result(
        findings=findings,
        skipped=(
            Skipped(f"{word} has no dates; set `time`", "missing-gap"),
            Skipped(f"{word}.py", SKIPPED_SOURCE_RULE),
        ),
        examined=(Examined(1, rule="groups-ignored"),),
        internal_errors=(InternalError("time-hole", "KeyError in leakcheck.holes, line 1"),),
        accepted=(Finding(f"{word} was reviewed", "duplicate-rows"),),
        overview=build_overview(facts, findings),
        baseline_path=f"{word}.json",
        baselined=(Finding(f"{word} is old", "linked-records", "warning", Location(f"{word}.py", 3)),),
        fixed=(FixedFinding("look-ahead", f"{word}.py", f"{word} is gone"),),
        inputs=(InputDigest(f"{word}.csv", "0123456789abcdef" * 4),),
    )
