"""Near-duplicates among vectors: those of a vector column, and the embeddings of text."""
