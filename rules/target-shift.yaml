summary: The target is distributed differently in later rows
why: >-
  Precision, accuracy and calibration all depend on the distribution of the target. A model that was trained
  at one base rate is miscalibrated at another, even if the features within each class are unchanged.
fix: if the split was drawn at random, stratify it; otherwise recalibrate to the later rate
severity: warning
budget_share: 0.1
thresholds:
  min_distance:
    value: 0.1
    reason: The fraction of rows whose target shifted, as a Kolmogorov-Smirnov or total variation distance.
  min_ratio:
    value: 1.5
    reason: The rate of a rare class can double at a tiny distance.
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=2000), "y": rng.integers(0, 2, 2000)})
      train, test = rows[:1200], rows[1200:]
    bad: |
      test = test[(test.y == 1) | (rng.random(800) < 0.3)]
      result = leakcheck.audit(train=train, test=test, target="y")
    good: |
      result = leakcheck.audit(train=train, test=test, target="y")
