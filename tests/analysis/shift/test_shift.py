"""Distribution shift in features, in their dependence, in the target, and in the relationship between them."""

import json

import numpy as np
import pandas as pd
import pytest
from power import RULES
from scenarios import generate_autocorrelated, generate_customers, generate_grouped, sample_bernoulli, split_table
from scipy.signal import lfilter

import leakcheck


def run_audit(select=RULES, **arguments):
    report = leakcheck.audit(select=select, **arguments)
    assert report.faults == []
    json.dumps(report.to_dict(), allow_nan=False)
    return report


def list_warnings(select=RULES, **arguments):
    return [finding for finding in run_audit(select, **arguments).findings if finding.severity != "note"]


def list_deploy_warnings(rng, rule="feature-shift", **changes):
    return list_warnings(
        rule, train=generate_customers(rng, 2000), deploy=generate_customers(rng, 800).assign(**changes)
    )


def format_skip_reasons(report):
    return " | ".join(skip.reason for skip in report.skipped)


@pytest.mark.parametrize(
    ("column", "change", "expected"),
    [
        ("rating", lambda frame: frame.rating + 0.5, "rating is higher in deploy than in train: its median is 0.5"),
        ("rating", lambda frame: frame.rating * 2, "rating varies more in deploy than in train"),
        (
            "spend",
            lambda frame: frame.spend.mask(frame.index < 64),
            "spend is missing in 8.0% of rows in deploy, against 0%",
        ),
        ("spend", lambda frame: frame.spend.mask(frame.index < 64, -999), "spend is -999 in 8.0% of rows in deploy"),
        ("spend", np.nan, "spend is missing in 100% of rows"),
        ("channel", lambda frame: frame.channel.mask(frame.index < 200), "channel is missing in 25% of rows"),
        ("channel", lambda frame: frame.channel.mask(frame.index < 200, "app"), "channel is 'app' in 25% of rows"),
    ],
)
def test_feature_shift_message_uses_column_units(rng, column, change, expected):
    [finding] = list_deploy_warnings(rng, **{column: change})
    assert (finding.columns, finding.splits) == ((column,), ("train", "deploy"))
    assert expected in finding.message
    assert 0 < finding.evidence["p_value"] < 1e-4


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda frame: frame.length / 2.54, "from centimetres to inches"),
        (lambda frame: frame.length * 1000, "times 1,000"),
        (lambda frame: frame.length * 1.8 + 32, "from degrees Celsius to Fahrenheit"),
        (lambda frame: frame.length + 25, None),
    ],
)
def test_feature_shift_detects_unit_conversion(rng, change, expected):
    [finding] = list_deploy_warnings(rng, length=change)
    assert [expected in line for line in finding.details if "unit" in line] == ([True] if expected else [])


def test_feature_shift_compares_text_without_displaying_it(rng):
    def generate_notes(row_count, length):
        return pd.DataFrame(
            {"note": [" ".join(rng.choice(list("abcdefgh"), length)) + " secret" for _ in range(row_count)]}
        )

    assert list_warnings(train=generate_notes(400, 8), test=generate_notes(200, 8)) == []
    report = run_audit(train=generate_notes(400, 8), test=generate_notes(200, 20))
    assert report.findings[0].message.startswith("the length of note is 46 in 100%")
    assert "secret" not in json.dumps(report.to_dict())
    [finding] = list_warnings(
        train=generate_notes(400, 8), test=generate_notes(200, 8).replace("secret", "secrét", regex=True)
    )
    assert finding.message.startswith("note contains non-ASCII characters in 100%")


