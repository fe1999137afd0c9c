summary: A random split of time-ordered rows
why: >-
  After a shuffle, each held-out row has training rows just before and after it. The model interpolates,
  whereas in production it must forecast. Lags and windows make it worse, since one row's features contain its
  neighbor's target. When a date column is the only sign of order, this is a note.
fix: hold out the latest rows, with `shuffle=False`, TimeSeriesSplit or `leakcheck split`
severity: error
harm: 0.1
examples:
  code:
    setup: |
      import pandas as pd
      from sklearn.linear_model import Ridge
      from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_score

      days = pd.read_csv("sales.csv")
      days["yesterday"] = days["sold"].shift(1)
    bad: |
      cross_val_score(Ridge(), days[["yesterday"]], days["sold"], cv=KFold(shuffle=True))
    good: |
      cross_val_score(Ridge(), days[["yesterday"]], days["sold"], cv=TimeSeriesSplit())
  spec:
    bad: |
      time: seen_at
      pipeline:
        - split: random
        - uses: sklearn.linear_model.LogisticRegression
        - evaluate_on: test
    good: |
      time: seen_at
      pipeline:
        - split: time
        - uses: sklearn.linear_model.LogisticRegression
        - evaluate_on: test
