summary: Groups exist, but the split does not use them
why: >-
  Rows of one patient, customer or site are correlated. When they are on both sides of a split, the model is
  rewarded for recognizing the group, which it cannot do for a new one. scikit-learn's plain splitters
  accept `groups` and ignore it.
fix: split by group, with GroupKFold, GroupShuffleSplit or `leakcheck split`
severity: error
harm: 0.1
examples:
  code:
    setup: |
      import pandas as pd
      from sklearn.linear_model import LogisticRegression
      from sklearn.model_selection import GroupKFold, cross_val_score

      rows = pd.read_csv("visits.csv")
      X, y = rows.drop(columns="readmitted"), rows["readmitted"]
    bad: |
      cross_val_score(LogisticRegression(), X, y, groups=rows["patient"], cv=5)
    good: |
      cross_val_score(LogisticRegression(), X, y, groups=rows["patient"], cv=GroupKFold(5))
  spec:
    bad: |
      group: patient
      pipeline:
        - split: random
        - uses: sklearn.linear_model.LogisticRegression
        - evaluate_on: test
    good: |
      group: patient
      pipeline:
        - split: group
        - uses: sklearn.linear_model.LogisticRegression
        - evaluate_on: test
