"""Builds dataflow graphs from scripts, notebooks and pipeline specs: which rows each step is fitted and scored on."""
