"""Errors, paths, text formatting, progress and the fact resolver."""
