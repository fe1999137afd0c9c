summary: A row's own target, or a column derived from it, is a feature
why: >-
  This is target leakage. The model scores almost perfectly, then fails on rows whose target is unknown.
  With `time`, the data is also searched for a rolling, expanding, exponential or calendar statistic, a difference
  or a ratio that includes the row's own target. Lags of the target, and encodings learned from training rows, are not reported.
fix: drop the target, and every column derived from it, from the features
severity: error
harm: 0.4
budget_share: 0.003
examples:
  data:
    setup: |
      days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200), "sold": rng.poisson(50, 200)})
    bad: |
      days["mean7"] = days["sold"].rolling(7).mean()
      result = leakcheck.audit(train=days[:150], test=days[150:], target="sold", time="day")
    good: |
      days["mean7"] = days["sold"].shift(1).rolling(7).mean()
      result = leakcheck.audit(train=days[:150], test=days[150:], target="sold", time="day")
  code:
    setup: |
      import pandas as pd
      from sklearn.linear_model import LogisticRegression
      from sklearn.model_selection import cross_val_score

      rows = pd.read_csv("visits.csv")
      X, y = rows.drop(columns="readmitted"), rows["readmitted"]
    bad: |
      cross_val_score(LogisticRegression(), rows, y)
    good: |
      cross_val_score(LogisticRegression(), X, y)
