"""Checks whose evidence is the data."""
