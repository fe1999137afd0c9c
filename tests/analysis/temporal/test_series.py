"""Features that are traced to windows, shifts and calendar statistics of the table itself."""

import numpy as np
import pandas as pd
import pytest

import leakcheck

RULES = ["look-ahead", "target-in-features"]


@pytest.fixture
def without_impact(monkeypatch):
    """Skip the model fits of score inflation, for speed."""
    monkeypatch.setattr("leakcheck.checks.data.series_leaks.estimate_feature_impact", lambda *_: None)


def generate_sales(rng, store_count=3, day_count=120):
    stores, days = np.divmod(np.arange(store_count * day_count), day_count)
    return pd.DataFrame(
        {
            "store": [f"s{store}" for store in stores],
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D"),
            "y": (100 + 20 * stores + rng.normal(0, 10, len(days))).round(2),
            "visits": rng.normal(500, 40, len(days)).round(),
        }
    )


def transform_by_store(table, function, column="y"):
    return table.groupby("store")[column].transform(function).round(3)


def audit_table(table, select=RULES, **keys):
    is_train = table.day <= table.day.quantile(0.8)
    keys = {"group": "store", "time": "day", "predicts": "later-period", "target": "y"} | keys
    return leakcheck.audit(train=table[is_train], test=table[~is_train], select=select, **keys).to_dict()


def list_claims(result):
    return [(finding["rule"], finding["severity"], finding["message"]) for finding in result["findings"]]


@pytest.mark.parametrize(
    ("function", "rule", "expected"),
    [
        (lambda y: y.rolling(7).mean(), RULES[1], "equals the mean of y over this row and the 6 before it"),
        (lambda y: y.rolling(9).median(), RULES[1], "equals the median of y over this row and the 8 before it"),
        (lambda y: y.rolling(5).std() * 3, RULES[1], "is a rescaling of the standard deviation of y"),
        (lambda y: np.sqrt(y.rolling(4).max() - 60), RULES[1], "is a monotone function of the maximum of y"),
        (lambda y: np.log(y).rolling(6).sum() / y.std(), RULES[1], "a statistic of y over this row and the 5 before"),
        (lambda y: y.ewm(span=12).mean(), RULES[1], "exponentially weighted mean (span 12)"),
        (lambda y: y.expanding().mean(), RULES[1], "equals the mean of y over this row and all before it"),
        (lambda y: y.cumsum(), RULES[1], "the sum of y over this row and all before it"),
        (lambda y: y.diff(2), RULES[1], "equals this row's y minus y 2 rows earlier"),
        (lambda y: y.shift(-3), RULES[0], "equals y 3 rows later"),
    ],
)
@pytest.mark.usefixtures("without_impact")
def test_definition_is_recovered_after_first_rows_are_dropped(rng, function, rule, expected):
    table = generate_sales(rng)
    table["leak"] = transform_by_store(table, function)
    [claim] = list_claims(audit_table(table[table.day >= "2023-01-15"].sample(frac=1, random_state=0)))
    assert claim[:2] == (rule, "error")
    assert expected in claim[2]
    assert claim[2].endswith("within store")


@pytest.mark.parametrize("kind", ["walk", "trend", "periodic", "binary"])
def test_valid_features_pass(rng, kind):
    table = generate_sales(rng)
    noise, days = rng.normal(size=len(table)), table.day.dt.day_of_year
    targets = {"walk": noise.cumsum(), "trend": 2 * days + noise / 2, "periodic": days % 7, "binary": 1 * (noise > 0)}
    table["y"] = np.round(targets[kind], 2)
    table = table.assign(
        lag=transform_by_store(table, lambda y: y.shift(7)),
        mean=transform_by_store(table, lambda y: y.shift(1).rolling(7).mean()),
        smoothed=transform_by_store(table, lambda y: y.shift(1).ewm(span=10).mean()),
        shifted=transform_by_store(table, lambda visits: visits.shift(3), "visits"),
        trailing=transform_by_store(table, lambda visits: visits.rolling(7).mean(), "visits"),
        day_number=days,
        day_of_month=table.day.dt.day,
        month_end=1 * table.day.dt.is_month_end,
    )
    assert audit_table(table)["passed"] == RULES


