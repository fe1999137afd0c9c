"""Recovers each feature's definition from its values and the spec's `sources`, and finds those that read the future.

`tracing` runs the steps: `sampling` draws rows with their events, `search` fits definitions to them, `verification`
evaluates those on every row, and `evidence` tests the counts against chance.
"""
