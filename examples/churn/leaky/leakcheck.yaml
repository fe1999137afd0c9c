# Will a customer cancel within 90 days of the cutoff? The data is synthetic.
data:
  train: train.csv
  test: test.csv
target: churned
predicts: later-period # the same customers, at a later cutoff
group: customer_id
time: cutoff
gap: 90 days
sources:
  orders: {path: ../data/orders.csv, key: customer_id, time: ordered_at}
  tickets: {path: ../data/tickets.csv, key: customer_id, time: opened_at}
code: features.sql
