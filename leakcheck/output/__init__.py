"""Renders results as text, JSON, SARIF, GitHub annotations, CSV and HTML."""
