summary: A column is missing, empty, or of another type, in a later split
why: >-
  Given a missing or retyped column, a model either fails or, worse, silently fills it with a default. Its
  score on one split then says little about the other. That is an error for a feature, and a warning for an id
  or a declared column. A few values that are not of their column's type are reported as a note, since the
  audit reads them as missing.
fix: export every split with the same query and the same formats, or list the column under `not_features`
severity: error
thresholds:
  max_empty_p_value:
    value: 0.001
    reason: >-
      A feature with no value in a later split is reported if train's rate of missing values makes that less
      probable than this, divided by the number of features.
  min_respelt_share:
    value: 0.2
    reason: Categories in another letter case are a note until their fraction exceeds that in train by this much.
examples:
  data:
    setup: |
      rows = pd.DataFrame({"age": rng.normal(50, 9, 400), "visits": rng.poisson(3, 400)})
    bad: |
      result = leakcheck.audit(train=rows[:300], deploy=rows[300:].drop(columns="visits"))
    good: |
      result = leakcheck.audit(train=rows[:300], deploy=rows[300:])
