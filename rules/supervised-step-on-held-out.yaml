summary: Feature selection or target encoding fitted on held-out targets
why: >-
  A step that reads the target, such as feature selection or target encoding, leaks the target into the
  features. Fitted on all rows, it lets a model score well on pure noise. The leak is detected in code, in a
  declared pipeline, or in saved features that match statistics of the held-out targets.
fix: fit it on the training rows after the split, and inside each fold, as a Pipeline does
severity: error
harm: 0.1
budget_share: 0.02
examples:
  data:
    setup: |
      rows = pd.DataFrame({"shop": rng.integers(0, 20, 400), "y": rng.normal(size=400)})
    bad: |
      rows["shop"] = rows.shop.map(rows.groupby("shop").y.mean())
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y")
    good: |
      rows["shop"] = rows.shop.map(rows[:300].groupby("shop").y.mean())
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y")
  code:
    setup: |
      import pandas as pd
      from sklearn.feature_selection import SelectKBest
      from sklearn.linear_model import LogisticRegression
      from sklearn.model_selection import cross_val_score
      from sklearn.pipeline import make_pipeline

      rows = pd.read_csv("visits.csv")
      X, y = rows.drop(columns="readmitted"), rows["readmitted"]
    bad: |
      cross_val_score(LogisticRegression(), SelectKBest().fit_transform(X, y), y)
    good: |
      cross_val_score(make_pipeline(SelectKBest(), LogisticRegression()), X, y)
  spec:
    bad: |
      pipeline:
        - uses: sklearn.feature_selection.SelectKBest
        - split: random
        - uses: sklearn.linear_model.LogisticRegression
        - evaluate_on: test
    good: |
      pipeline:
        - split: random
        - uses: sklearn.feature_selection.SelectKBest
        - uses: sklearn.linear_model.LogisticRegression
        - evaluate_on: test
