summary: A model is no better than the training mean, or than a naive forecast
why: >-
  A loss means little by itself. When a class is rare or the target varies little, a model that has learned
  nothing can still have a small loss. The baseline is the training mean, scored on the same rows. A forecast
  must also beat repeating the last known value of its series, and that of the last season, at the same `horizon`.
fix: report the baseline beside the model, and look for features that predict the target
severity: warning
thresholds:
  min_gain:
    value: 0.02
    reason: A gain that is not significant is only a note if it exceeds this fraction of the baseline's loss.
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=600)})
      rows["y"] = rows.x + rng.normal(size=600)
      keys = dict(target="y", predictions={"model": "prediction"})
    bad: |
      rows["prediction"] = rng.normal(0, 0.5, 600)
      result = leakcheck.audit(train=rows[:300], validation=rows[300:], **keys)
    good: |
      rows["prediction"] = rows.x
      result = leakcheck.audit(train=rows[:300], validation=rows[300:], **keys)
