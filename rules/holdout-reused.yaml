summary: A changed model is scored on a test set that was already used
why: >-
  Any change made after seeing the test score is selected on the test rows. They have become validation
  rows, and the next score on them is inflated.
fix: report the first score, or call these rows validation and hold out new ones
severity: error
harm: 0.04
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=600)})
      rows["y"] = rows.x + rng.normal(size=600)
      rows["prediction"] = rows.x / 2
      keys = dict(target="y", predictions={"model": "prediction"}, unlock_holdout=True)
      leakcheck.score(train=rows[:300], test=rows[300:], **keys)
    bad: |
      rows["prediction"] = rows.x
      result = leakcheck.score(train=rows[:300], test=rows[300:], **keys)
    good: |
      result = leakcheck.score(train=rows[:300], test=rows[300:], **keys)
