summary: A feature is computed from later rows or events
why: >-
  The score then measures a model that can see the future. In code and SQL, that is a join with no upper bound in
  time, a negative shift, a centered window or a backward fill. In data, it is a feature that can be reproduced only
  with later rows of the table, or with events of the spec's `sources` that came, or became available, after the
  row's `time`. A feature that merely predicts later events is not reported, nor is a negative shift that only builds
  the target, nor a column listed under `known_in_advance`. Filling counts only where the code or the spec shows that
  rows are sorted by time.
fix: use earlier rows only, with an upper bound on the join, a positive shift, a trailing window or a forward fill
severity: error
harm: 0.2
budget_share: 0.005
examples:
  data:
    setup: |
      orders = pd.DataFrame({"customer": rng.integers(0, 300, 6000), "day": rng.integers(0, 365, 6000)})
      rows = pd.DataFrame({"customer": range(300), "cutoff": 200})
      keys = dict(time="cutoff", sources={"orders": {"path": orders, "key": "customer", "time": "day"}})
    bad: |
      rows["order_count"] = orders[orders.day >= 110].customer.value_counts()
      result = leakcheck.audit(train=rows, **keys)
    good: |
      rows["order_count"] = orders[orders.day.between(110, 199)].customer.value_counts()
      result = leakcheck.audit(train=rows, **keys)
  code:
    setup: |
      import pandas as pd
      from sklearn.linear_model import Ridge
      from sklearn.model_selection import TimeSeriesSplit, cross_val_score

      days = pd.read_csv("sales.csv")
    bad: |
      days["trend"] = days["price"].rolling(7, center=True).mean()
      cross_val_score(Ridge(), days[["trend"]], days["sold"], cv=TimeSeriesSplit())
    good: |
      days["trend"] = days["price"].rolling(7).mean()
      cross_val_score(Ridge(), days[["trend"]], days["sold"], cv=TimeSeriesSplit())