def test_rare_category_is_redacted_without_show_values():
    arguments = {
        "train": pd.DataFrame({"who": ["a", "b"] * 200}),
        "test": pd.DataFrame({"who": ["Ada"] * 9 + ["a", "b"]}),
    }
    assert "a rare category" in list_warnings("feature-shift", **arguments)[0].message
    assert "Ada" not in json.dumps(run_audit(**arguments).to_dict())
    assert "'Ada'" in list_warnings("feature-shift", **arguments, show_values=True)[0].message


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", np.arange(2000)),
        ("t", np.arange(2000) / 10),
        ("Year", 2001 + np.arange(2000) // 250),
        ("seen", 1_600_000_000 + np.arange(2000) // 4 * 60),
        ("on", pd.date_range("2020", periods=2000, freq="D")),
        ("person", [f"p{index // 10}" for index in range(2000)]),
        ("store_id", np.arange(2000) // 20),
    ],
)
def test_shift_rules_ignore_undeclared_ids_and_times(rng, name, values):
    assert list_warnings(**split_table(generate_customers(rng, 2000).assign(**{name: values}))) == []


@pytest.mark.parametrize(("column", "rule"), [("age", "feature-shift"), ("y", "target-shift")])
def test_split_of_sorted_table_is_reported(rng, column, rule):
    findings = list_warnings(rule, **split_table(generate_customers(rng, 400).sort_values(column)))
    assert (column,) in [finding.columns for finding in findings]


def test_significant_shift_below_min_distance_is_not_reported(rng):
    train, test = (pd.DataFrame({"x": rng.normal(mean, 1, 30_000)}) for mean in (0, 0.1))
    assert list_warnings(train=train, test=test) == []
    assert list_warnings(train=train, test=test, rules={"feature-shift": {"min_distance": 0.01}})


def test_tiny_split_is_skipped_for_low_power(rng):
    report = run_audit(train=generate_customers(rng, 1000), test=generate_customers(rng, 10), target="y")
    assert report.passes("warning")
    assert "with 10 rows, test is too small to detect" in format_skip_reasons(report)


def test_feature_shift_caps_findings_but_names_every_column(rng):
    train, test = (pd.DataFrame(rng.normal(mean, 1, (300, 40))).add_prefix("x") for mean in (0, 1))
    findings = list_warnings("feature-shift", train=train, test=test)
    assert len(findings) == 8
    assert sorted(name for finding in findings for name in finding.columns) == sorted(train)


@pytest.mark.parametrize(
    ("generate_scenario", "column", "shift"), [(generate_grouped, "lab_0", 1.5), (generate_autocorrelated, "heat", 10)]
)
def test_feature_shift_is_detected_in_dependent_rows(rng, generate_scenario, column, shift):
    arguments = generate_scenario(rng, 6000)
    assert list_warnings(**arguments) == []
    arguments["test"] = arguments["test"].assign(**{column: arguments["test"][column] + shift})
    [finding] = list_warnings("feature-shift", **arguments)
    assert finding.columns == (column,)
    assert finding.evidence["design_effect"] > 2


def test_feature_shift_with_few_groups_is_note(rng):
    site = np.repeat(np.arange(8), 100)
    frame = pd.DataFrame({"site": site, "x": np.array([0, 2, -1, 1, -2, 0, 2, 1])[site] + rng.normal(size=800)})
    [finding] = run_audit("feature-shift", train=frame[:600], test=frame[600:], group="site").findings
    assert finding.severity == "note"
    assert "there are too few groups" in finding.message


@pytest.mark.parametrize("drift", [np.linspace(0, 2, 2000), 3.0 * (np.arange(2000) > 1800)])
def test_trend_or_step_is_not_attributed_to_autocorrelation(rng, drift):
    frame = pd.DataFrame({"at": pd.date_range("2020", periods=2000), "x": rng.normal(size=2000) + drift})
    assert list_warnings("feature-shift", train=frame[:1500], test=frame[1500:], time="at")


def test_concept_shift_ignores_autocorrelated_panel_noise(rng):
    def generate_panel():
        shop_noise = lfilter([0.6], [1, -0.8], rng.normal(size=(150, 20)), axis=0).ravel()
        day, shop = np.divmod(np.arange(3000), 20)
        frame = pd.DataFrame({"day": day, "shop": [f"s{index}" for index in shop], "x": rng.normal(size=3000)})
        return frame.assign(y=frame.x + shop_noise + rng.normal(size=3000))

    assert [list_warnings("concept-shift", **split_table(generate_panel(), time="day")) for _ in range(5)] == [[]] * 5


def test_target_shift_reports_one_finding_for_all_folds(rng):
    frame = generate_customers(rng, 1000).sort_values("y").assign(fold=np.arange(1000) // 250)
    [finding] = list_warnings("target-shift", table=frame, fold_column="fold", target="y")
    assert finding.message.startswith("y is '1' in 100% of rows in fold 3")


def generate_heteroscedastic(rng, row_count, mean=0):
    frame = pd.DataFrame({"unused": rng.normal(3 * mean, 1, row_count), "x": rng.normal(mean, 1, row_count)})
    return frame.assign(y=3 * frame.x + rng.normal(size=row_count) * np.where(frame.x > 0.5, 2, 0.5))


def test_feature_shift_ranks_by_importance_and_estimates_loss(rng):
    train, deploy = generate_heteroscedastic(rng, 4000), generate_heteroscedastic(rng, 2000, 0.35)
    first, second = list_warnings("feature-shift", train=train, deploy=deploy.drop(columns="y"), target="y")
    assert (first.columns, second.columns) == (("x",), ("unused",))
    assert "low feature importance" in second.details[0]
    loss, true_loss = first.evidence["expected_loss"], ((deploy.y - 3 * deploy.x) ** 2).mean()
    assert loss["known"] < loss["low"] < true_loss < loss["high"]


def test_loss_estimate_requires_overlap(rng):
    arguments = {
        "train": generate_heteroscedastic(rng, 1000),
        "deploy": generate_heteroscedastic(rng, 500, 2),
        "target": "y",
    }
    first, _ = list_warnings("feature-shift", **arguments)
    assert "expected_loss" not in first.evidence
    assert "too few development rows resemble those of deploy" in first.details[-1]


DEPENDENCES = {
    "linear": lambda rng, u: {"u": u, "v": u + rng.normal(size=len(u))},
    "nonlinear": lambda rng, u: {"u": u, "v": u**2 + rng.normal(0, 0.3, len(u))},
    "categorical": lambda rng, u: {"u": np.where(u > 0, "a", "b"), "v": np.where(u > 0.5, "c", "d")},
    "missing values": lambda rng, u: {"u": u, "v": np.where(u > 0.5, np.nan, rng.normal(size=len(u)))},
    "xor": lambda rng, u: {"u": u > 0, "w": (w := rng.random(len(u)) < 0.5), "v": (u > 0) ^ w},
}


@pytest.mark.parametrize("name", DEPENDENCES)
def test_joint_shift_names_columns_of_broken_dependence(rng, name):
    dependent_columns = DEPENDENCES[name](rng, rng.normal(size=2000))
    arguments = split_table(generate_customers(rng, 2000).assign(**dependent_columns))
    assert list_warnings(**arguments) == []
    arguments["test"] = arguments["test"].assign(v=rng.permutation(arguments["test"].v.to_numpy()))
    [finding] = list_warnings(["feature-shift", "joint-shift"], **arguments)
    assert (finding.rule, set(finding.columns)) == ("joint-shift", set(dependent_columns))


@pytest.mark.parametrize("change", [lambda frame: frame.width + 4, lambda frame: frame.width.mask(frame.index % 3 > 0)])
def test_joint_shift_ignores_marginal_shift(rng, change):
    assert list_deploy_warnings(rng, "joint-shift", width=change) == []


def test_joint_shift_ignores_rare_category_of_sparse_column(rng):
    frame = generate_customers(rng, 2000)
    frame["grade"] = np.where(frame.age < 55, None, np.where(frame.index < 60, "rare", rng.choice(["a", "b"], 2000)))
    assert list_warnings("joint-shift", **split_table(frame)) == []


@pytest.mark.parametrize(
    ("generate_target", "expected"),
    [
        (lambda rng, row_count, is_shifted: rng.random(row_count) < (0.04 if is_shifted else 0.01), "y is 'True' in "),
        (lambda rng, row_count, is_shifted: rng.normal(is_shifted / 2, 1, row_count), "y is higher in test"),
        (
            lambda rng, row_count, is_shifted: rng.choice(list("abcd"[: 3 + is_shifted]), row_count),
            "y is '(a new class)' in 2",
        ),
    ],
)
def test_target_shift_message_for_each_task(rng, generate_target, expected):
    train, test = (
        pd.DataFrame({"x": rng.normal(size=3000), "y": generate_target(rng, 3000, is_shifted)}) for is_shifted in (0, 1)
    )
    [finding] = list_warnings("target-shift", train=train, test=test, target="y")
    assert finding.message.startswith(expected)


def test_deploy_target_is_checked_or_reported_absent(rng):
    arguments = {
        **split_table(generate_customers(rng, 2000)),
        "deploy": generate_customers(rng, 800).assign(rating=lambda frame: -frame.rating),
    }
    [finding] = list_warnings(**arguments)
    assert (finding.rule, finding.splits) == ("concept-shift", ("train", "test", "deploy"))
    report = run_audit(**arguments | {"deploy": arguments["deploy"].drop(columns="y")})
    skipped_rules = {skip.rule for skip in report.skipped if "deploy has no target values" in skip.reason}
    assert skipped_rules == {"target-shift", "concept-shift"}


def generate_features(rng, row_count):
    frame = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=list("abcd"))
    return frame.assign(near_a=frame.a + rng.normal(size=row_count), color=rng.choice(list("pqrs"), row_count))


def add_target(rng, frame, signal, task):
    noisy = signal + rng.normal(size=len(frame))
    classes = np.array(["low", "mid", "high"])[np.digitize(noisy, [-0.7, 0.7])]
    return frame.assign(
        y={"numeric": noisy, "binary": sample_bernoulli(rng, 1.5 * signal), "multiclass": classes}[task]
    )


@pytest.mark.parametrize(
    ("effect", "task", "expected_columns"),
    [
        (lambda frame: frame.a, "binary", {"a"}),
        (lambda frame: frame.a, "multiclass", {"a", "d"}),
        (lambda frame: frame.a**2 - 1, "numeric", {"a"}),
        (lambda frame: np.sin(6 * frame.a), "numeric", {"a"}),
        (lambda frame: frame.color.map({"p": 1, "q": -1, "r": 0, "s": 0}), "binary", {"color"}),
        (lambda frame: frame.b * frame.c, "binary", {"b", "c"}),
    ],
)
def test_concept_shift_names_changed_features(rng, effect, task, expected_columns):
    train, test = (
        add_target(rng, frame, frame.d + sign * effect(frame), task)
        for frame, sign in ((generate_features(rng, 2000), 1), (generate_features(rng, 1000), -1))
    )
    [finding] = list_warnings(["feature-shift", "joint-shift", "concept-shift"], train=train, test=test, target="y")
    assert (finding.rule, set(finding.columns)) == ("concept-shift", expected_columns)


@pytest.mark.parametrize(("offset", "noise", "expected"), [(1, 0, "y is higher for the same"), (0, 1.5, "harder")])
def test_concept_shift_detects_intercept_or_noise_change(rng, offset, noise, expected):
    train, test = (
        add_target(rng, frame, frame.a + frame.b, "numeric")
        for frame in (generate_features(rng, 2000), generate_features(rng, 1000))
    )
    [finding] = list_warnings(
        "concept-shift", train=train, test=test.assign(y=rng.normal(test.y + offset, noise)), target="y"
    )
    assert expected in finding.message


@pytest.mark.parametrize("task", ["binary", "numeric"])
@pytest.mark.parametrize(("has_covariate_shift", "has_target_shift"), [(True, False), (False, True), (True, True)])
def test_concept_shift_ignores_covariate_and_target_shift(rng, task, has_covariate_shift, has_target_shift):
    train_features, test_features = (
        generate_features(rng, 3000),
        generate_features(rng, 3000).assign(a=lambda frame: frame.a + has_covariate_shift),
    )
    train, test = (
        add_target(rng, frame, np.exp(frame.a / 2) + frame.a * frame.b - 1, task)
        for frame in (train_features, test_features)
    )
    if has_target_shift:
        test = test[(test.y >= max(test.y.median(), 0.5)) | (rng.random(3000) < 0.3)]
    rules = {finding.rule for finding in list_warnings(train=train, test=test, target="y")}
    assert "concept-shift" not in rules
    assert rules >= {"feature-shift"} if has_covariate_shift else rules >= {"target-shift"}


@pytest.mark.parametrize("row_counts", [(1, 1), (3, 400), (400, 1), (60, 30), (700, 300)])
@pytest.mark.parametrize("roles", [{}, {"target": "y"}, {"target": "spend", "group": "one", "time": "tick"}])
def test_degenerate_columns_give_finite_results(rng, row_counts, roles):
    def build_frame(row_count, is_shifted):
        return generate_customers(rng, row_count).assign(
            empty=np.nan,
            one="k",
            zero=is_shifted,
            tick=np.arange(row_count) // 7,
            infinite=np.inf if is_shifted else rng.random(row_count),
            some_infinite=np.where(rng.random(row_count) < 0.3, -np.inf, 1),
            huge=rng.choice([-1.7e308, 0, 1, 2, 1e15, 1.7e308], row_count)
            if is_shifted
            else rng.normal(size=row_count) * 1e300,
            tiny=rng.normal(size=row_count) * 1e-310,
            dropped_category=None if is_shifted else rng.choice(["a", "b"], row_count),
            added_category=rng.choice(["a", "b"], row_count) if is_shifted else None,
        )

    report = run_audit(
        train=build_frame(row_counts[0], 0),
        test=build_frame(row_counts[1], 1),
        deploy=build_frame(row_counts[1], 1),
        **roles,
    )
    assert "nan" not in repr(report).split()
    assert report.rows.distance.map(np.isfinite).all()


@pytest.mark.parametrize("column_type", ["id", "date"])
def test_joint_shift_does_not_plot_id_or_date(rng, column_type):
    def build_frame(sign):
        age, serial = rng.normal(size=600), rng.choice(10**5, 600, replace=False) + 7_700_000
        values = pd.Series(serial if column_type == "id" else pd.to_datetime(serial * 200, unit="s"))
        return pd.DataFrame({"claim_id": values.mask(sign * age > 0), "age": age})

    [finding] = list_warnings("joint-shift", train=build_frame(1), test=build_frame(-1))
    assert finding.columns == ("claim_id", "age")
    assert finding.exhibit is None


@pytest.mark.parametrize("component", ["quarter", "month", "week", "day_of_year"])
def test_feature_shift_ignores_date_component_of_time_column(rng, component):
    at = pd.Series(pd.date_range("2019-01-01", "2021-03-31", freq="6h"))
    values = at.dt.isocalendar().week if component == "week" else getattr(at.dt, component)
    frame = pd.DataFrame({"at": at, component: values, "birth_month": rng.integers(1, 7, len(at))})
    is_test = at >= "2021"
    frame.loc[is_test, "birth_month"] += 6
    frame.loc[0, "birth_month"] = 12
    report = run_audit("feature-shift", train=frame[~is_test], test=frame[is_test], time="at")
    assert [finding.columns for finding in report.findings] == [("birth_month",)]


@pytest.mark.parametrize("rule", ["joint-shift", "concept-shift", "extrapolation"])
def test_folds_beside_a_split_pair_are_listed_as_not_compared(rng, rule):
    table = generate_customers(rng, 900).assign(fold=np.arange(900) % 3)
    report = run_audit(rule, train=table, deploy=generate_customers(rng, 400), fold_column="fold", target="y")
    assert any("not the 3 folds or backtests" in skipped.reason for skipped in report.skipped)
