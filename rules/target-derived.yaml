summary: The target is a deterministic function of one or a few features
why: >-
  If a duplicate, a recoding, a threshold or a short formula gives the target, then either the features were
  derived from it or it was derived from them. The model learns that function and scores almost perfectly,
  but those columns are not available at prediction time. Only development rows are searched, so the test
  rows influence no feature selection.
fix: drop the columns that are not known when the prediction is made, or list them under `not_features`
severity: error
harm: 0.1
budget_share: 0.02
examples:
  data:
    setup: |
      rows = pd.DataFrame(rng.gamma(9, 20, (400, 3)).round(2), columns=["stock", "revenue", "cost"])
      rows["profit"] = rows.revenue - rows.cost
    bad: |
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="profit")
    good: |
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="profit", not_features=["revenue"])
