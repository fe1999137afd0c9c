"""Generators of texts and embeddings."""

import numpy as np
import pandas as pd


def generate_texts(rng, count, word_count=15, prefix="w"):
    """Return texts whose word frequencies follow Zipf's law."""
    weights = 1 / np.arange(2, 2002)
    ranks = rng.choice(2000, (count, word_count), p=weights / weights.sum())
    return [" ".join(words) for words in np.char.mod(f"{prefix}%dx", ranks).tolist()]


def generate_embeddings(rng, count, model_seed=0):
    """Return unit vectors in 10 clusters, whose centers depend on `model_seed`."""
    centers = np.random.default_rng(model_seed).normal(size=(10, 48))
    vectors = centers[rng.integers(0, 10, count)] + rng.normal(0, 0.5, (count, 48))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def write_vectors(path, vectors, **columns):
    """Write `vectors` as the column "embedding" of a Parquet file, and return its path."""
    pd.DataFrame({"embedding": list(vectors.astype("float32")), **columns}).to_parquet(path)
    return path