@pytest.mark.parametrize("kind", ["weekly", "signed", "rare"])
@pytest.mark.usefixtures("without_impact")
def test_definitions_are_recovered_where_directions_are_ambiguous(rng, kind):
    table = generate_sales(rng, 1, 600)
    noise, days = rng.normal(size=len(table)), np.arange(len(table))
    weekly = (100 + 30 * np.sin(days * 2 * np.pi / 7) + noise / 3).round(2)
    table["y"] = y = pd.Series({"weekly": weekly, "signed": noise.round(2), "rare": 1 * (noise > 1.8)}[kind])
    expected = {
        "weekly": lambda: {
            "equals the maximum of y over this row and the 12 before": y.rolling(13).max(),
            "equals the median of y over this row and the 4 before": y.rolling(5).median(),
            "equals the standard deviation of y over this row and the 76 before": y.rolling(77).std(),
            "equals the mean of log1p(y) over this row and the 3 before": np.log1p(y).rolling(4).mean(),
            "is the logarithm of the exponentially weighted mean (span 9)": np.log1p(y.ewm(span=9).mean()),
        },
        "signed": lambda: {
            "this row's y divided by y 7 rows earlier": y.pct_change(7).replace([np.inf, -np.inf], np.nan)
        },
        "rare": lambda: {
            "equals the sum of y over this row and all before": y.cumsum(),
            "equals the maximum of y over this row and the 9 before": y.rolling(10).max(),
            "equals the exponentially weighted mean (span 4)": y.ewm(span=4).mean(),
            "y 1 row later minus this row's y": y.diff(-1),
        },
    }[kind]()
    table = table.assign(**{f"f{index}": values for index, values in enumerate(expected.values())})
    messages = sorted(claim[2] for claim in list_claims(audit_table(table, group=[])))
    assert [text for text, message in zip(expected, messages, strict=True) if text not in message] == []


@pytest.mark.parametrize("sign", [1, -1])
def test_opening_balance_passes(rng, sign):
    table = generate_sales(rng).assign(amount=lambda rows: rng.normal(40 * (sign < 0), 40, len(rows)).round(2))
    table["balance"] = 5000 + sign * transform_by_store(table, lambda amount: amount.cumsum() - amount, "amount")
    assert audit_table(table.assign(size=table.amount.abs()))["passed"] == RULES


@pytest.mark.usefixtures("without_impact")
@pytest.mark.parametrize("drops_last_rows", [False, True])
def test_forward_difference_of_random_walk_warns(rng, drops_last_rows):
    table = generate_sales(rng).assign(price=lambda rows: rng.normal(size=len(rows)).cumsum().round(2))
    table["leak"] = transform_by_store(table, lambda price: price.shift(-1) - price, "price")
    table = table.dropna(subset="leak") if drops_last_rows else table
    assert [claim[:2] for claim in list_claims(audit_table(table))] == [("look-ahead", "warning")]


@pytest.mark.usefixtures("without_impact")
def test_monthly_mean_is_reported_once(rng):
    table = generate_sales(rng, 6, 240)
    table["leak"] = table.groupby(["store", table.day.dt.month]).y.transform("mean").round(3)
    result = audit_table(table, [*RULES, "supervised-step-on-held-out"])
    assert [claim[0] for claim in list_claims(result)] == [RULES[1]]
    assert "leak is left to target-in-features" in str(result)


def test_running_statistics_of_seasonal_lag_pass(rng):
    table = generate_sales(rng)
    table["y"] = (100 + 30 * np.sin(table.day.dt.day_of_week) + rng.normal(0, 0.2, len(table))).round(2)
    table["total"] = transform_by_store(table, lambda y: y.cumsum().shift(7))
    table["smoothed"] = transform_by_store(table, lambda y: np.log1p(y.ewm(span=24).mean()).shift(7))
    assert audit_table(table)["passed"] == RULES


def test_day_number_is_no_cumulative_sum(rng):
    table = generate_sales(rng).assign(y=lambda rows: rows.y / 100 + 100, number=lambda rows: rows.day.dt.day_of_year)
    assert audit_table(table)["passed"] == RULES


@pytest.mark.usefixtures("without_impact")
def test_undeclared_key_is_inferred_despite_dropped_rows(rng):
    table = generate_sales(rng)
    table["leak"] = transform_by_store(table, lambda y: y.rolling(7).mean())
    [claim] = list_claims(audit_table(table.sample(frac=0.9, random_state=0), group=[]))
    assert claim[2] == "leak equals the mean of y over the 7 days up to and including this row, within store"


@pytest.mark.usefixtures("without_impact")
def test_duration_window_on_irregular_times(rng):
    table = generate_sales(rng, 1, 300)
    table["day"] = table.day[0] + pd.to_timedelta(rng.exponential(3600, 300).cumsum().round(), "s")
    table["leak"] = table.rolling("6h", on="day").y.sum().round(2)
    [claim] = list_claims(audit_table(table))
    assert "the sum of y over the 6 hours up to and including this row" in claim[2]


