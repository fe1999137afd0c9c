summary: The reported score comes from the model's training rows
why: >-
  A flexible model can memorize its training rows and fail on new ones. A training score beside a
  held-out score is a valid check for overfitting, and is not reported. When no rows were held out at all,
  this is a warning. A model that keeps its weights from one fold to the next has trained on every later fold.
fix: fit on the training rows only, and report the score on rows that were held out
severity: error
harm: 0.2
examples:
  code:
    setup: |
      import pandas as pd
      from sklearn.linear_model import LogisticRegression
      from sklearn.model_selection import train_test_split

      rows = pd.read_csv("visits.csv")
      X, y = rows.drop(columns="readmitted"), rows["readmitted"]
      X_train, X_test, y_train, y_test = train_test_split(X, y)
    bad: |
      LogisticRegression().fit(X, y).score(X_test, y_test)
    good: |
      LogisticRegression().fit(X_train, y_train).score(X_test, y_test)
  spec:
    bad: |
      pipeline:
        - split: random
        - uses: sklearn.linear_model.LogisticRegression
          fit_on: [train, test]
        - evaluate_on: test
    good: |
      pipeline:
        - split: random
        - uses: sklearn.linear_model.LogisticRegression
        - evaluate_on: test
