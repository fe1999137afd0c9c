"""The `split` command: plan a split, folds or backtests, and write them."""
