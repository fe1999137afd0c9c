"""The spellings of a time bound in each SQL dialect, and of window frames."""

from pathlib import Path

import pytest

import leakcheck

SPEC = """\
target: churned
time: cutoff
outcome_time: label_end
horizon: P7D
code: [features.sql]
sources: {orders: {key: customer_id, time: ordered_at}}
"""
BOUNDS_BY_SEVERITY = {
    None: """
        o.ordered_at <= l.cutoff
        l.cutoff > o.ordered_at
        not (o.ordered_at >= l.cutoff)
        ordered_at < cutoff
        O."ORDERED_AT" < L.Cutoff
        o.ordered_at between l.cutoff - interval '90 days' and l.cutoff
        l.cutoff between o.ordered_at and o.ordered_at + interval 30 day
        o.ordered_at + interval '1' day <= l.cutoff
        o.ordered_at < l.cutoff - 7
        o.ordered_at < l.cutoff + interval '-1 day'
        o.ordered_at < l.cutoff - '3 days'::interval
        o.ordered_at < l.cutoff - 2 * interval '1 week'
        o.ordered_at < l.cutoff - l.gap * interval '1 day'
        o.ordered_at < l.cutoff - interval '{{ var("gap") }} days'
        o.ordered_at::date <= l.cutoff::date
        date(o.ordered_at) < date(l.cutoff)
        date_trunc('month', o.ordered_at) < date_trunc('month', l.cutoff)
        o.ordered_at < date_trunc(l.cutoff, month)
        datediff(day, o.ordered_at, l.cutoff) between 0 and 30
        datediff('day', o.ordered_at, l.cutoff) > 0
        datediff(l.cutoff, o.ordered_at) >= 1
        datediff(dd, l.cutoff, o.ordered_at) < 0
        date_diff(l.cutoff, o.ordered_at, day) between 1 and 90
        date_diff('day', l.cutoff, o.ordered_at) between -90 and -1
        timestampdiff(hour, o.ordered_at, l.cutoff) >= 0
        timestamp_diff(o.ordered_at, l.cutoff, second) < 0
        months_between(l.cutoff, o.ordered_at) between 0 and 3
        julianday(l.cutoff) - julianday(o.ordered_at) between 0 and 30
        extract(epoch from l.cutoff - o.ordered_at) / 86400 > 0
        date_part('day', l.cutoff - o.ordered_at) >= 1
        l.cutoff - o.ordered_at between interval '0 days' and interval '30 days'
        o.ordered_at < dateadd(day, -1, l.cutoff)
        o.ordered_at < date_sub(l.cutoff, interval 1 day)
        o.ordered_at < date_add('day', -1, l.cutoff)
        o.ordered_at < date_sub(l.cutoff, 1)
        o.ordered_at < add_months(l.cutoff, -1)
        o.ordered_at < date(l.cutoff, '-7 days')
        o.ordered_at < least(l.cutoff, l.closed_at)
        greatest(o.ordered_at, o.paid_at) < l.cutoff
        (o.ordered_at < l.cutoff or o.ordered_at is null)
        (o.ordered_at < l.cutoff - 30 or o.ordered_at between l.cutoff - 7 and l.cutoff)
        o.ordered_at at time zone 'UTC' < l.cutoff
        o.ordered_at < '2024-01-01' and l.cutoff >= '2024-01-01'
        [o].[ordered_at] < [l].[cutoff]
        `o`.`ordered_at` < `l`.`cutoff` and o.status = "paid"
        o.ordered_at < l.cutoff and o.amount > %(minimum)s and o.shop = :shop and o.kind = ?
        o.ordered_at < {{ dbt.dateadd('day', -1, 'l.cutoff') }}
    """,
    "error": """
        true
        o.status = 'paid' and o.amount > 0
        o.ordered_at > l.cutoff
        o.ordered_at >= '2020-01-01'
        o.ordered_at >= l.signup_date
        o.ordered_at <= current_date
        o.ordered_at < getdate()
        o.ordered_at < l.label_end
        o.ordered_at is not null
        extract(dow from o.ordered_at) = 0
        (o.ordered_at < l.cutoff or o.status = 'open')
        o.ordered_at not between l.cutoff - 30 and l.cutoff
        o.ordered_at between l.cutoff - interval '30 days' and l.cutoff + interval '30 days'
        o.ordered_at - interval 1 hour < l.cutoff
        o.ordered_at < l.cutoff + 7
        o.ordered_at < l.cutoff - interval '-1 day'
        datediff(day, o.ordered_at, l.cutoff) <= 30
        datediff(day, l.cutoff, o.ordered_at) between 0 and 30
        datediff(o.ordered_at, l.cutoff) between 0 and 30
        date_diff(l.cutoff, o.ordered_at, day) < 90
        abs(date_diff('day', o.ordered_at, l.cutoff)) <= 30
        l.cutoff - o.ordered_at < interval '30 days'
        julianday(l.cutoff) - julianday(o.ordered_at) <= 30
        o.ordered_at < dateadd(month, 1, l.cutoff)
        o.ordered_at < date_add(l.cutoff, interval 7 day)
        o.ordered_at < date_add(l.cutoff, 7)
        o.ordered_at < date(l.cutoff, '+7 days')
        o.ordered_at <= last_day(l.cutoff) and o.ordered_at > l.cutoff
        o.ordered_at >= l.cutoff - interval '{{ var("window") }} days'
        o.ordered_at >= l.cutoff - make_interval(days => 30)
        date_trunc('month', o.ordered_at) = date_trunc('month', l.cutoff)
        o.ordered_at < '2024-02-01' and l.cutoff = '2024-01-01'
    """,
    "warning": """
        o.ordered_at < l.cutoff + interval '{{ var("days") }} days'
        date_trunc('month', o.ordered_at) <= l.cutoff
    """,
    "note": """
        o.ordered_at < '2024-01-01'
        o.ordered_at < :as_of
        o.ordered_at < l.window_end
        o.shipped_at < l.cutoff
        year(o.ordered_at) < year(l.cutoff)
        is_known(o.ordered_at, l.cutoff)
        {{ point_in_time('o', 'l') }}
        o.amount > 0 {{ point_in_time('o', 'l') }}
    """,
}
WINDOWS_BY_RULE = {
    None: """
        lag(amount) over (partition by customer_id order by ordered_at)
        lead(amount) over (partition by customer_id order by ordered_at desc)
        lead(amount, -1) over (order by cutoff)
        lag(churned, 2) over (partition by customer_id order by ordered_at)
        sum(amount) over (partition by customer_id order by ordered_at)
        sum(amount) over (order by customer_id, ordered_at rows 3 preceding)
        sum(amount) over (order by ordered_at desc rows between 1 following and 5 following)
        sum(amount) over (partition by customer_id, ordered_at)
        sum(amount) over (partition by date(ordered_at) order by ordered_at)
        sum(amount) over (partition by customer_id order by order_id)
        row_number() over (partition by customer_id order by ordered_at)
        first_value(amount) over (order by ordered_at rows between unbounded preceding and unbounded following)
        last_value(amount ignore nulls) over (partition by customer_id order by ordered_at)
        avg(churned) over (order by ordered_at rows between unbounded preceding and 1 preceding)
        avg(churned) over (order by ordered_at rows unbounded preceding exclude current row)
        avg(churned) over (order by ordered_at range between interval 30 day preceding and interval 7 day preceding)
        sum(churned) over (partition by customer_id order by ordered_at) - churned
        avg(amount) over past
        ordered_at - min(ordered_at) over (partition by customer_id)
        row_number() over ()
        dense_rank() over (order by customer_id)
    """,
    "look-ahead": """
        lead(amount) over (partition by customer_id order by ordered_at)
        lead(churned) over past
        lag(amount, -1) over (order by cutoff)
        count(*) over (partition by customer_id)
        amount / avg(amount) over ()
        max(ordered_at) over (partition by customer_id)
        avg(amount) over (partition by shop_id)
        sum(amount) over (partition by date_trunc('month', ordered_at))
        sum(amount) over (partition by customer_id order by ordered_at desc)
        avg(amount) over (order by ordered_at rows between 3 preceding and 3 following)
        avg(amount) over (past range between current row and interval 1 day following)
        last_value(amount) over (order by ordered_at rows between unbounded preceding and unbounded following)
        first_value(amount) over (partition by customer_id order by ordered_at desc)
        row_number() over (partition by customer_id order by ordered_at desc)
        rank() over (partition by customer_id order by amount desc)
        ntile(4) over (order by ordered_at)
        sum(churned) over (partition by customer_id) - churned
        avg(churned) over (order by ordered_at range between interval 30 day preceding and interval 1 day preceding)
    """,
    "target-in-features": """
        avg(churned) over (partition by shop_id)
        avg(churned::int) over (order by ordered_at rows between 6 preceding and current row)
        sum(case when churned then 1 else 0 end) over past
        lag(churned, 0) over past
        churned * amount
    """,
}


