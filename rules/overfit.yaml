summary: A model fits the training rows better than a simpler one, and held-out rows worse
why: >-
  The model has learned the noise of its training rows. Every model does better on those than on new ones,
  so a gap alone proves nothing. The evidence is another model with a higher training loss and a lower
  held-out loss.
fix: prefer the simpler model, or regularize this one with a penalty, a depth limit or early stopping
severity: warning
budget_share: 0.04
thresholds:
  min_excess:
    value: 0.02
    reason: A held-out loss that is worse by a smaller fraction than this would not change model selection.
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=600)})
      rows["y"] = rows.x + rng.normal(size=600)
      rows["line"] = rows.x
      keys = dict(target="y", predictions={"line": "line", "tree": "tree"})
    bad: |
      rows["tree"] = np.r_[rows.y[:300], rows.x[300:] + rng.normal(size=300)]
      result = leakcheck.audit(train=rows[:300], validation=rows[300:], **keys)
    good: |
      rows["tree"] = np.r_[rows.y[:300], rows.x[300:] + rng.normal(0, 0.05, 300)]
      result = leakcheck.audit(train=rows[:300], validation=rows[300:], **keys)
