summary: A period inside a window has no rows
why: >-
  An outage, a lost file or a filter has removed a period from the data. The window covers less than its dates
  suggest, and lags or rolling means that span the gap combine rows that are far apart in time.
fix: restore the missing rows, or move the window so that it excludes the gap
severity: warning
budget_share: 0.03
thresholds:
  min_share:
    value: 0.01
    reason: A gap that covers a smaller fraction of its window does not affect the score.
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=400), "y": rng.integers(0, 2, 400)})
      rows["seen_at"] = pd.date_range("2024-01-01 09:00", periods=400, freq="D")
    bad: |
      train = rows[:300].drop(range(100, 160))
      result = leakcheck.audit(train=train, test=rows[300:], target="y", time="seen_at")
    good: |
      train = rows[:300].query("seen_at.dt.day_of_week < 5")
      result = leakcheck.audit(train=train, test=rows[300:], target="y", time="seen_at")
