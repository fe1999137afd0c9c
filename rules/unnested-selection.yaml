summary: A hyperparameter search's best score is reported as the result
why: >-
  A search keeps the setting that did best on its folds, so that score is the highest of many noisy ones.
  The more settings and the fewer rows, the more it overstates how the selected model will do on new rows.
fix: score the selected model on rows that the search never saw, or use nested cross-validation
severity: warning
harm: 0.02
examples:
  code:
    setup: |
      import pandas as pd
      from sklearn.linear_model import LogisticRegression
      from sklearn.model_selection import GridSearchCV, cross_val_score

      rows = pd.read_csv("visits.csv")
      X, y = rows.drop(columns="readmitted"), rows["readmitted"]
      search = GridSearchCV(LogisticRegression(), {"C": [0.1, 1, 10]})
    bad: |
      print(search.fit(X, y).best_score_)
    good: |
      print(cross_val_score(search, X, y).mean())
  spec:
    bad: |
      pipeline:
        - split: random
        - uses: sklearn.linear_model.LogisticRegression
          chosen_on: validation
        - evaluate_on: validation
    good: |
      pipeline:
        - split: random
        - uses: sklearn.linear_model.LogisticRegression
          chosen_on: validation
        - evaluate_on: test
