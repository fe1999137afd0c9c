summary: Models are scored on different rows
why: >-
  A model that skips the rows with missing values, or the hard ones, gets an easier test than the others.
  The difference between their scores is then partly a difference between rows.
fix: predict every held-out row with every model, or compare them on shared rows, as `leakcheck score` does
severity: warning
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=600)})
      rows["y"] = rows.x + rng.normal(size=600)
      rows["line"], rows["half"] = rows.x, rows.x / 2
      keys = dict(target="y", predictions={"line": "line", "half": "half"})
    bad: |
      rows["half"] = rows.half.where(rows.x.abs() < 1)
      result = leakcheck.audit(train=rows[:300], validation=rows[300:], **keys)
    good: |
      result = leakcheck.audit(train=rows[:300], validation=rows[300:], **keys)
