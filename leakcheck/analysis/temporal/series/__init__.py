"""Features that were computed from other rows of the audited table, recovered from their values."""
