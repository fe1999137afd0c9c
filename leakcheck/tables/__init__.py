"""Typed, partitioned tables, and the basic facts about their rows and columns."""
