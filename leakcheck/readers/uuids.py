"""Gives each UUID one spelling, whether it is stored as 16 bytes or as text in any letter case."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_BYTE_COUNT, _TEXT_LENGTH = 16, 36
_HYPHEN_OFFSETS = (8, 12, 16, 20)
_PATTERN = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"


def format_uuids(uuids: pa.FixedSizeBinaryArray) -> pa.Array:
    """Return `uuids` as hyphenated lowercase strings."""
    content = memoryview(uuids.buffers()[1] or b"")[uuids.offset * _BYTE_COUNT :][: len(uuids) * _BYTE_COUNT]
    digits = np.frombuffer(content.hex().encode(), np.uint8).reshape(-1, 2 * _BYTE_COUNT)
    characters = np.ascontiguousarray(np.insert(digits, _HYPHEN_OFFSETS, ord("-"), axis=1))
    offsets = np.arange(len(uuids) + 1, dtype=np.int64) * _TEXT_LENGTH
    strings = pa.LargeStringArray.from_buffers(len(uuids), pa.py_buffer(offsets), pa.py_buffer(characters.ravel()))
    return pc.if_else(uuids.is_valid(), strings, None) if uuids.null_count else strings


def lowercase_uuids(strings: pa.Array) -> pa.Array:
    """Return `strings` with those that are UUIDs in lowercase."""
    has_uuid_length = np.asarray(pc.binary_length(strings)) == _TEXT_LENGTH
    if not has_uuid_length.any():
        return strings
    candidates = strings.filter(has_uuid_length)
    # The pattern is matched only if it could change a value, since it is several times slower.
    if (
        candidates.equals(pc.ascii_lower(candidates))
        or not pc.any(pc.match_substring_regex(candidates, _PATTERN)).as_py()
    ):
        return strings
    return pc.if_else(pc.match_substring_regex(strings, _PATTERN), pc.ascii_lower(strings), strings)
