"""Read-only connections to a SQLite file, and the version of a table in one. It imports no numerical library."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from leakcheck.core.errors import InputError, format_suggestion
from leakcheck.core.inputs import compute_digest
from leakcheck.readers.data_files import DatabaseInput, reject_pointer_file
from leakcheck.spec.databases import quote_identifier

# How long a read waits for a writer's lock.
LOCK_TIMEOUT_SECONDS = 10

_ERROR_CAUSES = {
    sqlite3.SQLITE_NOTADB: "not a SQLite database, or an encrypted one. Name a file that SQLite wrote.",
    sqlite3.SQLITE_CORRUPT: "the database is corrupt or truncated. Copy it again.",
    sqlite3.SQLITE_BUSY: f"another process has locked the database for {LOCK_TIMEOUT_SECONDS} s. Run again later.",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check its permissions, and in WAL mode those of its directory.",
    sqlite3.SQLITE_READONLY: (
        "the connection is read-only. Give one SELECT statement. "
        "If the file has an unfinished journal, open it once with sqlite3."
    ),
}


@contextmanager
def connect_sqlite(item: DatabaseInput) -> Iterator[sqlite3.Connection]:
    """Yield a connection that can write no file. A SQLite error within the block raises `InputError`."""
    assert item.path
    try:
        uri = f"{item.path.absolute().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT_SECONDS, autocommit=True)) as connection:
            # ATTACH and VACUUM INTO would open, or create, another file.
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_TRUSTED_SCHEMA, False)
            # By default, a misspelled column in double quotes is a constant string.
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_DQS_DML, not item.location.query)
            connection.execute("PRAGMA query_only = ON")
            yield connection
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            reject_pointer_file(item.path)
        raise InputError(f"{item.name}: {_ERROR_CAUSES.get(code) or _describe_query_error(error)}") from None


def build_sqlite_query(item: DatabaseInput, connection: sqlite3.Connection) -> str:
    """Return the statement that selects the rows of `item`. Raises `InputError` if its table does not exist."""
    return item.location.query or f"SELECT * FROM {quote_identifier(_find_table(item, connection)[0])}"


def compute_sqlite_version(item: DatabaseInput) -> str | None:
    """Return the digests of the file and its write-ahead log, or None unless they determine the rows of `item`.

    They do not for a query, a view or a virtual table, which may depend on the time, on `random()` or on other files.
    """
    if not (item.path and item.location.table):
        return None
    with connect_sqlite(item) as connection:
        if _find_table(item, connection)[1] != "table":
            return None
    # Committed rows stay in the log until a checkpoint. A reader creates an empty log.
    log_path = Path(f"{item.path.resolve()}-wal")
    has_log = log_path.is_file() and log_path.stat().st_size
    return " ".join(map(compute_digest, [item.path, log_path] if has_log else [item.path]))


def _find_table(item: DatabaseInput, connection: sqlite3.Connection) -> tuple[str, str]:
    """Return the stored name of the table of `item`, and whether it is a `table`, a `view` or `virtual`."""
    rows = connection.execute("SELECT name, type FROM pragma_table_list WHERE name NOT GLOB 'sqlite_*' ORDER BY name")
    types_by_name: dict[str, str] = dict(rows)
    requested = item.location.table or ""
    *schemas, unqualified = item.location.identifiers
    for candidate in (requested, unqualified) if schemas in ([], ["main"]) else (requested,):
        for name, table_type in types_by_name.items():
            if name.encode().lower() == candidate.encode().lower():  # SQLite ignores the case of ASCII letters only.
                return name, table_type
    raise InputError(f"{item.name}: there is no such table. {format_suggestion(requested, types_by_name)}")


def _describe_query_error(error: sqlite3.Error) -> str:
    # Other messages may quote a value.
    if str(error).startswith(("no such ", "near ", "ambiguous column", "incomplete input", "You can only execute")):
        return f"the query is invalid ({str(error).rstrip('.')}). Give one SELECT statement."
    if str(error).startswith("Could not decode"):
        return "a text value is not UTF-8. Select its column with CAST(... AS BLOB), or correct it."
    return "the query failed. Give one SELECT statement, and run it in sqlite3 to see the cause."
