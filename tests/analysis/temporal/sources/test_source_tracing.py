"""`look-ahead` on features that were computed from the spec's `sources`."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from support.events import DAY, START, aggregate_orders, declare_orders, generate_orders

import leakcheck
from leakcheck.analysis.temporal.sources.aggregates import build_range_query


def audit_rows(rows, orders, settings=frozendict(), **keys):
    report = leakcheck.audit(train=rows, select="look-ahead", **(declare_orders(orders, **settings) | keys))
    assert not report.faults
    return report


def get_definitions(report):
    return {finding.columns[0]: finding.evidence["definition"] for finding in report.findings}


def get_flagged(report, feature):
    return sorted(report.rows.row[report.rows.reason == feature] - 1)


def list_verified(report):
    [coverage] = report.to_dict()["coverage"]
    return [detail for examined in coverage["examined"] for detail in examined.get("details", ())]


def compute_features(rows, orders, end):
    aggregate = partial(aggregate_orders, rows, orders, end=end)
    return {
        "spend": aggregate("amount", "sum", -30).fillna(0).round(1),
        "refunds": aggregate("amount", "count", -90, query="status == 'refunded'"),
        "active": aggregate("amount", "count", -14).notna(),
        "log_mean": np.log1p(aggregate("amount", "mean", -60)).fillna(-1),
        "largest": aggregate("amount", "max", -45),
        "state": aggregate("status", "last"),
        "recency": (rows.cutoff - aggregate("at", "max")).dt.days.fillna(999),
    }


def test_definitions_and_late_rows_are_recovered(rng):
    rows, orders = generate_orders(rng)
    features, valid = compute_features(rows, orders, 14), compute_features(rows, orders, 0)
    report = audit_rows(rows.assign(**features), orders)
    window = "from {} days before cutoff to 14 days after".format
    assert get_definitions(report) == {
        "spend": f"equals sum(orders.amount) {window(30)}",
        "refunds": f"equals count(orders where status is refunded) {window(90)}",
        "active": f"equals any(orders) {window(14)}",
        "log_mean": f"equals log1p(mean(orders.amount)) {window(60)}",
        "largest": f"equals max(orders.amount) {window(45)}",
        "state": "equals last(orders.status) up to 14 days after cutoff",
        "recency": "equals the time since last(orders.at) up to 14 days after cutoff",
    }
    for name, values in features.items():
        assert get_flagged(report, name) == list(rows.index[values.notna() & (values != valid[name])]), name
    assert "read, not yet available" in report.to_html()


def test_past_features_are_listed_and_predictors_are_not_checked(rng):
    rows, orders = generate_orders(rng)
    future_count = aggregate_orders(rows, orders, "amount", "count", 0, 60).fillna(0)
    table = rows.assign(
        **compute_features(rows, orders, 0),
        stale=aggregate_orders(rows, orders, "amount", "sum", -90, -30),
        forecast=future_count + rng.choice([-1, 0, 1], len(rows), p=[0.15, 0.7, 0.15]),
    )
    report = audit_rows(table, orders)
    assert not report.findings
    assert [detail.split()[0] for detail in list_verified(report)] == list(table.columns[2:-1])
    assert ("forecast",) in [skipped.columns for skipped in report.skipped]
    assert "look-ahead" not in report.to_dict()["passed"]


def test_state_that_events_repeat_is_not_a_leak(rng):
    """A customer's plan at the cutoff often shows first in a later order."""
    rows, orders = generate_orders(rng, 400, 1)
    changed_at, plans = START + rng.integers(100, 350, 400) * DAY, rng.uniform(5, 500, (2, 400)).round(2)
    orders["plan"] = np.where(orders["at"] < changed_at[orders.customer], *plans[:, orders.customer])
    table = rows.assign(plan=np.where(rows.cutoff < changed_at, *plans))
    assert not audit_rows(table, orders[["customer", "at", "plan"]]).findings


def test_rare_leak_is_found_in_any_partitioning(rng):
    rows, orders = generate_orders(rng, 300, 20)
    valid, leaky = (aggregate_orders(rows, orders, "amount", "sum", -30, end).fillna(0) for end in (0, np.inf))
    table = rows.assign(spend=valid.mask(rows.index % 200 == 0, leaky))
    for limits in ({}, {"partition_rows": 2000, "keys_per_bucket": 5000}):
        report = audit_rows(table, orders[["customer", "at", "amount"]], limits=limits)
        assert get_flagged(report, "spend") == list(rows.index[table.spend != valid])


def test_available_at_exposes_late_arrivals(rng):
    rows, orders = generate_orders(rng)
    orders = orders.drop(columns="status").assign(loaded=orders["at"] + rng.integers(0, 12, len(orders)) * DAY)
    backfilled, valid = (
        aggregate_orders(rows, orders, "amount", "sum", -30, 0, query).fillna(0) for query in (None, "loaded <= cutoff")
    )
    report = audit_rows(rows.assign(backfilled=backfilled, valid=valid), orders, {"available_at": "loaded"})
    assert list(get_definitions(report)) == ["backfilled"]
    assert get_flagged(report, "backfilled") == list(rows.index[backfilled != valid])
    assert list_verified(report)[0].endswith("as available at cutoff")