def list_cases(lines_by_outcome):
    return [(line.strip(), outcome) for outcome, text in lines_by_outcome.items() for line in text.strip().split("\n")]


def check_query(query):
    Path("leakcheck.yaml").write_text(SPEC)
    Path("features.sql").write_text(query)
    report = leakcheck.check("features.sql", select=["look-ahead", "target-in-features", "unparsed-code"])
    return [(finding.rule, finding.severity) for finding in report.findings]


@pytest.mark.parametrize(("condition", "severity"), list_cases(BOUNDS_BY_SEVERITY))
def test_join_condition_has_expected_severity(condition, severity):
    query = f"""
        select l.customer_id, l.cutoff, l.churned, sum(o.amount) as spend
        from labels l left join orders o on o.customer_id = l.customer_id and {condition}
        group by 1, 2, 3
    """
    assert check_query(query) == ([("look-ahead", severity)] if severity else [])


@pytest.mark.parametrize(("window", "rule"), list_cases(WINDOWS_BY_RULE))
@pytest.mark.parametrize("table", ["orders", "history"])
def test_window_is_reported_under_expected_rule(window, rule, table):
    query = f"""
        select customer_id, ordered_at as cutoff, churned, {window} as feature
        from {table} window past as (partition by customer_id order by ordered_at)
    """
    assert check_query(query) == ([(rule, "error")] if rule else [])
