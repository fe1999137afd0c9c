"""Keys of undeclared groups: whole columns, a part of a path or composite id, or a repeated long text."""

import re
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from itertools import takewhile
from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakcheck.analysis.overlap.record import hash_normalized_values
from leakcheck.core.patterns import compile_lazily
from leakcheck.stats.arrays import Bools, Floats, Hashes, subsample_evenly
from leakcheck.stats.hashing import MISSING_HASH
from leakcheck.tables.column_values import CategoryColumn
from leakcheck.tables.grouping import compute_group_keys, separate_missing_keys
from leakcheck.tables.rows import Rows

# A key with fewer distinct values is an ordinary category, whose values are expected in every split.
MIN_GROUPS = 12
# The number of distinct values that are read to find a column's structure.
INSPECTED_COUNT = 200
# A path or composite id has a digit or a slash, and is no longer than this. Only so many of its tokens are tried.
MAX_PATH_LENGTH = 400
MAX_PATH_SPACES = 4
MAX_TOKENS = 16
# A sentence has this many words. Chinese and Japanese have about two characters per word.
MIN_SENTENCE_WORDS = 5

_SEPARATORS = "/\\_.:|#?&=@~+-"
# A date, with any time of day that follows it.
_DATE_PATTERN = compile_lazily(
    r"(?<!\d)(19|20)\d\d([-_/.]?(0[1-9]|1[0-2])[-_/.]?[0-3]\d(T?\d{2,6}|[T _]\d\d([-:]\d\d){1,2})?|[-_/.][01]\d)(?!\d)"
)
_UUID_PATTERN = compile_lazily(r"(?i)([\da-f]{8})(-[\da-f]{4}){3}-[\da-f]{12}")
_FILE_SUFFIX_PATTERN = r"\.[A-Za-z]\w{1,4}$"


@dataclass(frozen=True)
class GroupKey:
    """A `GroupKeyFunction` whose groups are the rows that agree in all of `columns`."""

    columns: tuple[str, ...]

    def __call__(self, rows: Rows) -> Hashes:
        return compute_group_keys(self.columns, rows)


@dataclass(frozen=True)
class PartKey(GroupKey):
    """The part of one string column that `pattern` captures. A row without that part is a group of its own."""

    # A regular expression with one capture group, valid in both Python and RE2.
    pattern: str
    # False if the part varies in several tokens, one of which may be the class.
    is_single_token: bool

    @override
    def __call__(self, rows: Rows) -> Hashes:
        return compute_group_keys(self.columns, replace(rows, columns={self.columns[0]: self._extract_parts(rows)}))

    def rank_parts(self, rows: Rows) -> Floats:
        """Return the dense rank of each row's part in natural order, or NaN. Sibling directories are adjacent."""
        parts = self._extract_parts(rows)
        padded = pc.replace_substring_regex(parts.dictionary, r"\d+", r"00000000\0")
        order = np.asarray(pc.sort_indices(pc.replace_substring_regex(padded, r"0*(\d{9,})", r"\1")))
        return parts.map_to_rows(np.argsort(order))

    def _extract_parts(self, rows: Rows) -> CategoryColumn:
        column = rows.get_categories(self.columns[0])
        named_pattern = re.sub(r"\((?!\?)", "(?P<part>", self.pattern)
        parts = pc.struct_field(pc.extract_regex(column.dictionary, named_pattern), "part")
        encoded = pc.if_else(pc.equal(parts, ""), pa.scalar(None, parts.type), parts).dictionary_encode()
        codes = column.map_to_rows(np.asarray(encoded.indices.fill_null(-1), np.int64), -1)
        return CategoryColumn.from_codes(codes.astype(np.int32), encoded.dictionary)


@dataclass(frozen=True)
class TextKey(GroupKey):
    """The text of one column. A row whose text is short or boilerplate is a group of its own."""

    boilerplate_hashes: tuple[int, ...] = ()

    @override
    def __call__(self, rows: Rows) -> Hashes:
        hashes, is_key = self.hash_texts(rows)
        return separate_missing_keys(hashes, ~is_key, rows)

    def hash_texts(self, rows: Rows) -> tuple[Hashes, Bools]:
        """Return the hash of each row's text, and whether it can identify a group."""
        hashes = hash_normalized_values(rows, self.columns[0])
        is_excluded = np.isin(hashes, np.array([MISSING_HASH, *self.boilerplate_hashes], np.uint64))
        return hashes, has_min_words(rows.get_categories(self.columns[0]), MIN_SENTENCE_WORDS) & ~is_excluded


