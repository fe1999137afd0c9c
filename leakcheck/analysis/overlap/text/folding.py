"""Fold the non-ASCII characters of UTF-8 text in place, so that a byte-level tokenizer handles every script.

The result is only ever hashed. A letter becomes its compatibility decomposition, in lowercase and without combining
marks, at one or two bytes per code point. Any other character becomes a space.
"""

import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

type Bytes = NDArray[np.uint8]

# UTF-8 never uses this byte, so it marks the bytes to delete.
_DELETED = 0xFF
_MAX_ENCODED_BYTES = 4
# A prime, so that the letters of one alphabet get distinct bytes above ASCII.
_LETTER_CODE_COUNT = 127
# In a script without spaces, one character in this many ends a token, which makes a token about as informative as a
# word. The character alone decides (content-defined chunking), so a passage has the same tokens in any context.
_MEAN_TOKEN_LENGTHS = {"CJK": 2, "HIRAGANA": 3, "KATAKANA": 3, "THAI": 4, "LAO": 4, "KHMER": 4, "MYANMAR": 4}


def fold_non_ascii(data: Bytes) -> Bytes:
    """Return `data`, which must be valid UTF-8, with each non-ASCII character folded."""
    starts = np.flatnonzero(data >= 0xC0)
    folded = np.append(data, np.zeros(_MAX_ENCODED_BYTES, np.uint8))
    byte_counts = 2 + (data[starts] >= 0xE0).astype(np.uint32) + (data[starts] >= 0xF0)
    windows = np.ndarray(len(data), "<u4", folded, strides=(1,))
    characters, inverse = np.unique(
        windows[starts] & np.uint32(2**32 - 1) >> (32 - 8 * byte_counts), return_inverse=True
    )
    table = np.frombuffer(b"".join(map(_fold_character, characters.tolist())), np.uint8)
    for offset in range(_MAX_ENCODED_BYTES):
        is_inside = byte_counts > offset
        folded[starts[is_inside] + offset] = table[offset::_MAX_ENCODED_BYTES][inverse[is_inside]]
    folded = folded[: len(data)]
    return np.compress(folded != _DELETED, folded)


@cache
def _fold_character(encoded: int) -> bytes:
    """Return the padded replacement of the character whose UTF-8 bytes are the little-endian integer `encoded`."""
    character = encoded.to_bytes(_MAX_ENCODED_BYTES, "little").rstrip(b"\0").decode(errors="replace")
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return b"".join(map(_encode_code_point, decomposed))[:_MAX_ENCODED_BYTES].ljust(
        _MAX_ENCODED_BYTES, bytes([_DELETED])
    )


def _encode_code_point(character: str) -> bytes:
    category = unicodedata.category(character)
    if character.isascii():
        return character.encode()
    if category in ("Mn", "Cf"):
        return b""
    if category[0] not in "LNM":
        return b" "
    script = unicodedata.name(character, "").partition(" ")[0]
    high, low = divmod(ord(character), _LETTER_CODE_COUNT)
    code = [0x80 + low, 0x80 + high % _LETTER_CODE_COUNT][: 2 if script == "CJK" else 1]
    ends_token = (
        script in _MEAN_TOKEN_LENGTHS and (ord(character) * 0x9E3779B1 >> 16) % _MEAN_TOKEN_LENGTHS[script] == 0
    )
    return bytes(code) + b" " * ends_token
