"""Formats any Arrow array as one string per row, which does not depend on how its values were stored."""

import hashlib
from collections.abc import Buffer, Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakcheck.readers.lists import (
    get_storage,
    is_list_type,
    is_numeric_type,
    join_lists,
    join_tokens,
    split_lists,
    split_maps,
)
from leakcheck.stats.arrays import Ints

DIGEST_PATTERN = "^sha256:[0-9a-f]{64}$"
# In a column that mixes objects with other values, the struct field that holds those other values.
REMAINDER_KEY = "\0"

# The keys of a chat message or of a typed part of one, in the OpenAI, Anthropic, Gemini and ShareGPT formats.
_ROLE_KEYS = ("role", "from", "speaker", "author")
_TEXT_KEYS = ("content", "text", "value", "parts", "utterance", "message")
_PAYLOAD_KEYS = (
    *("tool_calls", "function_call", "function", "input"),
    *("image_url", "image", "input_audio", "audio", "file", "source", "inline_data"),
)


def format_as_text(array: pa.Array) -> pa.Array:
    """Return one large string per row. A list is its parts, and an object its "key=value" entries in key order."""
    array = get_storage(array)
    arrow_type = array.type
    if pa.types.is_dictionary(arrow_type):
        return format_as_text(array.dictionary).take(array.indices)
    if is_list_type(arrow_type):
        lengths, elements = split_lists(array)
        if is_message_type(elements.type):
            return join_lists(lengths, _format_messages(elements))
        return join_tokens(lengths, format_as_text(elements))
    if pa.types.is_map(arrow_type):
        lengths, keys, values = split_maps(array)
        row_indices = np.repeat(np.arange(len(array)), lengths)
        return _join_entries(len(array), row_indices, _format_entries(format_as_text(keys), format_as_text(values)))
    if pa.types.is_struct(arrow_type):
        return _format_structs(array)
    if pa.types.is_time(arrow_type):
        # Match the CSV representation, whatever the stored unit.
        array = pc.replace_substring_regex(array.cast(pa.string()), r"\.0+$", "")
    if pa.types.is_timestamp(arrow_type) and arrow_type.tz:
        # The stored zone may differ between files, or be unknown on this system.
        array = array.view(pa.timestamp(arrow_type.unit, "UTC"))
    try:
        return array if arrow_type == pa.large_string() else array.cast(pa.large_string())
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:  # Binary values, unions and intervals.
        return pa.array([None if value is None else format_object(value) for value in array.to_pylist()], "large_utf8")


def format_object(value: object) -> str:
    """Return `value` as text. Bytes that are not UTF-8, such as an image, are represented by their digest."""
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return format_digest(value)
    # Text truncated inside an emoji has a lone surrogate, which UTF-8 cannot encode.
    return str(value).encode(errors="backslashreplace").decode()


def format_digest(content: Buffer) -> str:
    """Return a string that identifies `content`, and matches `DIGEST_PATTERN`."""
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def is_message_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is a struct for a chat message, or for a typed part of one."""
    if not pa.types.is_struct(arrow_type):
        return False
    keys = {field.name for field in arrow_type if not is_numeric_type(field.type)}
    if not keys.isdisjoint(_ROLE_KEYS):
        return not keys.isdisjoint((*_TEXT_KEYS, "tool_calls"))
    return "type" in keys and not keys.isdisjoint(("content", "text", "function", "image_url"))


def _format_messages(messages: pa.StructArray) -> pa.Array:
    """Return each message's text and payloads. Its role and metadata, such as a call's random id, are left out."""
    members = dict(zip(messages.type.names, messages.flatten(), strict=True))
    parts = [_format_content(members[key]) for key in (REMAINDER_KEY, *_TEXT_KEYS, *_PAYLOAD_KEYS) if key in members]
    row_indices = np.tile(np.arange(len(messages)), len(parts))
    return _join_rows(len(messages), row_indices, pa.concat_arrays(parts), np.argsort(row_indices, kind="stable"))


def _format_content(content: pa.Array) -> pa.Array:
    """Format one field of each message. The elements of a list there are parts, even without a "type" key."""
    if is_list_type(content.type):
        lengths, elements = split_lists(content)
        if pa.types.is_struct(elements.type) and _has_content_key(elements.type.names):
            return join_lists(lengths, _format_messages(elements))
    texts = format_as_text(content)
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _has_content_key(keys: Collection[str]) -> bool:
    return any(key in keys for key in (*_TEXT_KEYS, *_PAYLOAD_KEYS))


def _format_structs(structs: pa.StructArray) -> pa.Array:
    row_indices, entries = [np.empty(0, np.int64)], [pa.array([], pa.large_string())]
    for key, member in zip(structs.type.names, structs.flatten(), strict=True):
        texts = format_as_text(member)
        row_indices.append(np.flatnonzero(texts.is_valid()))
        texts = texts.drop_null()
        entries.append(texts if key == REMAINDER_KEY else _format_entries(pa.scalar(key, pa.large_string()), texts))
    return _join_entries(len(structs), np.concatenate(row_indices), pa.concat_arrays(entries))


def _format_entries(keys: pa.Array | pa.Scalar, values: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(keys, values, pa.scalar("=", pa.large_string()))


def _join_entries(row_count: int, row_indices: Ints, entries: pa.Array) -> pa.Array:
    sort_keys = [("row", "ascending"), ("entry", "ascending")]
    order = pc.sort_indices(pa.table({"row": row_indices, "entry": entries}), sort_keys)
    return _join_rows(row_count, row_indices, entries, order)


def _join_rows(row_count: int, row_indices: Ints, strings: pa.Array, order: Ints) -> pa.Array:
    """Join `strings` by their row. `order` sorts them by `row_indices`."""
    return join_lists(np.bincount(row_indices, minlength=row_count), strings.take(order))
