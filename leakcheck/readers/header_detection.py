"""Detects whether a record holds column names or data. No message may quote a record that is data."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise

from leakcheck.core.patterns import compile_lazily
from leakcheck.readers.numbers import PLACEHOLDER_PATTERN
from leakcheck.readers.raw import DEFAULT_MISSING_VALUES

Record = Sequence[str]

# A column is numeric if this fraction of its values is. The rest may be typos or annotations.
MIN_NUMERIC_FRACTION = 0.8
# The fraction of values that occur once is the Good-Turing estimate of the probability of an unseen value. Up to this
# probability, an unseen value above a column is evidence of a header.
MAX_UNSEEN_PROBABILITY = 0.1
# Five data values are strictly sorted, in either direction, with probability 1/60.
MIN_SORTED_NAME_COUNT = 5
# Voting stops once the header leads by this many columns, which bounds the cost on wide tables.
DECISIVE_VOTE_LEAD = 3
# Only this many characters of a value are classified, which bounds the cost on long text.
MAX_FIELD_LENGTH = 200

# Numbers, dates, times and telephone numbers.
_NUMERIC = compile_lazily(r"[\W_]*\d(?:[\W\d_]|(?<=\d)[eETZ])*+")
_PLAIN_NUMBER = compile_lazily(r"-?\d+(\.\d+)?")
_PLACEHOLDER = compile_lazily(PLACEHOLDER_PATTERN.replace(r"\x{2013}", "\u2013").replace(r"\x{2014}", "\u2014"))
_CHARACTER_CLASSES = tuple(map(re.compile, (r"\d", "@", " ", "[A-Z]", "[a-z]", r"[^\0-\x7f]")))
# Free text gives no other evidence, and these are the usual last words of its column names.
_COMMON_NAME = compile_lazily(
    r"(?i)(\w+[ _])?(id|name|text|label|target|title|description|category|question|answer|prompt|response"
    r"|sentence|comment|review|address|email|url|path|file|word)s?\d?"
)


class RecordKind(Enum):
    """The result of `classify_record`."""

    HEADER = auto()
    DATA = auto()
    UNKNOWN = auto()


def classify_record(record: Record, following: Sequence[Record]) -> RecordKind:
    """Classify `record` by one vote per column, comparing its field with those of the `following` records."""
    # Concatenated files repeat their header.
    rows = [row for row in following if len(row) == len(record) and list(row) != list(record)]
    fields = [field.strip()[:MAX_FIELD_LENGTH] for field in record]
    numbers = [float(field) for field in fields if _PLAIN_NUMBER.fullmatch(field)]
    is_sorted = numbers in (sorted(set(numbers)), sorted(set(numbers), reverse=True))
    if len(numbers) >= len(fields) / 2 and not is_sorted:
        return RecordKind.DATA
    has_numeric_names = is_sorted and _are_numeric_names(numbers)
    if has_numeric_names and len(numbers) == sum(map(bool, fields)):
        return RecordKind.HEADER
    votes = Counter[RecordKind]()
    for index, field in enumerate(fields):
        values = [value for row in rows if _is_present(value := row[index].strip()[:MAX_FIELD_LENGTH])]
        if not (values and _is_present(field)):
            continue
        if has_numeric_names and _PLAIN_NUMBER.fullmatch(field):
            continue
        votes[_classify_field(field, values)] += 1
        if votes[RecordKind.HEADER] - votes[RecordKind.DATA] >= DECISIVE_VOTE_LEAD:
            return RecordKind.HEADER
    if votes[RecordKind.HEADER] > votes[RecordKind.DATA]:
        return RecordKind.HEADER
    is_data = votes[RecordKind.DATA] and not votes[RecordKind.HEADER]
    return RecordKind.DATA if is_data else RecordKind.UNKNOWN


def has_name_above_numbers(record: Record, following: Sequence[Record]) -> bool:
    """Return whether a field of `record` is text, and all values of its column in `following` are numeric."""
    rows = [row for row in following if len(row) == len(record)]
    for column in zip(record, *rows, strict=True):
        field, *values = (value.strip()[:MAX_FIELD_LENGTH] for value in column)
        values = list(filter(_is_present, values))
        if values and _is_present(field) and not _NUMERIC.fullmatch(field) and all(map(_NUMERIC.fullmatch, values)):
            return True
    return False


def _are_numeric_names(numbers: Sequence[float]) -> bool:
    """Return whether the sorted `numbers` could be column names: indices, years or wavelengths."""
    steps = {second - first for first, second in pairwise(numbers)}
    is_regular = len(steps) == 1 and (len(numbers) > 2 or steps == {1})
    return is_regular or numbers == [0] or len(numbers) >= MIN_SORTED_NAME_COUNT


def _is_present(field: str) -> bool:
    return bool(field) and field not in DEFAULT_MISSING_VALUES and not _PLACEHOLDER.match(field)


def _classify_field(field: str, values: Sequence[str]) -> RecordKind:
    if field in values:
        return RecordKind.DATA
    is_numeric = [bool(_NUMERIC.fullmatch(value)) for value in values]
    if sum(is_numeric) >= MIN_NUMERIC_FRACTION * len(values):
        if _NUMERIC.fullmatch(field):
            return _classify_numeric_field(field, values)
        # Above another non-numeric value, the field may be part of a title.
        return RecordKind.HEADER if is_numeric[0] else RecordKind.UNKNOWN
    shape, shapes = _get_shape(field), [_get_shape(value) for value in values]
    is_short = 2 * len(field) < min(map(len, values))
    if _COMMON_NAME.fullmatch(field) or is_short or (shape not in shapes and _is_saturated(shapes)):
        return RecordKind.HEADER
    if _is_saturated(values):
        return RecordKind.HEADER
    has_digit, has_at_sign, *_ = shape
    is_typical = 2 * shapes.count(shape) > len(shapes) and len(field) >= min(map(len, values)) - 1
    return RecordKind.DATA if (has_digit or has_at_sign) and is_typical else RecordKind.UNKNOWN


def _classify_numeric_field(field: str, values: Sequence[str]) -> RecordKind:
    """Classify a numeric `field`. Years, dates and age bands as names differ from `values` in format or magnitude."""
    numbers = [float(value) for value in values if _PLAIN_NUMBER.fullmatch(value)]
    if numbers and _PLAIN_NUMBER.fullmatch(field):
        low, high = min(numbers), max(numbers)
        is_typical = 2 * low - high <= float(field) <= 2 * high - low
    else:
        is_typical = re.sub(r"\d+", "0", field) in {re.sub(r"\d+", "0", value) for value in values}
    return RecordKind.DATA if is_typical else RecordKind.UNKNOWN


def _get_shape(field: str) -> tuple[bool, ...]:
    """Return whether `field` contains each of `_CHARACTER_CLASSES`."""
    return tuple(bool(pattern.search(field)) for pattern in _CHARACTER_CLASSES)


def _is_saturated(values: Sequence[object]) -> bool:
    """Return whether one more sample from the same column would very probably repeat one of `values`."""
    singleton_count = sum(count == 1 for count in Counter(values).values())
    return (singleton_count + 1) / (len(values) + 1) <= MAX_UNSEEN_PROBABILITY
