summary: A raw date is used as a feature
why: >-
  Later rows have dates outside the training range, so what the model learned about particular dates does not
  generalize. A duration, such as the days since sign-up, keeps its meaning.
fix: declare when each prediction is made as `time`, and turn other dates into durations from it
severity: note
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=400), "y": rng.integers(0, 2, 400)})
      rows["seen_at"] = pd.date_range("2024-01-01 09:00", periods=400, freq="D")
      rows["joined"] = rows.seen_at - pd.to_timedelta(rng.integers(1, 900, 400), unit="D")
    bad: |
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y", time="seen_at")
    good: |
      rows["days_as_member"] = (rows.seen_at - rows.pop("joined")).dt.days
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y", time="seen_at")
