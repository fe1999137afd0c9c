summary: The dependence between features differs in later rows
why: >-
  A model depends on the joint distribution of its features. When that changes, it gets rows unlike those it
  was scored on, and no univariate check can detect it. A join on the wrong key, or a column that was sorted
  separately, has exactly this effect.
fix: check how the named columns are joined and recorded; train and score on rows like the later ones
severity: warning
budget_share: 0.095
thresholds:
  min_change:
    value: 0.15
    reason: The smallest reported change in a correlation. Large samples make smaller changes significant.
examples:
  data:
    setup: |
      height = rng.normal(170, 9, 1000)
      rows = pd.DataFrame({"height": height, "weight": height - 95 + rng.normal(0, 5, 1000)})
      train, live = rows[:700], rows[700:]
    bad: |
      live = live.assign(weight=rng.permutation(live.weight.to_numpy()))  # joined on the wrong key
      result = leakcheck.audit(train=train, deploy=live)
    good: |
      result = leakcheck.audit(train=train, deploy=live)
