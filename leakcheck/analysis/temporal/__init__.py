"""Feature timestamps and the time range of each split."""
