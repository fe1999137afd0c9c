summary: The relationship between the features and the target differs in later rows
why: >-
  Under concept shift, what the model learned is no longer true. Reweighting can correct a shift in the
  distribution of the features or of the target, but not a changed relationship, and more of the old data will
  not help.
fix: check that the target is defined the same way in both splits; if it is, retrain on recent rows
severity: warning
budget_share: 0.1
thresholds:
  min_effect:
    value: 0.15
    reason: >-
      The smallest reported change in the target's slope on a feature, in standard deviations of the residual
      per standard deviation of the feature.
examples:
  data:
    setup: |
      rows = pd.DataFrame({"price": rng.normal(size=1200), "size": rng.normal(size=1200)})
      rows["sales"] = rows["size"] - rows.price + rng.normal(size=1200)
      train, test = rows[:800], rows[800:]
    bad: |
      test = test.assign(sales=test.sales + 2 * test.price)  # a higher price now sells more
      result = leakcheck.audit(train=train, test=test, target="sales")
    good: |
      result = leakcheck.audit(train=train, test=test, target="sales")
