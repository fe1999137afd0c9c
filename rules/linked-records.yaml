summary: Near-duplicates of a record are on both sides of a split
why: >-
  A record that was retyped, rounded, jittered or lightly edited is still the same record. So is a test question
  inside a training document, a paraphrase of it, or a nearly equal embedding. If the model is trained on
  one version and evaluated on the other, memorization inflates the score, and dropping exact duplicates
  does not prevent it. Pairs that may be distinct records, such as members of a family, are a warning.
fix: merge the pairs that `--rows` lists, or keep them in one split with `leakcheck split`
severity: error
harm: 0.026
budget_share: 0.05
examples:
  data:
    setup: |
      rows = pd.DataFrame(rng.normal(size=(400, 10))).add_prefix("x")
    bad: |
      result = leakcheck.audit(train=rows[:320], test=rows[300:].round(2))
    good: |
      result = leakcheck.audit(train=rows[:300], test=rows[300:].round(2))
