"""Assign rows to splits, folds and backtests."""
