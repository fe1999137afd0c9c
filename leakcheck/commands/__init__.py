"""One module or package per use case: audit, check, init, split and score."""
