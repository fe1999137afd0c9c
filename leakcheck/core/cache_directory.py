"""The directory in which a run may store what it computes."""

from pathlib import Path

from msgspec import Struct

CACHE_DIRECTORY_NAME = ".leakcheck_cache"
EMBEDDINGS_DIRECTORY_NAME = "embeddings"


class CacheDirectory(Struct, frozen=True):
    """`path` is None if the run must neither read nor write a cache."""

    path: Path | None
