summary: Oversampled rows on both sides of a split
why: >-
  Oversampling and augmentation duplicate rows, or derive new ones from them. A later split can put a row in
  train and its duplicate in test, so the model is tested on rows that it has memorized. The leak is detected
  in code, in a declared pipeline, or in held-out rows that were generated from training rows. Undersampling
  before the split shares no rows, but gives the test set a class balance that new rows will not have.
fix: split first and resample the training rows only; with folds, use imbalanced-learn's Pipeline
severity: error
harm: 0.15
budget_share: 0.02
examples:
  data:
    setup: |
      rows = pd.DataFrame(rng.normal(size=(400, 4))).add_prefix("x").assign(y=rng.random(400) < 0.15)

      def balance_classes(rows):
          extra = rows[rows.y].sample(len(rows) - 2 * rows.y.sum(), replace=True, random_state=0)
          return pd.concat([rows, extra]).sample(frac=1, random_state=0)
    bad: |
      rows = balance_classes(rows)
      result = leakcheck.audit(train=rows[:500], test=rows[500:], target="y")
    good: |
      result = leakcheck.audit(train=balance_classes(rows[:300]), test=rows[300:], target="y")
  code:
    setup: |
      import pandas as pd
      from imblearn.over_sampling import SMOTE
      from imblearn.pipeline import make_pipeline
      from sklearn.linear_model import LogisticRegression
      from sklearn.model_selection import cross_val_score

      rows = pd.read_csv("visits.csv")
      X, y = rows.drop(columns="readmitted"), rows["readmitted"]
    bad: |
      cross_val_score(LogisticRegression(), *SMOTE().fit_resample(X, y))
    good: |
      cross_val_score(make_pipeline(SMOTE(), LogisticRegression()), X, y)
  spec:
    bad: |
      pipeline:
        - uses: imblearn.over_sampling.SMOTE
        - split: random
        - uses: sklearn.linear_model.LogisticRegression
        - evaluate_on: test
    good: |
      pipeline:
        - split: random
        - uses: imblearn.over_sampling.SMOTE
        - uses: sklearn.linear_model.LogisticRegression
        - evaluate_on: test
