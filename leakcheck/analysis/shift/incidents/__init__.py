"""Finds incidents: the runs of periods to which a shift is confined."""
