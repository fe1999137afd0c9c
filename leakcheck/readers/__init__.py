"""Decode files and frames into Arrow batches."""
