"""Train/serve skew: rows that development and deployment both hold, but with different feature values."""
