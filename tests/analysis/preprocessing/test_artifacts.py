"""Detection of scalers, imputers, target encoders and oversamplers from the saved values."""

import re

import numpy as np
import pandas as pd
import pytest

import leakcheck

RULES = ["preprocessing-on-held-out", "supervised-step-on-held-out", "resampling-before-split"]
ROW_COUNT, TRAIN_SIZE = 1600, 1200
MEASUREMENTS = [f"m{index}" for index in range(8)]
SAVE_FORMATS = {
    "float64": lambda frame: frame,
    "rounded": lambda frame: frame.round(4),
    "float32": lambda frame: frame.astype(dict.fromkeys(frame.select_dtypes("float"), "float32")),
}


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.normal(50, 9, (ROW_COUNT, 8)).round(3), columns=MEASUREMENTS)
    return frame.assign(
        load=np.where(
            rng.random(ROW_COUNT) < 0.1, np.nan, rng.gamma(2, 3, ROW_COUNT).round(3) + (frame.index >= TRAIN_SIZE)
        ),
        age=np.where(rng.random(ROW_COUNT) < 0.1, np.nan, rng.integers(18, 80, ROW_COUNT)),
        shop=rng.integers(0, 60, ROW_COUNT),
        y=(frame.m0 + rng.normal(0, 12, ROW_COUNT) > 64) * 1,
    )


def audit_findings(**spec_keys):
    result = leakcheck.audit(target="y", select=RULES, **spec_keys).to_dict()
    assert result["faults"] == []
    return result["findings"]