@pytest.mark.usefixtures("without_impact")
def test_weekday_mean_leaks_unless_learned_from_training_rows(rng):
    table = generate_sales(rng)
    cells = [table.store, table.day.dt.day_of_week]
    table["leak"] = table.y.groupby(cells).transform("mean").round(3)
    table["encoded"] = table.y.where(table.day <= table.day.quantile(0.8)).groupby(cells).transform("mean").round(3)
    [claim] = list_claims(audit_table(table))
    assert claim[2] == "leak equals the mean of y over all rows of the same weekday, within store"


@pytest.mark.usefixtures("without_impact")
def test_later_values_of_feature_warn_unless_known_in_advance(rng):
    table = generate_sales(rng)
    table["leak"] = transform_by_store(table, lambda visits: visits.rolling(5, center=True).mean(), "visits")
    assert [claim[:2] for claim in list_claims(audit_table(table))] == [("look-ahead", "warning")]
    assert audit_table(table, known_in_advance="visits")["passed"] == RULES


def test_horizon_rejects_only_shorter_lags(rng):
    table = generate_sales(rng)
    table["leak"], table["valid"] = (transform_by_store(table, lambda y, lag=lag: y.shift(lag)) for lag in (6, 7))
    [finding] = audit_table(table, horizon="P7D")["findings"]
    assert (finding["severity"], finding["columns"], finding["count"]) == ("error", ["leak"], table.leak.count())
    assert finding["price"]


def test_target_rules_leave_traced_feature_only_to_a_running_rule(rng):
    table = generate_sales(rng)
    table = table.assign(lag=transform_by_store(table, pd.Series.shift), leak=transform_by_store(table, pd.Series.diff))
    for select, expected in (([*RULES, "target-derived"], RULES[1]), (["target-derived"], "target-derived")):
        assert [claim[0] for claim in list_claims(audit_table(table.dropna(), select))] == [expected]


@pytest.mark.usefixtures("without_impact")
def test_sample_is_reported_and_independent_of_partitioning(rng):
    table = generate_sales(rng, 2, 2200)
    table["leak"] = transform_by_store(table, lambda y: y.rolling(7).mean())
    whole, partitioned = (
        audit_table(table, limits={"sample_rows": 300} | limits) for limits in ({}, {"partition_rows": 700})
    )
    assert whole["findings"] == partitioned["findings"]
    assert whole["findings"][0]["count"] is None
    assert "sampled rows" in whole["findings"][0]["details"][0]


@pytest.mark.usefixtures("without_impact")
def test_windows_are_found_throughout_long_horizon_and_far_from_the_row(rng):
    table = generate_sales(rng, 1, 1500)
    features = {
        "lagged_mean": table.y.shift(48).rolling(24).mean(),
        "lagged_std": table.y.shift(48).rolling(24).std(),
        "lagged_ewm": table.y.shift(3).ewm(span=10).mean(),
        "later_week": table.y.shift(-14).rolling(7).mean(),
        "two_years": table.y.rolling(730).mean(),
        "valid_mean": table.y.shift(60).rolling(24).mean(),
        "valid_ewm": table.y.shift(60).ewm(span=10).mean(),
    }
    findings = audit_table(table.assign(**features), horizon="P60D")["findings"]
    assert {name for finding in findings for name in finding["columns"]} == set(list(features)[:5])


def test_horizon_beyond_the_searched_offsets_is_skipped(rng):
    [skip] = audit_table(generate_sales(rng, 1, 200), horizon="P500D")["skipped"]
    assert "`horizon` spans 500 steps" in skip["reason"]


def test_untried_key_is_skipped_unless_table_is_one_regular_series(rng):
    table = generate_sales(rng, 1, 400).assign(store=rng.integers(0, 8, 400))
    assert audit_table(table, group=None)["passed"] == RULES
    table["day"] += pd.to_timedelta(rng.integers(0, 80_000, 400), "s")
    result = audit_table(table, group=None)
    assert not result["passed"]
    assert all("store" in skip["reason"] and "set `group`" in skip["reason"] for skip in result["skipped"])


def test_vector_features_are_skipped(rng):
    table = generate_sales(rng).assign(price=rng.normal(size=360), history=list(rng.normal(size=(360, 32))))
    [skip] = audit_table(table, select="look-ahead")["skipped"]
    assert "components of history" in skip["reason"]


def test_features_beyond_the_value_screen_are_skipped(rng, monkeypatch):
    monkeypatch.setattr("leakcheck.analysis.temporal.series.target_search.MAX_VALUE_SCREENED_FEATURES", 1)
    table = generate_sales(rng).assign(price=rng.normal(size=360), stock=rng.normal(size=360))
    [skip] = audit_table(table, select="target-in-features")["skipped"]
    assert "only by the directions" in skip["reason"]
