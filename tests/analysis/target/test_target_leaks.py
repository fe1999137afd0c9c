"""The rules `target-derived` and `target-proxy`, on planted leaks and on clean tables."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from target_tables import ROW_COUNT, RULES, build_table, draw_mask, list_errors, list_findings, list_leaks

import leakcheck
from leakcheck.checks.data._target_findings import MAX_FINDINGS


def generate_stays(rng):
    """Return two dates, and their difference in days as the target."""
    start, days = pd.to_datetime(rng.integers(0, 900, ROW_COUNT), unit="D"), rng.integers(1, 20, ROW_COUNT)
    return {"start": start, "end": start + pd.to_timedelta(days, unit="D"), "y": days}


def build_subject_table(rng, visit_counts):
    """Return one row per visit, with the subject's number `k`, from 70,000, and sex."""
    subject_ids = rng.permutation(np.repeat(np.arange(len(visit_counts)), visit_counts))
    sex = rng.choice(["f", "m"], len(visit_counts))[subject_ids]
    return pd.DataFrame({"k": 70_000 + subject_ids, "sex": sex, "x": rng.normal(size=len(subject_ids))})


def build_trial_table(rng, visit_counts, attributes):
    """Return subjects who are numbered by treatment arm, which is the target."""
    frame = build_subject_table(rng, visit_counts)
    return frame.assign(y=frame.k >= 70_045)[["k", "x", "y", *attributes]]


def build_date_table(rng, frequency):
    frame = pd.DataFrame({"k": rng.permutation(pd.date_range("1990", periods=300, freq=frequency))})
    return frame.assign(x=rng.random(300), y=frame.k > frame.k.quantile(0.4))


def build_site_table(rng):
    site_ids = rng.integers(0, 20, ROW_COUNT)
    return build_table(rng).assign(k=[f"site {site_id}" for site_id in site_ids], y=site_ids % 3 == 0)


