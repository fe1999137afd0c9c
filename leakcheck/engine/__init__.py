"""Runs checks, caches results and applies baselines."""
