"""The reader for PostgreSQL, through ADBC's binary COPY. No message holds any part of the server's URI."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
lazy from adbc_driver_manager import Error as DriverError
lazy from adbc_driver_postgresql.dbapi import connect
lazy from sqlglot import TokenError, TokenType, tokenize

from leakcheck.core.errors import InputError
from leakcheck.readers.data_files import DatabaseInput
from leakcheck.readers.numbers import MAX_EXACT_INTEGER
from leakcheck.spec.databases import quote_identifier

# libpq's default is to wait indefinitely.
CONNECT_TIMEOUT_SECONDS = 15

_SESSION_STATEMENTS = (
    # After a transaction's first query, the server refuses to make it writable again.
    "SET TRANSACTION READ ONLY",
    # A scan would otherwise start wherever a concurrent one is, and row numbers would differ between runs.
    "SET LOCAL synchronize_seqscans = off",
)
# The types whose binary form the driver misreads, or that have values which Arrow lacks.
_CONVERSIONS = {
    **dict.fromkeys(("date", "timestamp", "timestamptz"), "CASE WHEN isfinite({0}) THEN {0} END"),
    **dict.fromkeys(("uuid", "json", "jsonb"), "{0}::text"),
    "money": "{0}::numeric",
    "oid": "{0}::int8",
    "_numeric": "{0}::float8[]",
    "_money": "{0}::numeric[]::float8[]",
    "record": "to_json({0})::text",
}
_NUMERIC_TYPES = ("numeric", "money")
# The SQLSTATE codes whose messages quote only the query: a syntax error, and an undefined or ambiguous name.
_QUERY_ERROR_STATES = ("42601", "42702", "42703", "42883", "42P01")
# The driver reports most errors without a code, so they are recognized by their text, which is never shown.
_ERROR_CAUSES = {
    "read-only transaction|data-modifying|read-write mode": "the connection is read-only. Give one SELECT statement.",
    "permission denied": "permission denied. Grant the role SELECT on the table, and USAGE on its schema.",
    "canceling statement": "the server canceled the query. Check its `statement_timeout`, and run again.",
    "terminating connection|server closed|connection (?:to server was|has been) |no connection|could not receive|SSL": (
        "the connection was lost before the last row. Run again."
    ),
    "": "the query failed, or the connection was lost. Run the query in psql to see the cause.",
}
_CONNECTION_ERROR_CAUSES = {
    "authentication failed|no password|pg_hba|role .* does not exist": "the server refused the role or the password",
    "database .* does not exist": "the database does not exist",
    "invalid|missing|unexpected": "the URI is invalid",
    "": "the server cannot be reached",
}


def read_postgresql(item: DatabaseInput) -> Iterator[pa.Table]:
    """Yield the rows of `item`, at least one table of them. The type of a `numeric` column may differ between them."""
    connection = _open_connection(item)
    try:
        with connection.cursor() as cursor:
            for statement in _SESSION_STATEMENTS:
                cursor.execute(statement)
            query, fields = _describe_query(item, cursor)
            cursor.execute(_build_converting_query(query, fields))
            names = [field.name for field in fields]
            yield pa.Table.from_arrays([pa.nulls(0)] * len(names), names=names)
            for batch in cursor.fetch_record_batch():
                columns = [
                    _narrow_numeric(column) if _get_type_name(field) in _NUMERIC_TYPES else column
                    for field, column in zip(fields, batch.columns, strict=True)
                ]
                yield pa.Table.from_arrays(columns, names=names)
    except (DriverError, OSError, pa.ArrowException) as error:
        raise InputError(f"{item.name}: {_describe_error(error)}") from None
    finally:
        with suppress(DriverError):
            connection.close()  # The transaction is never committed.


def _open_connection(item: DatabaseInput) -> Any:
    variable = item.location.database_env or ""
    if not (uri := os.environ.get(variable, "").strip()):
        raise InputError(f"{item.name}: the environment variable {variable} is not set. Set it to the server's URI.")
    # SQLAlchemy's URIs name a driver, as in postgresql+psycopg://.
    uri, match_count = re.subn(r"^postgres(?:ql)?(?:\+\w+)?://", "postgresql://", uri)
    if not match_count:
        raise InputError(f"{item.name}: {variable} does not hold a PostgreSQL URI. No other server is supported.")
    if not find_spec("adbc_driver_postgresql"):
        raise InputError(
            f'{item.name}: PostgreSQL needs a driver. Install the `postgresql` extra: pip install ".[postgresql]"'
        )
    if "connect_timeout=" not in uri and "PGCONNECT_TIMEOUT" not in os.environ:
        uri += f"{'&' if '?' in uri.rpartition('@')[2] else '?'}connect_timeout={CONNECT_TIMEOUT_SECONDS}"
    try:
        return connect(uri)
    except (DriverError, UnicodeError) as error:
        cause = _match_cause(_CONNECTION_ERROR_CAUSES, error)
    # Raised outside the handler, so that the driver's error is not even its context.
    raise InputError(f"{item.name}: cannot connect: {cause}. Check the URI in {variable}.")


def _describe_query(item: DatabaseInput, cursor: Any) -> tuple[str, list[pa.Field]]:
    """Return the statement for `item` and its columns. Preparing it fails if it is more than one statement."""
    location = item.location
    query = location.query or f"SELECT * FROM {'.'.join(map(quote_identifier, location.identifiers))}"
    if not (fields := list(cursor.adbc_execute_schema(query))):
        raise InputError(f"{item.name}: the query returns no columns, and the connection is read-only. Give a SELECT.")
    return _remove_terminator(query), fields


def _remove_terminator(query: str) -> str:
    """Return `query` up to its first semicolon that is not in a string, an identifier or a comment."""
    with suppress(TokenError):  # The server then reports the semicolon.
        for token in tokenize(query, "postgres") if ";" in query else ():
            if token.token_type == TokenType.SEMICOLON:
                return query[: token.start]
    return query


def _build_converting_query(query: str, fields: list[pa.Field]) -> str:
    """Return `query` as a subquery whose columns have types that Arrow holds. Its own names may be duplicates."""
    aliases = [f"c{index}" for index in range(len(fields))]
    expressions = [_get_conversion(field).format(alias) for field, alias in zip(fields, aliases, strict=True)]
    return f"SELECT {', '.join(expressions)} FROM (\n{query}\n) AS q ({', '.join(aliases)})"


def _get_conversion(field: pa.Field) -> str:
    if conversion := _CONVERSIONS.get(_get_type_name(field)):
        return conversion
    # An extension type is one that the driver does not decode, such as inet or pgvector's vector.
    if isinstance(field.type, pa.BaseExtensionType):
        return "{0}::text"
    if pa.types.is_list(field.type) and isinstance(field.type.value_type, pa.BaseExtensionType):
        return "{0}::text[]"
    return _CONVERSIONS["record"] if "extension<" in str(field.type) else "{0}"


def _get_type_name(field: pa.Field) -> str:
    name: bytes = (field.metadata or {}).get(b"POSTGRESQL:type", b"")
    return name.decode()


def _narrow_numeric(column: pa.Array) -> pa.Array:
    """Return a `numeric` column as integers or floats, or as strings if a float would merge two integers."""
    strings = getattr(column, "storage", column)
    with suppress(pa.ArrowInvalid):
        return strings.cast(pa.int64())
    floats = strings.cast(pa.float64())
    is_inexact = pc.and_(pc.is_finite(floats), pc.greater_equal(pc.abs(floats), float(MAX_EXACT_INTEGER)))
    return strings if pc.any(is_inexact).as_py() else floats


def _describe_error(error: Exception) -> str:
    if getattr(error, "sqlstate", None) in _QUERY_ERROR_STATES:
        message = dict(getattr(error, "details", ())).get(b"PG_DIAG_MESSAGE_PRIMARY", b"").decode(errors="replace")
        return f"the query is invalid ({message}). Give a table, whose name is case-sensitive, or one SELECT statement."
    return _match_cause(_ERROR_CAUSES, error)


def _match_cause(causes_by_pattern: dict[str, str], error: Exception) -> str:
    text = str(error).partition("Query was:")[0]
    return next(cause for pattern, cause in causes_by_pattern.items() if re.search(pattern, text))
