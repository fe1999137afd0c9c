"""Strong features that `target-proxy` must accept, each beside a similar leak that it must report."""

import numpy as np
import pandas as pd
import pytest

import leakcheck


def list_proxy_columns(frame, target="y", **keys):
    report = leakcheck.audit(train=frame.sample(frac=1, random_state=0), target=target, select="target-proxy", **keys)
    assert not report.faults
    return {finding.columns[0] for finding in report.findings if finding.severity == "warning"}


def build_series_table(rng, row_count=300):
    """Return random walks with a common drift, and no time column."""
    return pd.DataFrame(rng.normal(0.6, 2, (row_count, 4)).cumsum(axis=0), columns=["a", "b", "c", "y"])


def test_shared_trend_without_time_column_is_not_proxy(rng):
    frame = build_series_table(rng)
    assert frame.corr("spearman").y.drop("y").max() > 0.98
    frame["late_series"] = np.where(frame.index < 100, np.nan, rng.normal(size=len(frame)))
    frame["noisy_y"] = frame.y + rng.normal(0, 3, len(frame))
    assert list_proxy_columns(frame) == {"noisy_y"}


def test_proxies_do_not_explain_each_other_or_their_repeated_rows(rng):
    y = rng.normal(size=150)
    frame = pd.DataFrame({"y": y, "first": y + rng.normal(0, 0.1, 150), "second": y + rng.normal(0, 0.1, 150)})
    frame["rescaled"] = frame["first"] * 1.2
    assert list_proxy_columns(pd.concat([frame] * 3)) == {"first", "second", "rescaled"}


def test_proxy_with_systematic_error_is_reported(rng):
    frame = pd.DataFrame({"y": rng.gamma(4, 50, 200), "tax_rate": rng.uniform(0, 0.2, 200)})
    assert list_proxy_columns(frame.assign(total=frame.y * (1 + frame.tax_rate + rng.normal(0, 0.01, 200)))) == {
        "total"
    }


def test_lag_in_undeclared_panel_is_not_proxy(rng):
    walks = np.arange(8) * 4 + rng.normal(size=(31, 8)).cumsum(axis=0)
    frame = pd.DataFrame({"year": np.repeat(np.arange(1990, 2020), 8), "state": np.tile(list("abcdefgh"), 30)})
    frame = frame.assign(y=walks[1:].ravel(), lag=walks[:-1].ravel()).sample(frac=0.75, random_state=rng)
    assert frame.y.corr(frame.lag, "spearman") > 0.98
    assert list_proxy_columns(frame) == set()
    assert list_proxy_columns(frame.assign(lag=frame.y + rng.normal(size=len(frame)))) == {"lag"}


def test_proxy_of_group_attribute_is_not_lagged_target(rng):
    subjects = pd.DataFrame({"subject": range(80), "y": rng.normal(size=80)})
    frame = subjects.loc[subjects.index.repeat(3)].assign(day=np.tile([1, 2, 3], 80))
    frame["noisy_y"] = frame.y + rng.normal(0, 0.05, len(frame))
    assert list_proxy_columns(frame, group="subject", time="day") == {"noisy_y"}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["gdp_1960", "gdp_2019", "gdp_2020"], set()),
        (["gdp_1960", "gdp_2021", "gdp_2020"], {"gdp_2021"}),
        (["x7", "x2019", "x2020"], {"x2019"}),
    ],
)
def test_target_of_earlier_year_is_not_proxy(rng, names, expected):
    y = rng.normal(size=100)
    frame = pd.DataFrame(np.column_stack([rng.normal(size=100), y + rng.normal(0, 0.1, 100), y]), columns=names)
    assert list_proxy_columns(frame, names[-1]) == expected


def test_range_of_common_effect_is_not_leaking_segment(rng):
    is_large_species, is_male = rng.random((2, 400)) < 0.5
    frame = pd.DataFrame({"species": np.where(is_large_species, "large", "small"), "y": is_male})
    assert list_proxy_columns(frame.assign(mass=1.0 * is_large_species + is_male + rng.normal(0, 0.2, 400))) == set()
    mass = rng.normal(size=400)
    assert list_proxy_columns(frame.assign(mass=mass, y=np.where(mass > 0.3, is_large_species, is_male))) == {"species"}


