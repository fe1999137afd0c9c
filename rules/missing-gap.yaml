summary: Training runs too close to the held-out period
why: >-
  Outcomes are known only after a delay. A model that is fitted when the held-out period starts cannot be
  trained on a row whose outcome is known later, and that outcome has causes in common with the first held-out
  rows.
fix: end the training rows one gap before the held-out period, as `leakcheck split` does
severity: error
harm: 0.01
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=400), "y": rng.integers(0, 2, 400)})
      rows["seen_at"] = pd.date_range("2024-01-01 09:00", periods=400, freq="D")
      rows["known_at"] = rows.seen_at + pd.Timedelta(days=30)
      keys = dict(target="y", time="seen_at", outcome_time="known_at")
    bad: |
      result = leakcheck.audit(train=rows[:300], test=rows[300:], **keys)
    good: |
      result = leakcheck.audit(train=rows[:270], test=rows[300:], **keys)
