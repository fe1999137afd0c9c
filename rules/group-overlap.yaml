summary: One person or site is on both sides of a split
why: >-
  Rows of one patient, customer or site are correlated. When they are in both the training and the held-out
  rows, the model scores well by recognizing the group, which it cannot do for a new one. An undeclared group
  whose rows are similar in most columns, or share a long text, is a warning. Its id may be part of a file path.
fix: split by group, with GroupKFold, GroupShuffleSplit or `leakcheck split`
severity: error
harm: 0.1
budget_share: 0.05
examples:
  data:
    setup: |
      visits = pd.DataFrame({"patient": np.arange(400) // 4, "x": rng.normal(size=400)})
      visits["y"] = rng.integers(0, 2, 400)
    bad: |
      visits = visits.sample(frac=1, random_state=0)
      result = leakcheck.audit(train=visits[:300], test=visits[300:], target="y", group="patient")
    good: |
      result = leakcheck.audit(train=visits[:300], test=visits[300:], target="y", group="patient")
