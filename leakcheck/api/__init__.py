"""The Python API: `audit`, `check`, `score` and `split`, and the results that they return."""
