"""Predictions, losses and the holdout record."""
