"""Parses lists and objects that were saved as strings: as JSON, or as the repr of Python or NumPy."""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakcheck.core.patterns import compile_lazily
from leakcheck.readers.lists import split_lists, sum_by_list
from leakcheck.readers.nested_text import format_as_text
from leakcheck.readers.numbers import match_regex
from leakcheck.readers.raw import build_missing_lookup
from leakcheck.stats.arrays import Bools, Ints

# NumPy, PyTorch and pandas print "..." in place of the middle of a long array.
TRUNCATED_LIST_PATTERN = r"^(?:tensor\(|array\()?\[[-+\d.e\s,\[\]]*\d[\s,.\]]*\.\.\."

# Enough values to show that a column is not serialized, without matching all of them.
_PROBE_VALUE_COUNT = 64
# The start of a list or an object. Prose in brackets, such as "[deleted]", does not match.
_START = compile_lazily(
    r"""^(?:tensor\(|array\()?(?:\[\s*(?:[-+\d.{\["'\]]|np\.|array|(?i:nan|true|false))|\{\s*["'}\d])""", re.ASCII
)
_WRAPPER_PATTERN = r"np\.\w+\(|tensor\(|array\(|,\s*(?:dtype|device|shape)=(?:\([^)]*\)|[^,)]*)|\)"
_NUMBER = r"(?:[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf|Infinity)|nan|NaN)"
_NUMBER_LIST_PATTERN = rf"^\[[\s\[]*(?:{_NUMBER}(?:[\s,\[\]]+{_NUMBER})*)?[\s,\]]*\]$"
_REPR_TOKEN = compile_lazily(
    r"""(?P<string>'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")|(?P<wrapper>array\(|np\.\w+\(|,\s*dtype=[^)]*\))"""
    r"|(?P<number>-?\d[\d.eE+-]*)|(?P<word>\w+)|(?P<space>\s+)|(?P<symbol>.)",
    re.DOTALL,
)
_JSON_WORDS = {"None": "null", "True": "true", "False": "false", "nan": "NaN", "inf": "Infinity"}
_ESCAPE = compile_lazily(r"\\(?:[xuU](?P<code>(?<=x)[\da-f]{2}|(?<=u)[\da-f]{4}|(?<=U)00[\da-f]{6})|(?P<character>.))")
_CONTROL_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}


def count_serialized(strings: pa.Array, missing_values: tuple[str, ...]) -> int:
    """Return how many of `strings` look like a list or an object, minus how many other values there are."""
    head = strings[:_PROBE_VALUE_COUNT]
    # Arrow converts an encoded array to Python many times slower.
    head = format_as_text(head) if isinstance(head, pa.DictionaryArray) else head
    probe = [text for text in head.to_pylist() if text and text not in missing_values]
    if len(probe) > _PROBE_VALUE_COUNT / 4 and not any(map(_START.match, probe)):
        return -len(strings)
    strings = format_as_text(strings).drop_null()
    strings = strings.filter(pc.invert(pc.is_in(strings, options=build_missing_lookup(missing_values))))
    return 2 * int(np.count_nonzero(match_regex(strings, _START.pattern))) - len(strings)


def parse_number_lists(strings: pa.Array) -> tuple[Ints, np.ndarray, Bools]:
    """Return the length of each list in `strings`, the numbers of all, and a mask of the strings that are lists."""
    strings = strings.fill_null("")
    is_list = match_regex(strings, _NUMBER_LIST_PATTERN)
    if (match_regex(strings, r"^(?:tensor|array|\[[\s\[]*(?:np\.|array|(?i:true|false)))") & ~is_list).any():
        for pattern, replacement in ((_WRAPPER_PATTERN, ""), ("[Tt]rue", "1"), ("[Ff]alse", "0")):
            strings = pc.replace_substring_regex(strings, pattern, replacement)
        is_list = match_regex(strings, _NUMBER_LIST_PATTERN)
    strings = pc.if_else(is_list, strings, None)
    for symbol in ",[]":
        strings = pc.replace_substring(strings, symbol, " ")
    lengths, tokens = split_lists(pc.ascii_split_whitespace(strings))
    is_number = np.asarray(pc.not_equal(tokens, ""))
    return sum_by_list(lengths, is_number), np.asarray(tokens.filter(is_number).cast(pa.float64())), is_list


def parse_value(text: str) -> Any:
    """Return the list or the dict that `text` represents, or else `text`. Nothing is evaluated."""
    if text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, RecursionError):
            return json.loads(_convert_repr_to_json(text))
    return text


def _convert_repr_to_json(text: str) -> str:
    tokens = [""]
    for match in _REPR_TOKEN.finditer(text):
        token = match.group()
        if match.lastgroup in ("wrapper", "space") or token == ")":
            continue
        if match.lastgroup == "string":
            token = json.dumps(_ESCAPE.sub(_unescape_character, token[1:-1]))
        elif match.lastgroup == "number" and token.endswith("."):
            token += "0"
        if token == ":" and not tokens[-1].endswith('"'):
            tokens[-1] = json.dumps(tokens[-1])
        # NumPy separates the elements of an array by whitespace alone.
        if tokens[-1] not in ("", "[", "{", ",", ":", "-") and token not in ("]", "}", ",", ":"):
            tokens.append(",")
        tokens.append(_JSON_WORDS.get(token, token))
    return "".join(tokens)


def _unescape_character(match: re.Match[str]) -> str:
    character = match["character"]
    return _CONTROL_CHARACTERS.get(character, character) if character else chr(int(match["code"], 16))
