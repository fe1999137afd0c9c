summary: Training rows are later than the rows held out
why: >-
  A model that predicts a later period can be trained only on the past. One that was trained on rows later than
  the held-out rows has learned their trend, seasonality and shocks, and scores better than it will in
  production.
fix: train on the earlier rows and hold out the later ones, as `leakcheck split` does
severity: error
harm: 0.023
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=400), "y": rng.integers(0, 2, 400)})
      rows["seen_at"] = pd.date_range("2024-01-01 09:00", periods=400, freq="D")
    bad: |
      rows = rows.sample(frac=1, random_state=0)
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y", time="seen_at")
    good: |
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y", time="seen_at")
