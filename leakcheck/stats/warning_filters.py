"""Serializes library calls that temporarily change the process-wide warning filters."""

from threading import RLock

# scikit-learn's input validation and `Parallel`, and pandas' dtype parsing, use `warnings.catch_warnings`,
# which is not thread-safe: concurrent calls restore each other's temporary filters. Hold this lock around
# any such call that can overlap with another thread's.
WARNING_FILTERS_LOCK = RLock()
