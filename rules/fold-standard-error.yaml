summary: The standard deviation of k fold scores over sqrt(k), used as a standard error
why: >-
  That formula holds for independent scores. Any two folds are trained on mostly the same rows, so their
  scores are correlated, and the confidence interval is too narrow.
fix: report the standard deviation of the fold scores, or take the interval from separate test rows
severity: note
examples:
  code:
    setup: |
      import pandas as pd
      from sklearn.linear_model import LogisticRegression
      from sklearn.model_selection import cross_val_score

      rows = pd.read_csv("visits.csv")
      X, y = rows.drop(columns="readmitted"), rows["readmitted"]
      scores = cross_val_score(LogisticRegression(), X, y)
    bad: |
      print(scores.mean(), scores.std() / len(scores) ** 0.5)
    good: |
      print(scores.mean(), scores.std())