# The start of the expected message, and a function that returns the columns to assign.
DERIVED_CASES = [
    ("y = u - v in all 900", lambda df, rng: {"y": (df.u - df.v).round(4)}),
    ("y = u / v in", lambda df, rng: {"y": (df.u / df.v).round(2)}),
    ("y = u * v in", lambda df, rng: {"y": (df.u * df.v).astype("f4"), "u": df.u.astype("f4")}),
    ("y = 0.37 * u - 1.2 * v + 7 in", lambda df, rng: {"y": (0.37 * df.u - 1.2 * df.v + 7).round(1)}),
    ("y = 10000 * u / v^2 in", lambda df, rng: {"y": (df.u / (df.v / 100) ** 2).round(1)}),
    ("y = u / w - v / w in", lambda df, rng: {"y": ((df.u - df.v) / df.w).round(3)}),
    ("y = u / (u + v) in", lambda df, rng: {"y": (df.u / (df.u + df.v)).round(3)}),
    ("y = log(u + v + 1) in", lambda df, rng: {"y": np.log1p(df.u + df.v).round(5)}),
    ("y = abs(u - v) in", lambda df, rng: {"y": (df.u - df.v).abs()}),
    ("y = u - v in all", lambda df, rng: {"y": (df.u - df.v).clip(0)}),
    ("y = u + v in all", lambda df, rng: {"y": df.u + df.v, "u": df.u.round(), "v": df.v.mask(draw_mask(rng, 0.6))}),
    ("y = u + v in 9", lambda df, rng: {"y": (df.u + df.v).mask(draw_mask(rng, 0.05), df.w)}),
    ("y = k - u in", lambda df, rng: {"y": df.v / 99, "v": 0, "k": (df.u + df.v / 99).round(3)}),
    ("y = end - start, with dates in days,", lambda df, rng: generate_stays(rng)),
    (
        "y = 1e-09 * end - 1e-09 * start in",
        lambda df, rng: {
            "start": (start := rng.integers(16 * 10**17, 17 * 10**17, ROW_COUNT)),
            "end": (end := start + rng.integers(10**15, 10**16, ROW_COUNT)),
            "y": (end - start) / 1e9,
        },
    ),
    ("y = k in", lambda df, rng: {"y": (unique := rng.permutation(ROW_COUNT)), "k": unique}),
    ("y = exp(u) in", lambda df, rng: {"y": df.u, "u": np.log(df.u).round(4)}),
    ("y decreases monotonically with u", lambda df, rng: {"y": df.u, "u": df.u.rank(ascending=False)}),
    (
        "u is determined by binning y at",
        lambda df, rng: {"y": df.u, "u": pd.qcut(df.u, 3, labels=list("qwe")).astype(str)},
    ),
    ("y is True exactly when u > 200", lambda df, rng: {"y": df.u > 200}),
    ("y is u binned at 150 and 200", lambda df, rng: {"y": pd.cut(df.u, [0, 150, 200, 999]).astype(str)}),
    ("y is True exactly when u - v > 0", lambda df, rng: {"y": df.u > df.v}),
    ("y is True exactly when u + v - 2 * w > 0", lambda df, rng: {"y": df.u + df.v > 2 * df.w}),
    ("y is True exactly when u * v > 30000", lambda df, rng: {"y": df.u * df.v > 30_000}),
    ("y is True exactly when region is east and u > 170", lambda df, rng: {"y": (df.region == "east") & (df.u > 170)}),
    (
        "y is True exactly when region equals k",
        lambda df, rng: {"k": (k := rng.permutation(df.region)), "y": k == df.region},
    ),
    ("each of the 4 values of k", lambda df, rng: {"k": np.where(df.y, "done", df.region)}),
    (
        "each of the 21 values of k",
        lambda df, rng: {"k": np.where(df.y, rng.choice(list("abcdefghijklmnopqrst"), ROW_COUNT), "none")},
    ),
    ("each of the 20 values of k", lambda df, rng: {"k": (k := build_site_table(rng).k), "y": k == "site 3"}),
    (
        "each of the 3 values of k",
        lambda df, rng: {"y": df.region, "region": 0, "k": (df.region.factorize()[0] / 0.817 - 1.21).round(3)},
    ),
    ("y is True exactly when k > 6", lambda df, rng: {"k": (k := rng.integers(18, 90, ROW_COUNT)), "y": k > 65}),
    (
        "each value of y has its own range of end",
        lambda df, rng: {"end": (k := generate_stays(rng)["end"]), "y": k > "1971"},
    ),
    ("y is determined by whether k is zero", lambda df, rng: {"k": df.u * df.y}),
    ("y is determined by whether k is missing", lambda df, rng: {"k": df.u.where(df.y == 1)}),
]
PROXY_CASES = [
    ("k is a near-duplicate of y, with", lambda df, rng: {"y": df.u, "u": 0, "k": df.u + rng.normal(0, 6, ROW_COUNT)}),
    ("k is a near-duplicate of y, matching it in", lambda df, rng: {"k": df.y ^ draw_mask(rng, 0.03)}),
    ("k alone separates the classes", lambda df, rng: {"k": df.y + rng.normal(0, 0.15, ROW_COUNT)}),
    ("where k is not missing, y is 1", lambda df, rng: {"k": df.u.where((df.y == 1) & draw_mask(rng, 0.2))}),
    ("where k is not 0, y is 1", lambda df, rng: {"k": df.u * df.y * draw_mask(rng, 0.5)}),
    ("where k is not -1, y is 1", lambda df, rng: {"k": df.u.where((df.y == 1) & draw_mask(rng, 0.5), -1)}),
    ("where k is gone, y is 1", lambda df, rng: {"k": df.region.mask((df.y == 1) & draw_mask(rng, 0.5), "gone")}),
    (
        "where k is not missing, y is above",
        lambda df, rng: {"y": df.u, "u": 0, "k": df.v.where(draw_mask(rng, 0.5) & (df.u > 200))},
    ),
]
# The start of the expected message, and a function that returns the table.
STUDY_DESIGN_CASES = [
    ("k looks like a sequence number, and each value of y has", lambda rng: build_trial_table(rng, [5] * 80, [])),
    ("k looks like a sequence number", lambda rng: build_trial_table(rng, rng.integers(1, 14, 80), ["sex"])),
    ("k looks like a sequence number", lambda rng: build_trial_table(rng, [1] * 200, [])),
    ("k looks like a time index", lambda rng: build_date_table(rng, "h")),
    ("k looks like a time index", lambda rng: build_date_table(rng, "MS")),
    ("k looks like a group column, and each of the 20 values", build_site_table),
    (
        "y is True exactly when k ",
        lambda rng: build_subject_table(rng, [5] * 90).assign(y=lambda df: df.k.between(70_030, 70_060)),
    ),
]


