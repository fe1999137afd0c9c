summary: Held-out rows are overlapping windows of the series that training rows come from
why: >-
  Sliding windows were cut from a series and then shuffled, so the model has seen most values of each held-out row,
  and often its target. The windows are recognized from their values, with no time column. The few rows at the
  boundary of a chronological split are not reported.
fix: split each series by time, or by recording, before cutting it into windows
severity: error
harm: 0.1
budget_share: 0.002
thresholds:
  min_interleaved_share:
    value: 0.02
    reason: >-
      The fraction of held-out rows with an overlapping training window on each side. A shuffle gives most rows one,
      and a split into blocks none.
examples:
  data:
    setup: |
      windows = np.lib.stride_tricks.sliding_window_view(rng.normal(size=410).round(3), 11)
      rows = pd.DataFrame(windows, columns=[*"abcdefghij", "y"])
    bad: |
      rows = rows.sample(frac=1, random_state=0)
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y")
    good: |
      result = leakcheck.audit(train=rows[:300], test=rows[300:], target="y")
