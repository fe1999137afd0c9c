"""Finds the comment lines above the header of delimited text. The header and data rows may also start with `#`."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from itertools import islice, takewhile

from leakcheck.core.errors import InputError
from leakcheck.readers.header_detection import Record, RecordKind, classify_record, has_name_above_numbers
from leakcheck.readers.table_bounds import HEAD_RECORDS


def list_marked_lines(text: str) -> list[str]:
    """Return the leading lines of `text` that start with `#` or are blank, or none if no line starts with `#`."""
    lines = list(takewhile(lambda line: line.startswith("#") or line.isspace(), io.StringIO(text, newline="")))
    return lines if any(map(str.strip, lines)) else []


def parse_records(text: str, separator: str) -> list[list[str]]:
    """Return the first `HEAD_RECORDS` records of `text`."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    return list(islice(csv.reader(io.StringIO(text, newline=""), delimiter=separator), HEAD_RECORDS))


def find_comment_lines(text: str, separator: str, header_row: int | None, file_name: str) -> list[str]:
    """Return the leading lines of `text` that are comments. Raises `InputError` if one may also be the header."""
    lines = list_marked_lines(text)
    if header_row or not lines:
        return lines[: (header_row or 1) - 1]
    marked = [parse_records(line, separator)[0] for line in lines]
    unmarked = [record for record in parse_records(text[sum(map(len, lines)) :], separator) if record]
    rows = unmarked or marked[-HEAD_RECORDS:]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    candidates = [index for index, record in enumerate(marked) if _is_full_row(record, width)]
    if not candidates:
        return lines if unmarked else []
    records = [*marked, *unmarked]
    # Only a header and the comments above it have text over a numeric column.
    for index in [len(lines)] * bool(unmarked) + candidates[::-1][:HEAD_RECORDS]:
        following = records[index + 1 : index + HEAD_RECORDS]
        if has_name_above_numbers(records[index], following) and not _is_data(records[index], following):
            return lines[:index]
    # A comment has a space or a second hash after its hash, unlike `#id` and `#ff0000`.
    index = next((index for index in candidates if not lines[index].startswith(("# ", "##"))), candidates[-1])
    if not (unmarked and lines[index].startswith(("# ", "##"))) or _is_data(unmarked[0], unmarked[1:]):
        return lines[:index]
    is_prose = all(field.startswith(" ") for field in marked[index][1:])
    if is_prose and classify_record(unmarked[0], unmarked[1:]) is RecordKind.HEADER:
        return lines
    raise InputError(
        f"{file_name}: line {index + 1} starts with # and has as many fields as the table, so it may be a comment or "
        f"the header. Set `read.header_row` to {index + 1} if it is the header, or else to {len(lines) + 1}."
    )


def _is_full_row(record: Record, width: int) -> bool:
    """Return whether `record` has `width` fields. A spreadsheet pads a comment with empty fields."""
    return len(record) == width and 2 * sum(bool(field.strip()) for field in record) > width


def _is_data(record: Record, following: Sequence[Record]) -> bool:
    return classify_record(record, following) is RecordKind.DATA
