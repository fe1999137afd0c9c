"""Which out-of-support rows are listed, and when they raise a warning."""

import numpy as np
import pandas as pd
import pytest
from scenarios import CLEAN, generate_customers, split_table

import leakcheck
from leakcheck.commands.audit import run_audit
from leakcheck.commands.python_inputs import load_inputs
from leakcheck.core.limits import ExecutionLimits
from leakcheck.core.options import RunOptions
from leakcheck.engine.providers import create_facts

JOINT_REASON_PATTERN = "combination of values|violate a constraint"


def audit_extrapolation(**arguments):
    report = leakcheck.audit(select="extrapolation", **arguments)
    assert report.faults == []
    return report


def get_severity(**arguments):
    return next((finding.severity for finding in audit_extrapolation(**arguments).findings), None)


def to_frame(values):
    return pd.DataFrame({"x": values})


def test_flagged_rows_have_reason_and_distance(cli):
    train = pd.DataFrame({"x": np.r_[np.linspace(0, 2, 50), np.linspace(8, 10, 50)], "model": "old"})
    train.to_csv("train.csv", index=False)
    deploy = pd.DataFrame({"x": [1, 12, -5, 4, 9, None, 10], "model": ["old"] * 4 + ["new", None, "old"]})
    deploy.to_csv("live.csv", index=False)
    cli("audit", "--train", "train.csv", "--deploy", "live.csv", "--select", "extrapolation", "--rows", "rows.csv")
    assert pd.read_csv("rows.csv")[["split", "row", "reason", "distance"]].to_numpy().tolist() == [
        ["deploy", 2, "x is above 10, the highest seen", pytest.approx(0.2)],
        ["deploy", 3, "x is below 0, the lowest seen", pytest.approx(0.5)],
        ["deploy", 4, "x is between 2 and 8, where no value was seen", pytest.approx(0.2)],
        ["deploy", 5, "model has an unseen category", 1],
    ]


def test_deploy_is_compared_with_union_of_train_and_test():
    frames = {"train": to_frame(np.arange(100) / 10), "test": to_frame(np.arange(200)[::-1] / 10)}
    assert set(audit_extrapolation(**frames).rows.split) == {"test"}
    rows = audit_extrapolation(**frames, deploy=to_frame([15, 25])).rows
    assert rows[["split", "row"]].to_numpy().tolist() == [["deploy", 2]]


def test_support_includes_unsampled_reference_rows(rng):
    values = np.r_[rng.random(40_000), 9 + rng.random(40_000), np.linspace(2, 8, 7), np.arange(20, 30)]
    rows = audit_extrapolation(train=to_frame(rng.permutation(values)), deploy=to_frame([1.5, 5.5, 29, 30])).rows
    assert set(rows.row) <= {2, 4}
    assert rows.reason.iloc[-1] == "x is above 29, the highest seen"


def test_float32_rounding_is_in_support(rng):
    values = rng.choice([0.1, 0.2, 0.3], 500)
    assert get_severity(train=to_frame(values), deploy=to_frame(values.astype(np.float32).astype(float))) is None


def test_single_row_severity_depends_on_distance_and_split(rng):
    small, large = rng.normal(70, 7, 25).round(), rng.normal(45, 11, 5000).round()
    assert get_severity(train=to_frame(small), deploy=to_frame([25])) == "warning"
    assert get_severity(train=to_frame(small), deploy=to_frame([small.min() - 3])) == "note"
    assert get_severity(train=to_frame(large), deploy=to_frame([*large[:1000], 999])) == "warning"
    assert get_severity(train=to_frame(large), test=to_frame([*large[:1000], 999])) == "note"


def test_heavy_tails_seldom_raise_warning(rng):
    def build_frame(size):
        return pd.DataFrame({"a": rng.pareto(0.8, size), "b": rng.standard_cauchy(size), "c": rng.zipf(1.5, size)})

    assert [get_severity(train=build_frame(200), deploy=build_frame(1000)) for _ in range(30)].count("warning") <= 1


