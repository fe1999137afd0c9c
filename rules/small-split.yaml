summary: Too few rows to train on, or to score on
why: >-
  The sampling error of a score on few rows exceeds most real differences between models. On 20 rows, an
  accuracy of 80% has a 95% confidence interval from 56% to 94%.
fix: collect more rows, or use cross-validation so that every row is scored once
severity: warning
thresholds:
  min_train_rows:
    value: 100
    reason: Below this, the model depends heavily on which rows were sampled.
  min_held_out_rows:
    value: 20
    reason: Below this, one row moves an accuracy by more than five points. Folds count together.
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=200), "y": rng.integers(0, 2, 200)})
    bad: |
      result = leakcheck.audit(train=rows[:190], test=rows[190:], target="y")
    good: |
      result = leakcheck.audit(train=rows[:150], test=rows[150:], target="y")
