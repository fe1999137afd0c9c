"""Duplicates, record linkage and group inference."""
