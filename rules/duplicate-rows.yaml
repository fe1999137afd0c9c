summary: The same record is on both sides of a split
why: >-
  The model is evaluated on rows that it was trained on, so memorization inflates the score. The comparison
  ignores ids, the target, case, whitespace and number formats. Rows that are equal only because there are few,
  low-cardinality columns are not reported. A pair with its two sides swapped counts too.
fix: drop the duplicates before splitting, or keep them in one split with `leakcheck split`
severity: error
harm: 0.026
budget_share: 0.05
thresholds:
  margin_bits:
    value: 5
    reason: >-
      Chance is estimated from the table itself, so an error needs evidence 32 times as strong as a warning.
examples:
  data:
    setup: |
      rows = pd.DataFrame(rng.normal(size=(400, 6)).round(3)).add_prefix("x")
      rows["y"] = rng.integers(0, 2, 400)
    bad: |
      result = leakcheck.audit(train=rows[:310], test=rows[300:], target="y")
    good: |
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y")
