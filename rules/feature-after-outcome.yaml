summary: A feature was recorded after the outcome
why: >-
  A value that is recorded after the outcome can depend on it: a test ordered because the patient was
  readmitted, or the date on which a case was closed. The model infers the target from it, but in production the
  value does not exist yet.
fix: use the last value recorded before each prediction, or leave the feature out
severity: error
harm: 0.15
thresholds:
  min_undeclared_share:
    value: 0.005
    reason: An undeclared date that is late in fewer of its rows is more likely mistyped, and gets a note.
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=400), "y": rng.integers(0, 2, 400)})
      rows["seen_at"] = pd.date_range("2024-01-01 09:00", periods=400, freq="D")
      rows["known_at"] = rows.seen_at + pd.Timedelta(hours=12)
      keys = dict(target="y", outcome_time="known_at", feature_times={"x": "lab_at"})
    bad: |
      rows["lab_at"] = rows.known_at + pd.Timedelta(hours=2)
      result = leakcheck.audit(train=rows[:300], test=rows[300:], **keys)
    good: |
      rows["lab_at"] = rows.seen_at - pd.Timedelta(hours=2)
      result = leakcheck.audit(train=rows[:300], test=rows[300:], **keys)