def test_export_date_with_composite_key_time_zones_and_second_source(rng):
    rows, orders = generate_orders(rng)
    rows["spend"] = aggregate_orders(rows, orders[orders["at"] < "2023-11-15"], "amount", "sum")
    rows = rows.assign(cutoff=rows.cutoff.dt.tz_localize("UTC"), shop=rows.customer % 7, customer=rows.customer // 7)
    orders["at"] = orders["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    orders = orders.assign(store=orders.customer % 7, customer=(orders.customer // 7).map("{:04}".format))
    key = {"key": {"customer": "customer", "store": "shop"}, "time": "at"}
    visits = orders[["customer", "store"]].assign(at=orders["at"].sample(frac=1, random_state=0).array)
    report = audit_rows(rows, orders, sources={"visits": {"path": visits, **key}, "orders": {"path": orders, **key}})
    assert get_definitions(report) == {"spend": "equals sum(orders.amount) up to 2023-11-15 UTC"}


def test_events_are_late_only_after_the_day_of_a_date(rng):
    rows, orders = generate_orders(rng)
    rows["cutoff"] = rows.cutoff.dt.normalize()
    same_day, next_day = (aggregate_orders(rows, orders, "amount", "sum", -30, end).fillna(0) for end in (1, 2))
    report = audit_rows(rows.assign(same_day=same_day, next_day=next_day), orders)
    assert list(get_definitions(report)) == ["next_day"]
    assert get_flagged(report, "next_day") == list(rows.index[same_day != next_day])
    [skipped] = [skipped for skipped in report.skipped if "add the time to cutoff" in skipped.reason]
    assert skipped.columns == ("same_day",)
    assert list_verified(report)[0].endswith("to cutoff, including events later that day")


def test_median_and_filters_on_a_range_or_one_of_many_levels(rng):
    rows, orders = generate_orders(rng)
    orders["product"] = [f"p{code}" for code in rng.integers(0, 40, len(orders))]
    orders["rating"] = rng.integers(1, 6, len(orders))
    aggregate = partial(aggregate_orders, rows, orders, "amount")
    table = rows.assign(
        median=aggregate("median", -60, 14),
        product_spend=aggregate("sum", query="product == 'p7'").fillna(0),
        good_count=aggregate("count", query="rating >= 4").fillna(0),
    )
    assert get_definitions(audit_rows(table, orders)) == {
        "median": "equals median(orders.amount) from 60 days before cutoff to 14 days after",
        "product_spend": "equals sum(orders.amount where product is p7) over all time",
        "good_count": "equals count(orders where rating is at least 4) over all time",
    }


def test_calendar_period_is_a_leak_unless_it_ends_at_the_time(rng):
    rows, orders = generate_orders(rng)
    aggregate = partial(aggregate_orders, rows, orders, "amount", "sum", query="at.dt.month == cutoff.dt.month")
    report = audit_rows(rows.assign(whole=aggregate().fillna(0), to_date=aggregate(end=0).fillna(0)), orders)
    assert list(get_definitions(report)) == ["whole"]
    assert list_verified(report) == [
        "to_date equals sum(orders.amount) from the start of the month of cutoff to cutoff"
    ]


def test_count_that_ends_hours_late_is_reported_but_one_with_unrelated_errors_is_not(rng):
    rows, orders = generate_orders(rng)
    past, late = (aggregate_orders(rows, orders, "amount", "count", -30, end).fillna(0) for end in (0, 0.5))
    report = audit_rows(rows.assign(late=late, incomplete=past + rng.permutation(late - past)), orders)
    assert list(get_definitions(report)) == ["late"]


def test_feature_that_reads_the_target_event_is_a_warning(rng):
    _, orders = generate_orders(rng, 30)
    rows = orders.rename(columns={"at": "cutoff", "amount": "y"}).drop(columns="status")
    means = {
        name: aggregate_orders(rows, orders, "amount", "mean", -30, end) for name, end in (("own", 1e-6), ("lag", 0))
    }
    [finding] = audit_rows(rows.assign(**means), orders, target="y").findings
    assert (finding.severity, finding.columns) == ("warning", ("own",))


def test_ties_that_coincide_with_the_target_are_a_note(rng):
    rows, orders = generate_orders(rng)
    rows["y"] = rng.integers(0, 2, len(rows))
    orders = pd.concat([orders, rows[rows.y == 1].rename(columns={"cutoff": "at"})])[["customer", "at"]]
    rows["lab_at"] = rows.cutoff - (1 - rows.y) * DAY
    keys = declare_orders(orders) | {"target": "y", "feature_times": {"x": "lab_at"}}
    table = rows.assign(x=rng.normal(size=len(rows)))
    findings = leakcheck.audit(train=table, select=["look-ahead", "feature-after-prediction"], **keys).findings
    assert {(finding.rule, finding.severity) for finding in findings} == {
        ("look-ahead", "note"),
        ("feature-after-prediction", "note"),
    }
    assert all("in 100% of the rows where y is 1, and in 0% of the others" in finding.message for finding in findings)


@pytest.mark.parametrize(
    ("aggregate", "function"),
    [*((name, name) for name in ("sum", "mean", "median", "std", "min", "max")), ("distinct", "nunique")],
)
def test_range_query_equals_pandas(rng, aggregate, function):
    values = rng.integers(0, 12, 130) / 10
    starts, ends = np.sort(rng.integers(0, 131, (2, 150)), axis=0)
    expected = [getattr(pd.Series(values[start:end]), function)() for start, end in zip(starts, ends, strict=True)]
    np.testing.assert_allclose(build_range_query(aggregate, values)(starts, ends), expected, atol=1e-9)
