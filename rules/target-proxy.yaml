summary: A feature's values, zeros, missing values or words nearly determine the target
why: >-
  A column that is filled in, or corrected, once the target is known nearly duplicates it: a lifeboat number
  for survivors, a refund for customers who left, a closing phrase in approved claims.
  The data cannot prove when it was recorded, so a person
  must decide. A high feature importance alone is a note, since legitimate features can be just as strong.
fix: drop it if it is recorded after the prediction is made, or else list it under `known_in_advance`
severity: warning
harm: 0.02
budget_share: 0.05
thresholds:
  min_correlation:
    value: 0.98
    reason: A rank correlation this high is the target plus noise of a fifth of its standard deviation.
  min_auc:
    value: 0.997
    reason: Legitimate measurements, such as iris petal sizes, reach 0.995 between adjacent classes.
  min_agreement:
    value: 0.94
    reason: A duplicate of the target with one row in twenty changed still reaches this balanced accuracy.
  max_exception_ratio:
    value: 0.05
    reason: >-
      A missing value is a proxy if other target values are twenty times rarer with it than without. For
      zeros and categories the ratio must be 2.5 times lower still.
  min_reliance:
    value: 0.25
    reason: With this fraction of a simple model's feature importance, it is worth checking when a column is recorded.
examples:
  data:
    setup: |
      rows = pd.DataFrame({"age": rng.normal(40, 9, 800), "left": rng.integers(0, 2, 800)})
      refunded = (rows.left == 1) & (rng.random(800) < 0.4)
      rows["refund"] = np.where(refunded, rng.gamma(2, 9, 800), np.nan)
    bad: |
      result = leakcheck.audit(train=rows[:600], test=rows[600:], target="left")
    good: |
      result = leakcheck.audit(train=rows[:600], test=rows[600:], target="left", not_features=["refund"])