def test_unseen_categories_are_reported_only_above_expected_rate(rng):
    train_codes, deploy_codes = (rng.integers(0, 2000, row_count) for row_count in (3000, 1000))
    train = to_frame([f"k{code}" for code in train_codes])
    assert get_severity(train=train, deploy=to_frame([f"k{code}" for code in deploy_codes])) is None
    assert get_severity(train=train, deploy=to_frame([f"k{code + 1000}" for code in deploy_codes])) == "warning"


def test_unseen_categories_of_new_groups_are_not_reported(rng):
    person = np.arange(3000) // 15
    frame = pd.DataFrame({"person": person, "town": [f"t{code}" for code in rng.integers(0, 150, 200)[person]]})
    assert get_severity(train=frame[:2250], test=frame[2250:], group="person") is None


def generate_ring(rng, row_count, is_anomalous):
    angle = rng.uniform(0, 7, row_count)
    radius = rng.uniform(0, 0.4, row_count) if is_anomalous else rng.normal(1, 0.07, row_count)
    return {"u": radius * np.cos(angle), "v": radius * np.sin(angle)}


def generate_sum(rng, row_count, is_anomalous):
    terms = rng.normal(size=(5, row_count))
    total = terms.sum(axis=0) + is_anomalous * rng.choice([-1, 1], row_count)
    return {**dict(zip("abcde", terms, strict=True)), "total": total}


def generate_product(rng, row_count, is_anomalous):
    price, count = rng.uniform(1, 10, (2, row_count))
    return {"price": price, "count": count, "cost": price * count * (0.8 if is_anomalous else 1)}


def generate_hierarchy(rng, row_count, is_anomalous):
    codes = rng.integers(0, 50, row_count)
    return {"town": [f"t{code}" for code in codes], "county": [f"c{(code + is_anomalous) % 10}" for code in codes]}


def generate_parity(rng, row_count, is_anomalous):
    u, v = rng.integers(0, 2, (2, row_count))
    return {"u": u, "v": v, "w": u ^ v ^ is_anomalous}


@pytest.mark.parametrize(
    "generate_columns", [generate_ring, generate_sum, generate_product, generate_hierarchy, generate_parity]
)
def test_joint_regions_flag_unseen_combinations(rng, generate_columns):
    train, anomalous, normal = (
        generate_customers(rng, row_count).assign(**generate_columns(rng, row_count, is_anomalous))
        for row_count, is_anomalous in ((4000, False), (100, True), (900, False))
    )
    report = audit_extrapolation(train=train, deploy=pd.concat([anomalous, normal]))
    [finding] = report.findings
    assert (finding.severity, set(finding.columns)) == ("warning", set(generate_columns(rng, 1, False)))
    assert (report.rows.row <= 100).sum() >= 95
    assert (report.rows.row > 100).sum() <= 15
    assert report.rows.reason[report.rows.row <= 100].str.contains(JOINT_REASON_PATTERN).any()


@pytest.mark.parametrize("scenario", ["narrow", "skewed", "coarse", "grouped", "autocorrelated"])
def test_joint_regions_flag_under_one_percent_of_clean_rows(rng, scenario):
    reasons = pd.concat([audit_extrapolation(**CLEAN[scenario](rng, 4000)).rows.reason for _ in range(4)])
    assert reasons.str.contains(JOINT_REASON_PATTERN).sum() <= 40


def test_evidence_has_loss_inside_and_outside_support(rng):
    x = np.r_[rng.uniform(0, 1, 1800), rng.uniform(1.5, 2, 200)]
    frame = pd.DataFrame({"x": x, "y": 4 * x**2 + rng.normal(0, 0.5, 2000)})
    [finding] = audit_extrapolation(**split_table(frame)).findings
    loss = finding.evidence["loss"]
    assert loss["inside"] == pytest.approx(0.25, abs=0.08)
    assert loss["outside"] > 20


