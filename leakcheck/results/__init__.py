"""Serializable result types, from which every output is rendered."""