def has_min_words(column: CategoryColumn, word_count: int) -> Bools:
    """Return a mask of the rows whose text has at least `word_count` words."""
    pattern = rf"(?s)^(?:.*?(?:\S\s+\S|[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}\p{{Thai}}]{{2}})){{{word_count - 1}}}"
    return column.map_to_rows(np.asarray(pc.match_substring_regex(column.dictionary, pattern)), 0) > 0


def has_file_names(column: CategoryColumn) -> bool:
    """Return whether most values of `column` end in a file suffix."""
    values = column.dictionary[:INSPECTED_COUNT]
    return 2 * int(np.count_nonzero(pc.match_substring_regex(values, _FILE_SUFFIX_PATTERN))) > len(values)


def iter_part_keys(name: str, column: CategoryColumn) -> Iterator[PartKey]:
    """Yield the distinct parts of the paths or composite ids in `column` that have many values, other than dates."""
    inspected = column.dictionary.take(subsample_evenly(np.argsort(column.dictionary_hashes), INSPECTED_COUNT))
    values = [
        value
        for value in inspected.to_pylist()
        if len(value) <= MAX_PATH_LENGTH and value.count(" ") <= MAX_PATH_SPACES and re.search(r"[\d/\\]", value)
    ]
    if 2 * len(values) <= len(inspected):
        return
    masked_values = values
    if 2 * sum(map(bool, map(_DATE_PATTERN.search, values))) > len(values):
        masked_values = [_DATE_PATTERN.sub(lambda date: re.sub(r"\d", "0", date[0]), value) for value in values]
    # Every token of a random id is as good as any other, so the first stands for all.
    masked_values = [_UUID_PATTERN.sub(r"\1-0-0-0-0", value) for value in masked_values]
    seen = {_strip_common_affixes(values)}
    for pattern in _iter_part_patterns(values):
        if len(set(_extract_all(pattern, masked_values))) < MIN_GROUPS:
            continue
        if (parts := _strip_common_affixes(_extract_all(pattern, values))) not in seen:
            seen.add(parts)
            yield PartKey((name,), pattern, set(_SEPARATORS).isdisjoint("".join(parts)))


def _iter_part_patterns(values: Sequence[str]) -> Iterator[str]:
    """Yield patterns for the directory, each token and each prefix, and the text before the last number."""
    separators = "".join(character for character in _SEPARATORS if any(character in value for value in values))
    if "/" in separators:
        yield "^(.*)/"
    escaped = separators.replace("\\", "\\\\")
    token, separator = f"[^{escaped}]*", f"[{escaped}]"
    separator_counts = sorted(sum(map(value.count, separators)) for value in values)
    for count in range(1, min(separator_counts[len(values) // 2], MAX_TOKENS) + 1):
        if count == 1:
            yield f"^({token})"
        yield f"^(?:{token}{separator}){{{count}}}({token})"
        yield f"^({token}(?:{separator}{token}){{{count}}})"
        # Where the number of tokens varies, those from the end are other parts.
        if separator_counts[0] < separator_counts[-1]:
            yield f"{separator}({token})(?:{separator}{token}){{{count}}}$"
            yield f"^(.*)(?:{separator}{token}){{{count}}}$"
    yield r"^(.*\D)\d+\D*$"


def _extract_all(pattern: str, values: Sequence[str]) -> list[str]:
    return [match[1] if (match := re.search(pattern, value)) else "" for value in values]


def _strip_common_affixes(values: Sequence[str]) -> tuple[str, ...]:
    """Return `values` without their common prefix and suffix, reversed."""
    start = _get_common_prefix_length(values)
    reversed_values = [value[start:][::-1] for value in values]
    start = _get_common_prefix_length(reversed_values)
    return tuple(value[start:] for value in reversed_values)


def _get_common_prefix_length(values: Sequence[str]) -> int:
    return len(list(takewhile(bool, map(str.__eq__, min(values), max(values), strict=False))))
