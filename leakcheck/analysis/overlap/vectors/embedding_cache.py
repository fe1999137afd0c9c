"""Stores the embeddings of one model by a digest of their text, in SQLite."""

import hashlib
import weakref
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
lazy import sqlite3

from leakcheck.core.atomic_write import PRIVATE_FILE_MODE, save_text
from leakcheck.core.errors import InputError

_CREATE_TABLE = "CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, checksum INTEGER, value BLOB)"


class EmbeddingCache:
    """The database at `path`. If that is None or unusable, a temporary one, so no text is embedded twice in a run."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        # An empty name is SQLite's temporary database, which is deleted when it is closed.
        self._connection = self._temporary_connection = self._connect("")
        # A symlink could direct the writes to one of the user's files.
        if path and not (path.is_symlink() or path.parent.is_symlink()):
            try:
                if not path.parent.exists():
                    path.parent.mkdir(parents=True)
                    save_text(path.parent / ".gitignore", "*\n")
                # An embedding reveals much of its text.
                path.touch(PRIVATE_FILE_MODE)
                self._connection = self._connect(path)
            except (InputError, OSError, sqlite3.Error) as error:
                self._abandon_file(error)

    def load_value(self, text: str) -> bytes | None:
        """Return the value stored for `text`, or None if it is missing or corrupt."""
        query = "SELECT checksum, CAST(value AS BLOB) FROM embeddings WHERE key = ?"
        try:
            checksum, value = self._connection.execute(query, (_compute_key(text),)).fetchone() or (None, None)
        except sqlite3.Error as error:
            self._abandon_file(error)
            return None
        return value if value and zlib.crc32(value) == checksum else None

    def store_values(self, texts: Sequence[str], values: Sequence[bytes]) -> None:
        """Store one value per text, in one transaction, so that an interrupted run keeps its finished batches."""
        records = [(_compute_key(text), zlib.crc32(value), value) for text, value in zip(texts, values, strict=True)]
        try:
            with self._connection:
                self._connection.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?)", records)
        except sqlite3.Error as error:
            self._abandon_file(error)

    def _connect(self, path: Path | str) -> sqlite3.Connection:
        connection = sqlite3.connect(path, check_same_thread=False)
        weakref.finalize(self, connection.close)
        connection.execute(_CREATE_TABLE)
        return connection

    def _abandon_file(self, error: Exception) -> None:
        """Continue with the temporary database, and delete the file if `error` says that it is corrupt."""
        self._connection = self._temporary_connection
        # A locked or read-only file raises a subclass.
        if self._path and type(error) is sqlite3.DatabaseError:
            with suppress(OSError):
                self._path.unlink()


def _compute_key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
