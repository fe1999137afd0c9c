# This package's own splitter.
- does: time-folds
  names: [Backtests]
  when: {holdout: [none]}
- does: backtests
  names: [Backtests]
