"""Embeds passages with the text model, through the cache."""

from collections.abc import Callable, Sequence
from itertools import batched, islice

import numpy as np

from leakcheck.analysis.overlap.vectors.text_model import TextModel
from leakcheck.core.cache_directory import EMBEDDINGS_DIRECTORY_NAME, CacheDirectory
from leakcheck.core.facts import fact
from leakcheck.stats.arrays import Matrix
lazy from leakcheck.analysis.overlap.vectors.embedding_cache import EmbeddingCache

# Passages between two progress updates and cache writes.
BATCH_SIZE = 128
# Part of a cache file's name. Increase it when the chunking or the stored format changes.
CACHE_FORMAT = 1


class Embedder:
    """A text model and its cache."""

    def __init__(self, model: TextModel, cache: EmbeddingCache) -> None:
        self._model, self._cache = model, cache

    def embed_passages(self, passages: Sequence[str], report_progress: Callable[[float], None]) -> list[Matrix]:
        """Return the embeddings of each passage, one per chunk. `report_progress` receives the finished fraction."""
        values = {passage: self._cache.load_value(passage) or b"" for passage in set(passages)}
        # A batch is padded to its longest text, so texts of similar length are embedded together.
        missing = sorted(
            (passage for passage, value in values.items() if not value), key=lambda text: (len(text), text)
        )
        total_length, finished_length = sum(map(len, missing)), 0
        for batch in batched(missing, BATCH_SIZE, strict=False):
            report_progress(finished_length / total_length)
            chunks = [self._model.split_into_chunks(passage) for passage in batch]
            vectors = iter(self._model.encode_chunks([chunk for passage_chunks in chunks for chunk in passage_chunks]))
            batch_values = [_serialize_vectors(np.array(list(islice(vectors, len(item))))) for item in chunks]
            self._cache.store_values(batch, batch_values)
            values.update(zip(batch, batch_values, strict=True))
            finished_length += sum(map(len, batch))
        vectors_by_passage = {passage: _deserialize_vectors(value) for passage, value in values.items()}
        return [vectors_by_passage[passage] for passage in passages]


@fact
def create_embedder(model: TextModel, cache_directory: CacheDirectory) -> Embedder:
    """Open the cache of `model`."""
    relative_path = f"{EMBEDDINGS_DIRECTORY_NAME}/{CACHE_FORMAT}-{model.digest[:32]}.sqlite"
    return Embedder(model, EmbeddingCache(cache_directory.path and cache_directory.path / relative_path))


def _serialize_vectors(vectors: Matrix) -> bytes:
    """Return the number of vectors as 4 bytes, and then their components as float16, which is enough to rank them."""
    return len(vectors).to_bytes(4) + vectors.astype("<f2").tobytes()


def _deserialize_vectors(value: bytes) -> Matrix:
    return np.frombuffer(value, "<f2", offset=4).reshape(int.from_bytes(value[:4]), -1).astype(np.float32)