def test_usual_value_of_class_with_few_other_values_is_not_imputed():
    seats = np.concatenate([np.arange(100, 330, 3), [213] * 9, [150, 170, 260, 280, 300, 437], [435] * 60])
    assert list_proxy_columns(pd.DataFrame({"seats": seats, "y": np.arange(len(seats)) >= len(seats) - 66})) == set()


def test_one_of_several_sizes_is_not_proxy(rng):
    size, shape = rng.normal(size=(2, 400))
    frame = pd.DataFrame({"length": size + 0.13 * shape, "width": size - 0.3 * shape, "y": size})
    frame += rng.normal(0, 0.05, frame.shape)
    # Unrelated columns keep nearest neighbors from explaining the column as a shared trend.
    frame[list("abcdef")] = rng.normal(size=(400, 6))
    assert list_proxy_columns(frame) == set()
    assert list_proxy_columns(frame.drop(columns="width")) == {"length"}


def test_column_computed_from_proxy_is_no_sibling(rng):
    frame = pd.DataFrame({"y": rng.normal(size=400)})
    frame["noisy_y"] = frame.y + rng.normal(0, 0.15, 400)
    assert list_proxy_columns(frame.assign(score=frame.noisy_y + rng.normal(0, 0.25, 400))) == {"noisy_y"}


@pytest.mark.parametrize(("youngest_adult_rate", "expected"), [(0, set()), (0.6, {"income"})])
def test_missing_below_age_is_proxy_only_with_discontinuity(rng, youngest_adult_rate, expected):
    age = rng.uniform(0, 80, 600)
    frame = pd.DataFrame({"age": age, "income": np.where(age < 15, np.nan, rng.gamma(2, 9, 600))})
    rates = np.where(age < 15, 0, np.clip((age - 15) / 40, youngest_adult_rate, 0.7))
    assert list_proxy_columns(frame.assign(y=rng.random(600) < rates)) == expected


def test_missingness_that_follows_category_is_not_proxy_of_measurement(rng):
    is_large, is_recorded = rng.random((2, 400)) < [[0.6], [0.7]]
    frame = pd.DataFrame({"species": np.where(is_large, "large", "small"), "y": is_large + rng.normal(0, 0.22, 400)})
    frame["wing"] = np.where(is_large & is_recorded, rng.normal(size=400), np.nan)
    assert list_proxy_columns(frame) == set()
    assert list_proxy_columns(frame.drop(columns="species")) == {"wing"}


def test_two_rising_series_alone_are_not_proxies(rng):
    frame = pd.DataFrame(rng.normal(1, 0.9, (150, 2)).cumsum(axis=0), columns=["prices", "y"])
    assert frame.y.corr(frame.prices, "spearman") > 0.999
    assert list_proxy_columns(frame) == set()


@pytest.mark.parametrize("transform", [np.sqrt, np.log1p, np.round, lambda y: np.tanh(y / 5), lambda y: y.clip(2)])
@pytest.mark.parametrize("row_count", [150, 2000])
def test_transformed_noisy_copy_is_proxy(rng, transform, row_count):
    y = rng.gamma(3, 3, row_count)
    assert list_proxy_columns(pd.DataFrame({"y": y, "k": transform(y * rng.normal(1, 0.03, row_count))})) == {"k"}


@pytest.mark.parametrize(("row_count", "expected"), [(40, set()), (2000, {"k"})])
def test_borderline_correlation_needs_many_rows(rng, row_count, expected):
    y = np.linspace(0, 1, row_count)
    frame = pd.DataFrame({"y": y, "k": y + rng.normal(0, 0.052, row_count)})
    assert frame.y.corr(frame.k, "spearman") > 0.98
    assert list_proxy_columns(frame) == expected
