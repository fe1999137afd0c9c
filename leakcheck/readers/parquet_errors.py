"""Distinguishes valid Parquet files that PyArrow cannot read from corrupt ones."""

import re

from leakcheck.core.patterns import compile_lazily
from leakcheck.readers.object_paths import DataPath

_REWRITE_HINT = "Save it again with the tool that wrote it,"
# Each cause and its fix, by the pattern of Arrow's message. That message is never shown, since it may quote a value.
_UNSUPPORTED_FEATURES = {
    r"(?i)encrypted|decrypt": "the file is encrypted, and leakcheck takes no keys. Save a decrypted copy.",
    r"Logical type Undefined cannot be applied to group node": (
        "a nested column has a logical type that this version of PyArrow lacks. Upgrade PyArrow, or save the column "
        "as a plain list or struct."
    ),
    r"TIMESTAMP value does not fit": (
        "a timestamp is outside the 64-bit range that PyArrow can read. Save the column with a coarser unit."
    ),
    r"Map keys must be annotated as required": (
        f"a map column declares its keys as optional, which PyArrow refuses. {_REWRITE_HINT} with the map as a list "
        "of structs or as JSON."
    ),
    r"Nested data conversions not implemented for chunked": (
        "a nested column holds over 2 GB of strings in one batch, which PyArrow cannot read. "
        f"{_REWRITE_HINT} with smaller row groups."
    ),
    r"LZO|Support for codec .* not built": (
        f"it uses a compression codec that PyArrow lacks, such as LZO. {_REWRITE_HINT} with Snappy or Zstandard."
    ),
}
# In Thrift's compact protocol: the type of a data page, two sizes, an optional CRC, and a value count of 0.
_EMPTY_PAGE_HEADER = compile_lazily(
    rb"\x15[\x00\x06](?:\x15[\x80-\xff]{0,4}[\x00-\x7f]){2,3}[\x1c\x2c\x4c\x5c]\x15\x00\x15"
)
_MAX_HEADER_BYTES = 32
_SCAN_BYTES = 2**24


class MissingRowsError(OSError):
    """Arrow decoded another number of rows than the metadata states."""


def describe_unsupported_parquet(error: Exception, path: DataPath) -> str | None:
    """Return the cause of `error` and its fix, or None if the file at `path` seems to be corrupt."""
    if isinstance(error, MissingRowsError) and _has_empty_page(path):
        return (
            "a data page holds no values, and PyArrow skips all rows after it. "
            "Save it again with another tool, such as DuckDB."
        )
    # A quoted path could contain any of the patterns.
    text = re.sub(r"input source '.*':", "", str(error))
    return next((cause for pattern, cause in _UNSUPPORTED_FEATURES.items() if re.search(pattern, text)), None)


def _has_empty_page(path: DataPath) -> bool:
    with path.open("rb") as file:
        tail = b""
        while block := file.read(_SCAN_BYTES):
            if _EMPTY_PAGE_HEADER.search(tail + block):
                return True
            tail = block[-_MAX_HEADER_BYTES:]
    return False
