summary: A feature was recorded after the prediction is made
why: >-
  The value is in the saved table, but did not yet exist at prediction time. The score depends on information
  that the model will not have in production.
fix: join each feature as of the time of the prediction, as `pandas.merge_asof` does
severity: error
harm: 0.08
thresholds:
  min_undeclared_share:
    value: 0.005
    reason: An undeclared date that is late in fewer of its rows is more likely mistyped, and gets a note.
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=400), "y": rng.integers(0, 2, 400)})
      rows["seen_at"] = pd.date_range("2024-01-01 09:00", periods=400, freq="D")
      keys = dict(target="y", time="seen_at", feature_times={"x": "lab_at"})
    bad: |
      rows["lab_at"] = rows.seen_at + pd.Timedelta(hours=2)
      result = leakcheck.audit(train=rows[:300], test=rows[300:], **keys)
    good: |
      rows["lab_at"] = rows.seen_at - pd.Timedelta(hours=2)
      result = leakcheck.audit(train=rows[:300], test=rows[300:], **keys)
