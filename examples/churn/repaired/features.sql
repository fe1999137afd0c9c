-- One row for each customer and cutoff. The dialect is SQLite.
with spending as (
    select l.customer_id, l.cutoff, round(sum(o.amount), 2) as spend_180d
    from labels l
    join orders o on o.customer_id = l.customer_id
        and o.ordered_at >= date(l.cutoff, '-180 days')
        and o.ordered_at < l.cutoff
    group by l.customer_id, l.cutoff
),

recency as (
    select l.customer_id, l.cutoff, julianday(l.cutoff) - julianday(max(o.ordered_at)) as days_since_order
    from labels l
    join orders o on o.customer_id = l.customer_id
        and o.ordered_at < l.cutoff
    group by l.customer_id, l.cutoff
),

support as (
    select l.customer_id, l.cutoff, count(*) as tickets_90d
    from labels l
    join tickets t on t.customer_id = l.customer_id
        and t.opened_at >= date(l.cutoff, '-90 days')
        and t.opened_at < l.cutoff
    group by l.customer_id, l.cutoff
)

select
    l.customer_id,
    l.cutoff,
    coalesce(spend_180d, 0) as spend_180d,
    days_since_order,
    coalesce(tickets_90d, 0) as tickets_90d,
    l.churned
from labels l
left join spending using (customer_id, cutoff)
left join recency using (customer_id, cutoff)
left join support using (customer_id, cutoff)
order by l.cutoff, l.customer_id
