summary: An imputer, scaler or other transform fitted on held-out rows
why: >-
  A fitted mean, range or set of components is part of the model. If it was computed with held-out rows, the
  model has information about them that it will not have about new rows. The score inflation is often small,
  and grows when there are few rows or the held-out rows differ from the training rows. The leak is detected
  in code, in a declared pipeline, or in saved values that match the statistics of all rows better than those
  of the training rows.
fix: fit it on the training rows after the split, or put it in a Pipeline
severity: error
harm: 0.005
budget_share: 0.02
examples:
  data:
    setup: |
      rows = pd.DataFrame({"income": rng.gamma(4, 900, 400), "y": rng.integers(0, 2, 400)})
    bad: |
      rows["income"] = (rows.income - rows.income.mean()) / rows.income.std()
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y")
    good: |
      rows["income"] = (rows.income - rows.income[:300].mean()) / rows.income[:300].std()
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y")
  code:
    setup: |
      import pandas as pd
      from sklearn.linear_model import LogisticRegression
      from sklearn.model_selection import cross_val_score
      from sklearn.pipeline import make_pipeline
      from sklearn.preprocessing import StandardScaler

      rows = pd.read_csv("visits.csv")
      X, y = rows.drop(columns="readmitted"), rows["readmitted"]
    bad: |
      cross_val_score(LogisticRegression(), StandardScaler().fit_transform(X), y)
    good: |
      cross_val_score(make_pipeline(StandardScaler(), LogisticRegression()), X, y)
  spec:
    bad: |
      pipeline:
        - uses: sklearn.impute.SimpleImputer
        - split: random
        - uses: sklearn.linear_model.LogisticRegression
        - evaluate_on: test
    good: |
      pipeline:
        - split: random
        - uses: sklearn.impute.SimpleImputer
        - uses: sklearn.linear_model.LogisticRegression
        - evaluate_on: test