def test_flagged_rows_are_independent_of_partitioning(rng):
    def build_frame(row_count, is_anomalous):
        return generate_customers(rng, row_count).assign(
            **generate_ring(rng, row_count, is_anomalous), gap=rng.random(row_count) + 5 * rng.integers(0, 2, row_count)
        )

    def list_flagged_rows(partition_rows):
        options = RunOptions(select=("extrapolation",), limits=ExecutionLimits(partition_rows=partition_rows))
        return run_audit(create_facts(spec, options, frames)).list_flagged_rows()

    anomalous = build_frame(90, True)
    anomalous = anomalous.assign(
        gap=anomalous.gap.mask(anomalous.index < 20, 3), tier=anomalous.tier.mask(anomalous.index > 70, "new")
    )
    train, deploy = build_frame(1000, False), pd.concat([build_frame(300, False), anomalous])
    spec, frames = load_inputs(None, {"train": train, "deploy": deploy})
    expected = list_flagged_rows(partition_rows=None)
    assert expected.reason.nunique() >= 3
    pd.testing.assert_frame_equal(list_flagged_rows(partition_rows=97), expected)


@pytest.mark.parametrize(
    ("split", "outliers", "severity"),
    [("deploy", [295, 301, 318, 330], "warning"), ("deploy", [295], "note"), ("test", [295, 301, 318, 330], "note")],
)
def test_far_rows_are_not_attributed_to_chance(rng, split, outliers, severity):
    known, later = (np.minimum(rng.lognormal(4.3, 0.18, row_count), 135).round(1) for row_count in (600, 3000))
    [finding] = audit_extrapolation(train=to_frame(known), **{split: to_frame([*later, *outliers])}).findings
    assert finding.severity == severity
    assert "by chance" not in finding.message
    assert f"it reaches {max(outliers)}" in finding.details[0]


def test_all_rows_outside_are_not_attributed_to_chance(rng):
    [finding] = audit_extrapolation(train=to_frame(np.arange(30) % 17), deploy=to_frame([17.5])).findings
    assert finding.message.endswith("but there are too few rows to tell whether the distribution changed")
    clinic = np.arange(1200) // 150
    frame = pd.DataFrame({"clinic": clinic, "x": np.array([3, 1, 5, 0, 2, 4, 6, 7])[clinic] + rng.random(1200)})
    [finding] = audit_extrapolation(train=frame[:1050], deploy=frame[1050:], group="clinic").findings
    assert "(100%)" in finding.message
    assert finding.message.endswith("but there are too few groups for the difference to be significant")


def test_feature_that_grows_with_time_is_named(rng):
    days = np.sort(rng.integers(0, 500, 3000))
    at = pd.Timestamp("2023-01-01") + pd.to_timedelta(days, unit="D")
    frame = pd.DataFrame({"at": at, "tenure": days + rng.integers(0, 200, 3000), "x": rng.random(3000)})
    [finding] = audit_extrapolation(train=frame[:2000], deploy=frame[2000:], time="at").findings
    assert (finding.severity, finding.evidence["grows_with_time"]) == ("warning", ["tenure"])
    assert finding.fix.startswith("cap tenure")


@pytest.mark.parametrize(("name", "rows_per_value"), [("week", 20), ("sequence", 2)])
def test_counter_beyond_range_warns_only_in_deploy(rng, name, rows_per_value):
    frame = pd.DataFrame({name: np.arange(600) // rows_per_value, "x": np.arange(600) % 7})
    report = audit_extrapolation(train=frame[:400], deploy=frame[400:])
    assert [(finding.severity, finding.columns, finding.count) for finding in report.findings] == [
        ("warning", (name,), 200)
    ]
    assert not any(name in skip.reason for skip in report.skipped)
    assert get_severity(train=frame[:400], test=frame[400:]) is None
    assert get_severity(train=frame[:400], deploy=frame[400:], not_features=name) is None
