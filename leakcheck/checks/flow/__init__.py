"""Checks whose evidence is code or a pipeline spec."""
