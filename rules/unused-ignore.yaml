summary: An ignore comment that suppresses nothing
why: >-
  A comment that has outlived its finding will hide the next one on its line. One that is misspelled, or on
  the wrong line, hides nothing.
fix: remove the comment, or move it to the line that the finding points to
severity: note
examples:
  code:
    setup: |
      import pandas as pd
      from sklearn.linear_model import LogisticRegression
      from sklearn.model_selection import cross_val_score

      rows = pd.read_csv("visits.csv")
      X, y = rows.drop(columns="readmitted"), rows["readmitted"]
    bad: |
      cross_val_score(LogisticRegression(), X, y)  # leakcheck: ignore[look-ahead]
    good: |
      cross_val_score(LogisticRegression(), X, y)