def split_train_test(frame):
    return {"train": frame[: len(frame) * 3 // 4], "test": frame[len(frame) * 3 // 4 :]}


def fit_standard_scaler(fit_rows):
    return lambda rows: (rows[MEASUREMENTS] - fit_rows[MEASUREMENTS].mean()) / fit_rows[MEASUREMENTS].std()


def fit_centering(fit_rows):
    return lambda rows: rows[MEASUREMENTS] - fit_rows[MEASUREMENTS].mean()


def fit_min_max_scaler(fit_rows):
    return lambda rows: (
        (rows[MEASUREMENTS] - fit_rows[MEASUREMENTS].min()) / np.ptp(fit_rows[MEASUREMENTS].to_numpy(), axis=0)
    )


def fit_max_abs_scaler(fit_rows):
    return lambda rows: (rows[MEASUREMENTS] - 50) / (fit_rows[MEASUREMENTS] - 50).abs().max()


def fit_robust_scaler(fit_rows):
    low, median, high = (fit_rows[MEASUREMENTS].quantile(probability) for probability in (0.25, 0.5, 0.75))
    return lambda rows: (rows[MEASUREMENTS] - median) / (high - low)


def fit_leave_one_out_encoder(fit_rows):
    """A row's own target is subtracted only if the row is in `fit_rows`."""

    def encode_rows(rows):
        by_shop, is_fitted = fit_rows.groupby("shop").y, rows.index.isin(fit_rows.index)
        sums, sizes = rows.shop.map(by_shop.sum()), rows.shop.map(by_shop.size())
        return ((sums - is_fitted * rows.y) / (sizes - is_fitted)).to_frame("shop")

    return encode_rows


def make_imputer(name, statistic):
    return lambda fit_rows: lambda rows: rows[[name]].fillna(fit_rows[name].agg(statistic))


def make_target_encoder(formula):
    def fit_encoder(fit_rows):
        by_shop = fit_rows.groupby("shop").y
        values = formula(by_shop.sum(), by_shop.size(), fit_rows.y.mean())
        return lambda rows: rows.shop.map(values).fillna(fit_rows.y.mean()).to_frame()

    return fit_encoder


SMOOTHED_ENCODER = make_target_encoder(lambda positives, count, prior: (positives + 10 * prior) / (count + 10))
STEPS = [
    ("standardised", fit_standard_scaler),
    ("centred", fit_centering),
    ("scaled to a range", fit_min_max_scaler),
    ("scaled by quartiles", fit_robust_scaler),
    ("filled in with the mean", make_imputer("load", "mean")),
    ("filled in with the mean", make_imputer("age", "mean")),
    ("filled in with the median", make_imputer("load", "median")),
    ("target-encoded", make_target_encoder(lambda positives, count, prior: positives / count)),
    ("target-encoded", SMOOTHED_ENCODER),
    (
        "target-encoded",
        make_target_encoder(lambda positives, count, prior: np.log((positives + 0.5) / (count - positives + 0.5)) + 1),
    ),
    ("target-encoded", fit_leave_one_out_encoder),
]


def apply_step(step, fit_rows, rows):
    return rows.assign(**step(fit_rows)(rows))


@pytest.mark.parametrize("save_format", SAVE_FORMATS)
@pytest.mark.parametrize(("name", "step"), STEPS)
def test_step_is_reported_only_if_fitted_on_all_rows(frame, name, step, save_format):
    (finding,) = audit_findings(**split_train_test(SAVE_FORMATS[save_format](apply_step(step, frame, frame))))
    assert (finding["severity"], finding["count"]) == ("error", ROW_COUNT - TRAIN_SIZE)
    assert finding["evidence"] == {"step": name, "fitted_on": ["train", "test"]}
    assert set(finding["columns"]) <= set(step(frame)(frame))
    assert (
        audit_findings(**split_train_test(SAVE_FORMATS[save_format](apply_step(step, frame[:TRAIN_SIZE], frame)))) == []
    )


# The last two need more rows in each category than a test split this small has.
@pytest.mark.parametrize(("name", "step"), STEPS[:-2])
def test_step_fitted_per_split_is_reported(frame, name, step):
    (finding,) = audit_findings(
        **{split_name: apply_step(step, rows, rows) for split_name, rows in split_train_test(frame).items()}
    )
    assert finding["evidence"] == {"step": name, "fitted_on": ["test"]}


@pytest.mark.parametrize(("name", "step"), STEPS)
def test_step_fitted_before_cross_validation_is_reported(frame, name, step):
    table = apply_step(step, frame, frame).assign(fold=3 - frame.index // 400)
    (finding,) = audit_findings(table=table, fold_column="fold")
    assert finding["evidence"] == {"step": name, "fitted_on": ["train"]}


@pytest.mark.parametrize("save_format", SAVE_FORMATS)
@pytest.mark.parametrize(
    ("name", "step", "target_column"),
    [("scaled to a range", fit_max_abs_scaler, "y"), ("target-encoded", fit_leave_one_out_encoder, "m1")],
)
def test_max_abs_scaling_and_numeric_leave_one_out_are_reported(frame, name, step, target_column, save_format):
    frame = frame.assign(y=frame[target_column], m1=frame.m1.to_numpy()[::-1])
    frame.loc[TRAIN_SIZE, "m2"] = 99.123
    (finding,) = audit_findings(**split_train_test(SAVE_FORMATS[save_format](apply_step(step, frame, frame))))
    assert (finding["severity"], finding["evidence"]["step"]) == ("error", name)
    assert (
        audit_findings(**split_train_test(SAVE_FORMATS[save_format](apply_step(step, frame[:TRAIN_SIZE], frame)))) == []
    )


@pytest.mark.parametrize(
    ("name", "step"), [("scaled by quartiles", fit_robust_scaler), ("target-encoded", fit_leave_one_out_encoder)]
)
def test_artifact_in_sampled_table_is_verified_on_all_rows(rng, name, step):
    rows = pd.DataFrame(rng.gamma(3, 9, (60_000, 8)), columns=MEASUREMENTS)
    rows = rows.assign(shop=rng.integers(0, 300, len(rows)), y=rng.integers(0, 2, len(rows)))
    (finding,) = audit_findings(**split_train_test(apply_step(step, rows, rows)))
    assert finding["evidence"] == {"step": name, "fitted_on": ["train", "test"]}
    assert audit_findings(**split_train_test(apply_step(step, rows[:45_000], rows))) == []


def test_symmetric_column_is_reported_only_if_standardized(rng):
    year = pd.Series(rng.permutation(np.repeat(np.arange(1985, 2005), 14)))
    rows = pd.DataFrame({"y": rng.integers(0, 2, len(year))})
    (finding,) = audit_findings(**split_train_test(rows.assign(year=(year - year.mean()) / year.std())))
    assert (finding["columns"], finding["evidence"]["step"]) == (["year"], "standardised")
    assert audit_findings(**split_train_test(rows.assign(year=year - 1994.5))) == []


@pytest.mark.parametrize("step", [fit_standard_scaler, fit_robust_scaler])
def test_train_fitted_scaler_on_balanced_panel_is_not_reported(frame, step):
    panel = pd.concat([frame[:400][[*MEASUREMENTS, "y"]]] * 4, ignore_index=True)
    scaled = apply_step(step, panel[:TRAIN_SIZE], panel)
    if step is fit_standard_scaler:
        scaled[MEASUREMENTS] /= scaled[MEASUREMENTS].std(ddof=0)
    result = leakcheck.audit(**split_train_test(scaled), target="y", select="preprocessing-on-held-out")
    assert not result.findings


def test_natural_held_out_zero_is_not_a_scaling_error(frame):
    frame.loc[TRAIN_SIZE, "m0"] = 0
    frame.loc[0, MEASUREMENTS] = 100.123
    divided = frame.assign(**(frame[MEASUREMENTS] / frame[MEASUREMENTS][:TRAIN_SIZE].max()))
    assert audit_findings(**split_train_test(divided)) == []
    assert [finding["severity"] for finding in audit_findings(**split_train_test(divided[["m0", "y"]]))] == ["warning"]


def test_scaled_counts_with_integer_mean_are_not_reported_as_imputed(rng):
    counts = rng.permutation(np.r_[47, 47, 47 + np.arange(1, 30), 47 - np.arange(1, 28), 20, 20, 44])
    assert counts.mean() == 47
    assert (
        audit_findings(**split_train_test(pd.DataFrame({"k": counts / np.pi, "y": rng.integers(0, 2, len(counts))})))
        == []
    )


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (fit_standard_scaler, r"m\d has mean 0 and standard deviation 1 in SCOPE, but \S+ and \S+ without the held"),
        (fit_centering, r"m\d has mean 0 in SCOPE, but \S+ without the held-out rows"),
        (fit_robust_scaler, r"m\d has median 0 and interquartile range 1 in SCOPE, but \S+ and \S+ without the held"),
        (fit_min_max_scaler, r"m\d reaches exactly [01] only in test; the training rows span \S+ to \S+"),
        (make_imputer("load", "median"), r"load is \S+ in \d+ rows, which is the median of its other values in SCOPE"),
        (SMOOTHED_ENCODER, r"for \d+ of 40 values checked, shop is the smoothed mean of y over .* in SCOPE"),
        (fit_leave_one_out_encoder, r"in \d+ of \d+ categories checked, each row's shop is the mean of y .* in SCOPE"),
    ],
)
def test_finding_details_describe_artifact(frame, step, expected):
    (finding,) = audit_findings(**split_train_test(apply_step(step, frame, frame)))
    assert re.match(expected.replace("SCOPE", "train and test together"), finding["details"][0])


def test_finding_names_pooled_splits(frame):
    scaled = apply_step(fit_standard_scaler, frame[:TRAIN_SIZE], frame)
    (finding,) = audit_findings(train=scaled[:800], validation=scaled[800:TRAIN_SIZE], test=scaled[TRAIN_SIZE:])
    assert finding["splits"] == ["train", "validation"]


def test_columns_resembling_transforms_are_not_reported(frame, rng):
    day = frame.index // 20
    untransformed = frame.assign(
        day=day,
        within_day=frame.groupby(day).m1.transform(lambda values: (values - values.mean()) / values.std(ddof=0)),
        drawn=rng.normal(size=ROW_COUNT),
        design=np.tile([-1.5, -0.5, 0.5, 1.5], ROW_COUNT // 4),
        wave=np.cos(2 * np.pi * (frame.index + 1) / ROW_COUNT),
        ratio=rng.binomial(trials := rng.integers(2, 12, ROW_COUNT), 0.5) / trials,
        hours=np.where(rng.random(ROW_COUNT) < 0.4, 40, rng.integers(20, 61, ROW_COUNT)),
        true_rate=frame.shop.map(dict(enumerate(rng.uniform(0.1, 0.2, 60)))),
    )
    assert audit_findings(**split_train_test(untransformed)) == []


def resample_minority(rows, rng, max_step):
    """Apply SMOTE to balance the classes. With `max_step` 0, the new rows are duplicates."""
    minority = rows.loc[rows.y == 1, MEASUREMENTS].to_numpy()
    synthetic_count = len(rows) - 2 * len(minority)
    neighbors = np.argsort(((minority[:, None] - minority) ** 2).sum(axis=2), axis=1)[:, 1:6]
    start = rng.integers(0, len(minority), synthetic_count)
    end = neighbors[start, rng.integers(0, 5, synthetic_count)]
    synthetic = minority[start] + max_step * rng.random((synthetic_count, 1)) * (minority[end] - minority[start])
    return pd.concat([rows[[*MEASUREMENTS, "y"]], pd.DataFrame(synthetic, columns=MEASUREMENTS).assign(y=1)])


@pytest.mark.parametrize("save_format", SAVE_FORMATS)
@pytest.mark.parametrize(("step", "max_step"), [("interpolated", 1), ("copied", 0)])
def test_oversampling_is_reported_only_before_split(frame, rng, step, max_step, save_format):
    splits = split_train_test(
        SAVE_FORMATS[save_format](resample_minority(frame, rng, max_step).sample(frac=1, random_state=0))
    )
    (finding,) = audit_findings(**splits)
    assert (finding["severity"], finding["evidence"]["step"]) == ("error", step)
    assert 0.8 * splits["test"].y.sum() < finding["count"] <= splits["test"].y.sum()
    train = SAVE_FORMATS[save_format](resample_minority(frame[:TRAIN_SIZE], rng, max_step))
    assert audit_findings(train=train, test=SAVE_FORMATS[save_format](frame[TRAIN_SIZE:][train.columns])) == []


def test_grid_and_dependent_columns_are_not_reported_as_smote(frame, rng):
    grid = pd.DataFrame(rng.integers(0, 6, (ROW_COUNT, 3)) / np.pi).add_prefix("g").assign(y=frame.y)
    line = pd.DataFrame({"celsius": frame.m1, "fahrenheit": frame.m1 * 1.8 + 32, "y": frame.y})
    assert audit_findings(**split_train_test(grid)) == audit_findings(**split_train_test(line)) == []


def test_overflowing_target_causes_no_internal_error(frame):
    assert audit_findings(**split_train_test(frame.assign(y=frame.m0 * 1e300))) == []


def test_year_of_balanced_panel_is_not_target_encoding(rng):
    years, sizes = np.repeat(np.arange(1960, 2020), 40), np.tile(rng.lognormal(0, 1.5, 40), 60)
    frame = pd.DataFrame({"year": years, "y": sizes * (years - 1950)}).sample(frac=1, random_state=rng)
    report = leakcheck.audit(train=frame[:1800], test=frame[1800:], target="y", select="supervised-step-on-held-out")
    assert not report.findings
