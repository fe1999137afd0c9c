summary: Later rows lie outside the support of the training data
why: >-
  No score shows how a model behaves outside the range of its data, on an unseen category, or on a combination
  of values that never occurred. Tree models predict a constant there, and linear models extrapolate without
  bound.
fix: collect data that covers these rows, or withhold their predictions; `--rows` lists them
severity: warning
budget_share: 0.1
thresholds:
  min_share:
    value: 0.002
    reason: If a region contains a smaller fraction of the rows, they are listed but their count raises no warning.
  min_overshoot:
    value: 0.5
    reason: How far outside the range a single row must lie to raise a warning, in widths of that range.
examples:
  data:
    setup: |
      past = pd.DataFrame({"temperature": rng.normal(70, 7, 200).round()})
    bad: |
      result = leakcheck.audit(train=past, deploy=pd.DataFrame({"temperature": [31]}))
    good: |
      result = leakcheck.audit(train=past, deploy=pd.DataFrame({"temperature": [64]}))
