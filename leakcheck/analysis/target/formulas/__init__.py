"""Symbolic regression: exact formulas and inequalities that reproduce the target."""
