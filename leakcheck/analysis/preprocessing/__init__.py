"""Numerical artifacts of transforms that were fitted on held-out rows."""
