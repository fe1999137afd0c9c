summary: Rows with one id have different feature values in deployment
why: >-
  When serving computes a feature with other code, or from another store, than training did, the model gets inputs
  that it was never scored on. The distributions can be equal while the values differ, so only a comparison of
  the same rows shows it. Differences of precision, formatting and time zone are ignored.
fix: compute the feature with the same code in training and in serving, or train on the logged serving values
severity: warning
budget_share: 0.005
thresholds:
  min_share:
    value: 0.01
    reason: A smaller fraction of differing rows is a note, since late corrections change a few rows of any table.
examples:
  data:
    setup: |
      rows = pd.DataFrame({"request": range(500), "price": rng.gamma(9, 5, 500), "speed": rng.normal(size=500)})
      served = rows[:200]
    bad: |
      served = served.assign(speed=0.9 * served.speed + rng.normal(0, 0.4, 200))  # from a stale cache
      result = leakcheck.audit(train=rows, deploy=served, id="request")
    good: |
      result = leakcheck.audit(train=rows, deploy=served.astype({"speed": "float32"}), id="request")
