"""Data faults: columns that collapse to a constant, a default, missing values or another unit."""

import numpy as np
import pandas as pd
import pytest

import leakcheck
from leakcheck.analysis.shift.data_faults import diagnose_data_fault
from leakcheck.tables.column_values import NumberColumn


def generate_patients(rng, row_count):
    latent = rng.normal(size=(row_count, 2))
    frame = pd.DataFrame(
        {
            "weight": (75 + 11 * latent[:, 0]).round(1),
            "height": (170 + 6 * latent[:, 0] + rng.normal(0, 5, row_count)).round(1),
            "income": np.exp(10 + 0.5 * latent[:, 1]).round(2),
            "plan": np.where(latent[:, 1] + rng.normal(0, 0.7, row_count) > 0, "plus", "basic"),
            "country": rng.choice(["de", "fr", "it"], row_count),
            "noise": rng.normal(50, 5, row_count),
        }
    )
    return frame.assign(y=(latent @ [1.5, 1] + rng.logistic(size=row_count) > 1).astype(int))


def list_findings(train, deploy, **arguments):
    deploy = deploy.drop(columns="y")
    report = leakcheck.audit(train=train, deploy=deploy, target="y", select="feature-shift", **arguments)
    assert report.faults == []
    return report.findings


def replace_part(values, fraction, value):
    return np.where(np.arange(len(values)) < fraction * len(values), value, values)