@pytest.mark.parametrize(("expected", "generate_columns"), DERIVED_CASES)
def test_derived_target_is_error_that_states_relation(rng, expected, generate_columns):
    frame = build_table(rng)
    (finding,) = list_findings(frame.assign(**generate_columns(frame, rng)))
    assert (finding["rule"], finding["severity"]) == ("target-derived", "error")
    assert finding["message"].startswith(expected)


@pytest.mark.parametrize(("expected", "generate_columns"), PROXY_CASES)
def test_proxy_is_warning_unless_known_in_advance(rng, expected, generate_columns):
    frame = build_table(rng)
    frame = frame.assign(**generate_columns(frame, rng))
    (finding,) = list_findings(frame)
    assert (finding["rule"], finding["severity"], finding["columns"]) == ("target-proxy", "warning", ["k"])
    assert finding["message"].startswith(expected)
    assert list_leaks(frame, known_in_advance=["k"]) == []


@pytest.mark.parametrize("year_count", [40, 60, 200])
@pytest.mark.parametrize("seed", range(2))
def test_smooth_series_is_not_formula_of_year(year_count, seed):
    rng, years = np.random.default_rng(seed), 1800 + np.arange(year_count)
    curves = {name: np.polyval(rng.uniform(0.2, 2, 4), (years - 1800) / year_count) * 1e6 for name in "abcdy"}
    frame = pd.DataFrame({"year": years, **curves}).sample(frac=1, random_state=rng)
    frame["y"] *= rng.normal(1, 0.001, len(frame))
    assert list_errors(frame) == []


def test_log_of_trending_series_is_error(rng):
    size = np.cumsum(rng.gamma(9, 100, 120)).round()
    frame = pd.DataFrame({"year": 1900 + np.arange(120), "size": size, "y": np.log(size)})
    assert [finding["columns"] for finding in list_errors(frame.sample(frac=1, random_state=rng))] == [["size"]]


