"""A table or a query in a database, as a location under `data` or `sources`."""

import re
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import asdict

from leakcheck.core.uris import is_uri


class DatabaseTable(Struct, frozen=True):
    """A `table` or a `query`, in the SQLite file `database` or on the server whose URI is in `database_env`."""

    database: str | None = None
    database_env: str | None = None
    table: str | None = None
    query: str | None = None

    def __post_init__(self) -> None:
        # No message quotes a value, which may be a URI with a password.
        if bool(self.database) == bool(self.database_env):
            raise ValueError("give either `database`, a SQLite file, or `database_env`, an environment variable.")
        if bool(self.table) == bool(self.query):
            raise ValueError("give either `table` or `query`.")
        if self.database and (is_uri(self.database) or "password=" in self.database):
            raise ValueError(
                "`database` takes the path of a SQLite file. Put a server's URI in an environment variable, "
                "and give its name as `database_env`."
            )
        if is_uri(self.table) or is_uri(self.query):
            raise ValueError("`table` and `query` take no URI. Put it in the variable that `database_env` names.")
        if self.database_env and not re.fullmatch(r"[A-Za-z_]\w*", self.database_env):
            raise ValueError("`database_env` takes the name of an environment variable, without `$`, not its value.")
        if "\0" in f"{self.database}{self.table}{self.query}":
            raise ValueError("`database`, `table` and `query` cannot contain a NUL character.")
        if re.search("[\ud800-\udfff]", f"{self.table}{self.query}"):
            raise ValueError("`table` and `query` cannot contain a lone surrogate, which UTF-8 cannot encode.")

    @property
    def identifiers(self) -> list[str]:
        """The parts of `table`, as in `schema.name`. A part in double quotes may contain dots."""
        parts = re.findall(r'(?:^|\.)(?:"((?:[^"]|"")+)"(?=\.|\Z)|([^.]*))', self.table or "")
        return [quoted.replace('""', '"') or plain for quoted, plain in parts]


# A path, a glob pattern or an object store's URI; or a table in a database.
DataLocation = str | DatabaseTable


def serialize_location(location: DataLocation, convert_path: Callable[[str], str]) -> str | dict[str, str]:
    """Return `location` as a spec holds it, with `convert_path` applied to a local path."""
    if isinstance(location, str):
        return location if is_uri(location) else convert_path(location)
    keys = {key: value for key, value in asdict(location).items() if value}
    return keys | {"database": convert_path(location.database)} if location.database else keys


def get_local_path(location: DataLocation) -> str | None:
    """Return the path or glob pattern that `location` names in the local file system, if any."""
    if isinstance(location, DatabaseTable):
        return location.database
    return None if is_uri(location) else location


def is_remote(location: DataLocation) -> bool:
    """Return whether reading `location` opens a network connection."""
    return get_local_path(location) is None


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'
