"""JSON encoding of results, including NumPy values."""

from typing import Any
lazy import json

import msgspec


def format_json(document: object) -> str:
    """Return `document` as indented JSON. It is ASCII, so that it is valid in any output encoding."""
    return json.dumps(to_builtins(document), indent=2) + "\n"


def encode_json(document: object) -> bytes:
    """Return `document` as compact JSON. NumPy values become numbers and lists, and NaN and infinity become null."""
    return msgspec.json.encode(document, enc_hook=lambda value: value.tolist())


def to_builtins(document: object) -> Any:
    """Convert `document` to dicts, lists and scalars by a JSON round trip."""
    return msgspec.json.decode(encode_json(document))
