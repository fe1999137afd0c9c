"""Locates quoted fields and record boundaries in delimited text."""

import codecs
import re

import numpy as np

from leakcheck.readers.streams import find_last_line_end

# How far from a block's end to search for a quote that unambiguously opens a field.
_TAIL_BYTES = 2**16


def find_last_record_end(block: bytes, separator: str) -> int:
    """Return the offset after the last complete record, or 0. A quote inside a field, as in 5'10", is literal."""
    if b'"' not in block:
        return find_last_line_end(block)
    delimiters = _escape_delimiters(separator)
    records_pattern = re.compile(
        rb'(?:(?:[^"\r\n]++|(?<![^%s])"(?:[^"]++|"")*+"|(?<=[^%s])")*+[\r\n])*+' % (delimiters, delimiters)
    )
    opening_pattern = re.compile(rb'(?<=[%s])"[^"%s]' % (delimiters, delimiters))
    opening_quote = opening_pattern.search(block, max(len(block) - _TAIL_BYTES, 0))
    for start in (opening_quote.start(), 0) if opening_quote and len(block) > _TAIL_BYTES else (0,):
        if (match := records_pattern.match(block, start)) and match.end() > start:
            return match.end()
    return 0


def count_line_ends(block: bytes) -> int:
    """Return the number of line terminators, which are carriage returns in a classic Mac OS file."""
    # NumPy is five times as fast as `bytes.count`, and releases the GIL.
    characters = np.frombuffer(block, np.uint8)
    return max((int(np.count_nonzero(characters == end)) for end in b"\r\n" if end in block), default=0)


def find_unmatched_quote_line(block: bytes, separator: str) -> int | None:
    """Return the line number, from 1, of a quote that opens a field and is not properly closed, or None.

    A parser would merge all rows up to the next quote into that field.
    """
    block = block.removeprefix(codecs.BOM_UTF8)
    if _are_quotes_paired(block, separator):
        return None
    delimiters = _escape_delimiters(separator)
    closed_field = rb'"(?:[^"]++|"")*+"(?= *(?![^%s]))' % delimiters
    single_line_field = rb'"(?:[^"\r\n]++|"")*+"'
    prefix = re.match(rb'(?:[^"]++|(?<=[^%s])"|%s|%s)*+' % (delimiters, closed_field, single_line_field), block)
    return count_line_ends(block[: prefix.end()]) + 1 if prefix and prefix.end() < len(block) else None


def _are_quotes_paired(block: bytes, separator: str) -> bool:
    """Return whether all quotes alternately open and close a field. This fast path avoids the regex scan."""
    byte_values = np.frombuffer(block, np.uint8)
    quote_offsets = np.flatnonzero(byte_values == ord('"'))
    is_delimiter = np.isin(np.arange(256), list(f'{separator}\r\n"'.encode()))
    before = byte_values.take(quote_offsets[::2] - 1, mode="clip")
    after = byte_values.take(quote_offsets[1::2] + 1, mode="clip")
    return bool(is_delimiter[before].all() and is_delimiter[after].all())


def _escape_delimiters(separator: str) -> bytes:
    """Return the characters that end a field, escaped for a regex character class."""
    return re.escape(separator.encode()) + rb"\r\n"
