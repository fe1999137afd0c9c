"""Decides whether the rows that a feature reads precede its prediction time. SQL and Python share this model."""
