"""Paths in an object store, through `pyarrow.fs`."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, Self
from urllib.parse import quote, unquote

lazy from pyarrow.fs import FileSelector, FileSystem, FileType

from leakcheck.core.errors import InputError
from leakcheck.core.patterns import compile_lazily
from leakcheck.core.uris import redact_uri, split_uri

# Arrow reports a failed request as an OSError, as it does a corrupt file. These are its prefixes for the former.
_REQUEST_ERROR = compile_lazily(
    r"AWS Error|google::cloud::Status|Azure Error|When resolving region|Bucket '.*' not found"
)
# Each cause, by the pattern of the error's text. That text is never shown, since it may quote a signed URL.
_REQUEST_ERROR_CAUSES = {
    r"ACCESS_DENIED|ACCESS_KEY|SIGNATURE|(?i:token|credential|unauthenticated|permission|authoriz|authenticat)": (
        "the object store denied access. Check the provider's credentials, and that they may list and read it."
    ),
    r"NO_SUCH_|NOT_FOUND|NotFound|not found": "the bucket or the object does not exist. Check its name.",
    "": "a request to the object store failed. Check the network, the endpoint and the region, and run again.",
}
# The metadata that changes whenever an object is written, in GCS, and in S3 and Azure.
_VERSION_KEYS = ("generation", "ETag")
# The GCS client's default is to retry a failed request for 15 minutes.
GCS_RETRY_SECONDS = 30


@dataclass(frozen=True)
class ObjectPath:
    """An object or a prefix, with the part of `Path`'s interface that readers use. `str` omits the credentials."""

    # The URI up to the bucket or container, which is the first component of `key`, for display.
    display_root: str
    key: PurePosixPath
    filesystem: Any = field(compare=False, repr=False)
    # The URI as the user gave it, which may hold credentials.
    origin_uri: str = field(compare=False, repr=False)
    # The type from a listing, which saves a request.
    listed_type: int | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return "/".join((self.display_root, *self.key.parts[1:]))

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=self.key / name, listed_type=None)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parent(self) -> Self:
        return replace(self, key=self.key.parent, listed_type=None)

    @property
    def parts(self) -> tuple[str, ...]:
        return self.key.parts

    def absolute(self) -> Self:
        return self

    def is_dir(self) -> bool:
        return bool(self._get_type() == FileType.Directory)

    def is_file(self) -> bool:
        return bool(self._get_type() == FileType.File)

    def glob(self, pattern: str) -> list[Self]:
        """Return the objects and prefixes below this prefix that match `pattern`, as `glob.glob` would."""
        regex = re.compile(glob.translate(pattern, recursive=True, seps="/"))
        selector = FileSelector(str(self.key), allow_not_found=True, recursive="/" in pattern or "**" in pattern)
        with self._convert_errors():
            entries = self.filesystem.get_file_info(selector)
        paths = (replace(self, key=PurePosixPath(entry.path), listed_type=int(entry.type)) for entry in entries)
        return [path for path in paths if regex.match(str(path.key.relative_to(self.key)))]

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        """Return a seekable Arrow file. Each read is one range request."""
        file: IO[bytes] = self.filesystem.open_input_file(str(self.key))
        return file

    def read_version(self) -> str | None:
        """Return the object's generation or ETag, or None if the store has neither."""
        with self._convert_errors(), self.filesystem.open_input_file(str(self.key)) as file:
            metadata = file.metadata()
        return next((metadata[key].decode() for key in _VERSION_KEYS if metadata.get(key)), None)

    def _get_type(self) -> int:
        if self.listed_type is not None:
            return self.listed_type
        with self._convert_errors():
            return int(self.filesystem.get_file_info(str(self.key)).type)

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"{self}: {describe_request_error(error)}") from None


DataPath = Path | ObjectPath


def parse_object_uri(uri: str) -> tuple[ObjectPath, str]:
    """Return the longest prefix of `uri` that has no wildcard, and the rest. Raises `InputError` if it is invalid."""
    scheme, user, password, location, query = split_uri(uri)
    host, *parts = location.rstrip("/").split("/")
    prefix_length = next((index for index, part in enumerate(parts) if re.search(r"[*?[]", part)), len(parts))
    credentials = ":".join(quote(unquote(part), safe="") for part in (user, password) if part)
    if scheme in ("gs://", "gcs://") and "retry_limit_seconds=" not in query:
        query = f"{query}&retry_limit_seconds={GCS_RETRY_SECONDS}".lstrip("&")
    prefix = "/".join((host, *map(quote, parts[:prefix_length])))
    try:
        filesystem, key = FileSystem.from_uri(
            f"{scheme}{credentials and credentials + '@'}{prefix}?{query}".rstrip("?")
        )
    except OSError as error:
        raise InputError(f"{redact_uri(uri)}: {describe_request_error(error)}") from None
    except ValueError, NotImplementedError:
        raise InputError(
            f"{redact_uri(uri)}: not a valid URI for pyarrow.fs. Check its bucket, which cannot have a wildcard, "
            "and its query parameters."
        ) from None
    key_path = PurePosixPath(key)
    root_parts = parts[: prefix_length - len(key_path.parts) + 1]
    display_root = redact_uri(f"{scheme}{user and user + '@'}{'/'.join((host, *root_parts))}")
    return ObjectPath(display_root, key_path, filesystem, uri), "/".join(parts[prefix_length:])


def get_readable(path: DataPath) -> Path | IO[bytes]:
    """Return `path` for a library that takes a path or a file: itself if it is local, and otherwise an open file."""
    return path if isinstance(path, Path) else path.open("rb")


def is_request_error(error: Exception) -> bool:
    """Return whether `error` comes from a request to an object store."""
    return isinstance(error, OSError) and _REQUEST_ERROR.search(str(error)) is not None


def describe_request_error(error: Exception) -> str:
    """Return the cause of a failed request to an object store, and its fix."""
    text = "NOT_FOUND" if isinstance(error, FileNotFoundError) else re.sub(r"'[^']*'", "", str(error))
    return next(cause for pattern, cause in _REQUEST_ERROR_CAUSES.items() if re.search(pattern, text))