def test_conjunction_of_start_day_and_arm_is_warning(rng):
    frame = pd.DataFrame({"day": np.arange(600) // 4, "arm": np.tile(list("aabc"), 150), "x": rng.random(600)})
    (finding,) = list_leaks(frame.assign(y=(frame.day > 70) & (frame.arm == "a")).sample(frac=1, random_state=rng))
    assert (finding["rule"], set(finding["columns"])) == ("target-proxy", {"day", "arm"})


@pytest.mark.parametrize(("expected", "build_frame"), STUDY_DESIGN_CASES)
def test_target_determined_by_study_design_is_warning(rng, expected, build_frame):
    (finding,) = [finding for finding in list_findings(build_frame(rng)) if finding["rule"] != "order-leak"]
    assert (finding["rule"], finding["severity"], finding["columns"]) == ("target-proxy", "warning", ["k"])
    assert finding["message"].startswith(expected)
    assert "`group`" in finding["fix"]


def test_sequence_number_target_and_class_attribute_are_warnings(rng):
    sequence_target = build_trial_table(rng, [5] * 80, []).rename(columns={"k": "y", "y": "k"})
    regions = build_table(rng).assign(y=lambda df: df.region, region=0)
    latitudes = regions.assign(k=regions.y.map({"north": 61.2, "south": 9.4, "east": 17.1}))
    for frame in (sequence_target, latitudes):
        assert [(finding["severity"], finding["columns"]) for finding in list_findings(frame)] == [("warning", ["k"])]


def test_inequality_does_not_restate_design_column_as_error(rng):
    frame = build_date_table(rng, "D").assign(u=rng.gamma(9, 2, 300), v=rng.gamma(9, 2, 300))
    assert {finding["severity"] for finding in list_findings(frame.assign(w=frame.u * frame.v))} == {"warning"}


# An id column's name, and the visit count of each subject.
UNIQUE_IDS, BALANCED_IDS, UNBALANCED_IDS = ("k", [1] * 200), ("k", [8] * 90), ("case_id", [2, 19] * 45)
ID_THRESHOLD_CASES = [
    *((lambda df: df.k >= 70_045, *ids) for ids in (UNIQUE_IDS, BALANCED_IDS, UNBALANCED_IDS)),
    *((lambda df: df.k - 70_000, *ids) for ids in (UNIQUE_IDS, BALANCED_IDS, UNBALANCED_IDS)),
    *((lambda df: (df.k >= 70_045) & (df.x > 0), *ids) for ids in (BALANCED_IDS, UNBALANCED_IDS)),
    *((lambda df: df.k + 20 * df.x > 70_045, *ids) for ids in (BALANCED_IDS, UNBALANCED_IDS)),
    (lambda df: df.k + 200 * df.x > 70_145, "k", [1] * 900),
]


@pytest.mark.parametrize(("compute_target", "name", "visit_counts"), ID_THRESHOLD_CASES)
def test_threshold_on_id_needs_show_values(rng, compute_target, name, visit_counts):
    frame = build_subject_table(rng, visit_counts)
    frame = frame.assign(y=compute_target(frame)).drop(columns="sex").rename(columns={"k": name})
    redacted, unredacted = (json.dumps(list_findings(frame, show_values=flag)) for flag in (False, True))
    id_pattern = re.compile(r"(?<![\d.])70,?[01]\d\d")
    assert not id_pattern.search(redacted)
    assert name in redacted
    assert id_pattern.search(unredacted)


def test_small_difference_of_large_columns_is_found_in_wide_table(rng):
    frame = pd.DataFrame(rng.normal(0, 1000, (160, 300)).round(2)).add_prefix("g")
    frame["g200"] = frame.g7 + rng.normal(size=160).round(2)
    (finding,) = list_findings(frame.assign(y=frame.g200 - frame.g7))
    assert finding["columns"] == ["g7", "g200"]


@pytest.mark.parametrize(("row_count", "column_count"), [(24, 3), (40, 200), (150, 8), (600, 8)])
def test_strong_legitimate_features_are_not_leaks(rng, row_count, column_count):
    for _ in range(3):
        frame = pd.DataFrame(rng.normal(size=(row_count, column_count)).round(3)).add_prefix("g")
        classes = rng.integers(0, 2, row_count)
        clusters = frame.assign(g0=frame.g0 + 3.3 * classes, g1=frame.g1 + 3.3 * classes, y=classes)
        noisy_sum = frame.assign(y=frame.g0 + frame.g1 + rng.normal(0, 0.1, row_count))
        assert list_leaks(clusters) == list_leaks(noisy_sum) == []


def test_search_ignores_test_rows(rng):
    frame = build_table(rng)
    frame["k"] = np.where(frame.index >= 900, frame.y, rng.integers(0, 2, ROW_COUNT))
    assert list_leaks(frame) == []


def test_impact_of_first_leak_removes_redundant_leaks(rng):
    frame = build_table(rng)
    findings = list_findings(frame.assign(a=frame.y, b=1 - frame.y))
    first, second = sorted(findings, key=lambda finding: finding["columns"])
    assert first["price"]["removed"] == "a and b"
    assert first["price"]["as_split"] == 1
    assert 0.65 < first["price"]["without"] < 0.8
    assert second["price"] is None


def test_capped_findings_name_every_leak(rng):
    frame = build_table(rng)
    findings = list_findings(frame.assign(**{f"k{index}": frame.y * (index + 1) for index in range(20)}))
    assert len(findings) == MAX_FINDINGS
    assert len({name for finding in findings for name in finding["columns"]}) == 20


def test_high_feature_importance_is_note_unless_known_in_advance(rng):
    frame = build_table(rng)
    (note,) = list_findings(frame)
    assert (note["severity"], note["columns"]) == ("note", ["w"])
    assert list_findings(frame, known_in_advance=["w"]) == list_findings(frame.assign(y=rng.permutation(frame.y))) == []


def test_lagged_target_of_random_walk_is_not_leak(rng):
    walk = pd.Series(np.cumsum(rng.normal(0.2, 1, 801)))
    frame = pd.DataFrame({"at": walk.index, "lag": walk.shift(), "y": walk})[1:]
    assert list_leaks(frame, time="at") == []
    leaky = frame.assign(noisy_y=frame.y + rng.normal(0, 0.1, 800))
    assert [finding["columns"] for finding in list_leaks(leaky, time="at")] == [["noisy_y"]]


def test_match_across_few_groups_is_not_significant(rng):
    sites = pd.DataFrame({"site": range(8), "coast": [0, 1] * 4, "y": [0, 1] * 4})
    assert list_leaks(sites.loc[sites.index.repeat(50)].assign(x=rng.random(400)), group="site") == []


def test_rare_class_is_redacted(rng):
    frame = build_table(rng)
    is_rare = frame.u >= frame.u[:900].nlargest(8).min()
    findings = list_findings(frame.assign(y=np.where(is_rare, "zecret", "usual"), k=is_rare))
    assert findings
    assert "zecret" not in json.dumps(findings)


def test_column_missing_at_start_of_trend_is_warning(rng):
    trend = np.cumsum(rng.random(400))
    frame = pd.DataFrame({"y": trend, "gauge": np.where(np.arange(400) < 150, np.nan, rng.normal(size=400))})
    findings = leakcheck.audit(train=frame, target="y", select=["target-derived", "target-proxy"]).findings
    assert [(finding.rule, finding.severity) for finding in findings] == [("target-proxy", "warning")]


@pytest.mark.parametrize("times", [np.arange(1650, 2050), pd.date_range("2020", periods=400, freq="B")])
def test_correlation_explained_by_undeclared_time_is_not_proxy(rng, times):
    trend = np.cumsum(rng.normal(1, 2, 400))
    frame = pd.DataFrame(
        {
            "when": times,
            "y": trend,
            "other_series": np.cumsum(rng.normal(1, 2, 400)),
            "gauge": np.where(np.arange(400) < 150, np.nan, rng.normal(size=400)),
            "noisy_y": trend + rng.normal(0, 0.4, 400),
        }
    ).sample(frac=1, random_state=0)

    def find_leaky_columns(frame):
        return {name for finding in list_leaks(frame) for name in finding["columns"]} - {"when"}

    assert find_leaky_columns(frame.drop(columns="when")) == {"other_series", "noisy_y"}
    assert find_leaky_columns(frame) == {"noisy_y"}


def test_fitted_curve_with_exceptions_is_not_formula(rng):
    frame = build_table(rng)
    y = (1.88 * frame.u**0.972).round(2)
    (finding,) = list_leaks(frame.assign(y=y.mask(draw_mask(rng, 0.15), y + 1)))
    assert finding["message"].startswith(("u is a near-duplicate of y", "y increases monotonically with u"))


@pytest.mark.parametrize("show_values", [False, True])
def test_chart_of_id_needs_show_values(rng, show_values):
    frame = pd.DataFrame({"ref": rng.permutation(300) + 7000})
    result = leakcheck.audit(train=frame.assign(y=frame.ref / 8), target="y", select=RULES, show_values=show_values)
    assert (result.findings[0].rule, bool(result.findings[0].exhibit)) == ("target-derived", show_values)


@pytest.mark.parametrize("day_count", [2, 3, 200])
def test_date_target_is_shown_as_a_date(rng, day_count):
    days = rng.integers(0, day_count, 600)
    is_present = days >= day_count * 0.6 - 0.3
    table = pd.DataFrame({"x": rng.normal(size=600), "late": np.where(is_present & (rng.random(600) < 0.8), 1, np.nan)})
    table["y"] = pd.Timestamp("2021-03-01") + pd.to_timedelta(days, unit="D")
    (finding,) = leakcheck.audit(train=table, target="y", select="target-proxy").findings
    assert "2021-" in finding.message
