summary: An id, or the order of the rows, predicts the target
why: >-
  Ids that were assigned one class at a time, or files that were sorted by the target, leak it. A model that
  is given the id, or anything that drifted while the rows were collected, learns the sort order. A split or
  a fold that takes rows in order then has a different target distribution from the rest. An order that
  follows the declared `time` is left to the shift rules.
fix: keep the id out of the model by declaring it as `id`, and check that the classes were collected the same way
severity: warning
harm: 0.02
budget_share: 0.05
thresholds:
  min_explained:
    value: 0.04
    reason: This fraction of the variance is an AUC of about 0.6. Slow drifts in a large table explain less.
examples:
  data:
    setup: |
      rows = pd.DataFrame({"x": rng.normal(size=400), "y": np.repeat([0, 1], 200)})
    bad: |
      rows = rows.assign(case_id=np.arange(400)).sample(frac=1, random_state=0)
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y")
    good: |
      rows = rows.sample(frac=1, random_state=0).assign(case_id=np.arange(400))
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y")
