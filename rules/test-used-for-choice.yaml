summary: Test results choose the model, threshold or stopping point
why: >-
  The best of several scores is inflated by noise in those rows, and this selection bias does not generalize
  to new ones. It is an error when the choice reaches a model that is then scored on the same rows, a
  warning when scores are ranked for a person to pick from or a separate test set exists, and a note when the
  scores of a sweep or of a few models are only shown.
fix: choose on validation rows or by cross-validation, and score the test rows once, at the end
severity: error
harm: 0.02
examples:
  code:
    setup: |
      import pandas as pd
      from sklearn.linear_model import LogisticRegression
      from sklearn.model_selection import GridSearchCV, train_test_split

      rows = pd.read_csv("visits.csv")
      X, y = rows.drop(columns="readmitted"), rows["readmitted"]
      X_train, X_test, y_train, y_test = train_test_split(X, y)
      search = GridSearchCV(LogisticRegression(), {"C": [0.1, 1, 10]})
    bad: |
      best = search.fit(X, y).best_params_
      LogisticRegression(**best).fit(X_train, y_train).score(X_test, y_test)
    good: |
      search.fit(X_train, y_train).score(X_test, y_test)
  spec:
    bad: |
      pipeline:
        - split: random
        - uses: sklearn.linear_model.LogisticRegression
          chosen_on: test
        - evaluate_on: test
    good: |
      pipeline:
        - split: random
        - uses: sklearn.linear_model.LogisticRegression
          chosen_on: validation
        - evaluate_on: test