GENERATORS = {
    "normal": lambda rng, size: rng.normal(75, 11, size).round(1),
    "age": lambda rng, size: rng.normal(45, 11, size).round(),
    "skewed": lambda rng, size: rng.lognormal(3, 0.5, size),
    "count": lambda rng, size: rng.poisson(3, size).astype(float),
    "flag": lambda rng, size: (rng.random(size) < 0.4).astype(float),
    "code": lambda rng, size: rng.integers(0, 12, size).astype(float),
    "store_area": lambda rng, size: np.random.default_rng(1).lognormal(7, 1, 40).round()[rng.integers(0, 40, size)],
    "daily_rate": lambda rng, size: np.repeat(rng.normal(3, 1, size // 50).round(2), 50),
    "zero_inflated": lambda rng, size: rng.lognormal(3, 0.5, size) * (rng.random(size) < 0.4),
}


@pytest.mark.parametrize(
    ("column_type", "change", "expected"),
    [
        ("normal", lambda values: values * 0, "default"),
        ("normal", lambda values: replace_part(values, 0.3, -999), "default"),
        ("normal", lambda values: replace_part(values, 0.5, 75.03), "mean"),
        ("normal", lambda values: values * 0 + 61.2, "constant"),
        ("normal", lambda values: replace_part(values, 0.4, np.nan), "missing"),
        ("normal", lambda values: values * 2.2046, "unit"),
        ("normal", lambda values: replace_part(values, 0.4, values * 1000), "unit"),
        ("skewed", lambda values: replace_part(values, 0.6, np.exp(3)), "median"),
        ("count", lambda values: values * 0, "default"),
        ("count", lambda values: replace_part(values, 0.5, 0), "default"),
        ("flag", lambda values: values * 0 - 1, "default"),
        ("flag", lambda values: values * 0 + 0.4, "mean"),
        ("daily_rate", lambda values: values * 0, "default"),
        ("zero_inflated", lambda values: values * 100, "unit"),
        ("normal", lambda values: np.minimum(values, 70), "constant"),
        ("normal", lambda values: (values / 30).round() * 30, "constant"),
        ("age", lambda values: values % 3 + 18, None),
        ("normal", lambda values: values + 30, None),
        ("skewed", lambda values: values * 2.2, None),
        ("count", lambda values: np.random.default_rng(1).poisson(0.7, len(values)).astype(float), None),
        ("count", lambda values: values * 0 + 3, None),
        ("flag", lambda values: replace_part(values, 0.98, 0), None),
        ("flag", lambda values: values * 0, None),
        ("code", lambda values: values * 0, None),
        ("code", lambda values: values * 0 + 12, None),
        ("store_area", lambda values: values * 0 + values.max(), None),
        ("daily_rate", lambda values: values * 0 + 3.01, None),
        ("zero_inflated", lambda values: replace_part(values, 0.7, 0), None),
    ],
)
def test_diagnosis_separates_faults_from_population_changes(rng, column_type, change, expected):
    reference, current = GENERATORS[column_type](rng, 3000), change(GENERATORS[column_type](rng, 500))
    fault = diagnose_data_fault("x", NumberColumn(reference), NumberColumn(current))
    assert (fault and fault.kind) == expected


@pytest.mark.parametrize(
    ("column", "value", "severity", "statement"),
    [
        ("weight", 0, "error", "weight is 0 in 100% of rows in deploy, against 0% in train"),
        ("noise", 0, "warning", "noise is 0 in 100%"),
        ("country", "Unknown", "warning", "country is 'Unknown' in 100%"),
        # Income stays as it was, although it differs between the plans.
        ("plan", "basic", "warning", "plan is 'basic' in 100%"),
    ],
)
def test_fault_is_error_if_model_relies_on_column(rng, column, value, severity, statement):
    [finding] = list_findings(generate_patients(rng, 1500), generate_patients(rng, 500).assign(**{column: value}))
    assert finding.message.startswith(f"data fault: {statement}")
    assert (finding.severity, finding.fix.startswith("repair the feed")) == (severity, True)
    assert "expected_loss" not in finding.evidence


def test_configured_severity_caps_fault(rng):
    train, deploy = generate_patients(rng, 600), generate_patients(rng, 200).assign(weight=0)
    assert [finding.severity for finding in list_findings(train, deploy, rules={"feature-shift": "warning"})] == [
        "warning"
    ]


def test_reliance_comes_from_user_predictions(rng):
    train = generate_patients(rng, 800).assign(score=lambda frame: frame.noise / 100)
    deploy = generate_patients(rng, 300).assign(weight=0, noise=0)
    findings = list_findings(train, deploy, predictions={"ranker": "score"})
    assert {finding.columns[0]: finding.severity for finding in findings} == {"noise": "error", "weight": "warning"}
    assert "ranker relies on noise" in findings[0].details[-1]


@pytest.mark.parametrize("condition", ["country == 'fr'", "plan == 'basic'"])
def test_subpopulation_is_no_fault(rng, condition):
    findings = list_findings(generate_patients(rng, 1500), generate_patients(rng, 1200).query(condition))
    assert findings
    assert not any("fault" in finding.evidence for finding in findings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"weight": lambda frame: frame.weight - 8}, "weight moved without the columns that correlate with it"),
        ({"weight": lambda frame: frame.weight + np.resize([-13, 13], len(frame))}, "weight moved without"),
        (
            {"noise": lambda frame: frame.noise + 3, "weight": lambda frame: frame.weight.to_numpy()[::-1]},
            "the dependence between weight and height has changed",
        ),
    ],
)
def test_broken_dependence_gets_no_reweighted_loss(rng, change, cause):
    first, *_ = list_findings(generate_patients(rng, 2000), generate_patients(rng, 1000).assign(**change))
    assert "expected_loss" not in first.evidence
    assert f"is not estimated, since {cause}" in first.details[-1]


def test_reweighted_loss_comes_with_loss_of_changed_feed(rng):
    def generate_rows(row_count, bias):
        x = rng.normal(size=row_count)
        return pd.DataFrame({"x": x + bias, "y": 3 * x + rng.normal(size=row_count)})

    deploy = generate_rows(600, 0.5)
    [finding] = list_findings(generate_rows(1500, 0), deploy)
    loss = finding.evidence["expected_loss"]
    assert loss["high"] < ((deploy.y - 3 * deploy.x) ** 2).mean() < loss["if_feed_changed"]


def test_fault_in_one_period_withholds_reweighted_loss(rng):
    train = generate_patients(rng, 900).assign(at=np.arange(900) // 60)
    deploy = generate_patients(rng, 1800).assign(at=np.arange(900, 2700) // 60, noise=lambda frame: frame.noise + 3)
    deploy.loc[600:659, "weight"] = 0
    fault, shift = list_findings(train, deploy, time="at")
    assert (fault.severity, shift.columns) == ("error", ("noise",))
    assert shift.details[-1].endswith("is not estimated, since weight has a data fault")
