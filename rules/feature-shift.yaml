summary: A feature is distributed differently in later rows
why: >-
  A score applies to the distribution that it was measured on. When a feature's values, categories or rate of
  missing values shift between train and the held-out rows, or between those and deployment, the score may not
  carry over. The cause of such a distribution shift is often a data error, such as a changed unit or a source
  that stopped reporting. A column that collapses to a constant, a default, missing values or another unit is
  named as a data fault, which is an error if a model relies on it.
fix: find the cause of the shift; repair the data, or train and score on rows like the later ones
severity: warning
budget_share: 0.19
thresholds:
  min_distance:
    value: 0.1
    reason: >-
      The fraction of rows that shifted, as a Kolmogorov-Smirnov or total variation distance. Large samples
      make smaller shifts significant, but those are seldom worth acting on.
  min_ratio:
    value: 1.5
    reason: The rate of missing values, or of one value, can matter at a small distance, as from 1% to 8%.
examples:
  data:
    setup: |
      train = pd.DataFrame({"height": rng.normal(170, 9, 600)})
      live = pd.DataFrame({"height": rng.normal(170, 9, 200)})
    bad: |
      result = leakcheck.audit(train=train, deploy=live / 2.54)  # inches
    good: |
      result = leakcheck.audit(train=train, deploy=live)
