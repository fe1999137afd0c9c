"""The reader for CSV and other delimited text. It cuts a file into blocks of records, and parses each separately."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice, pairwise

import pyarrow as pa
from msgspec import Struct
from pyarrow import csv as arrow_csv

from leakcheck.core.errors import InputError
from leakcheck.core.inputs import format_path
from leakcheck.core.limits import ExecutionLimits
from leakcheck.core.text import format_count
from leakcheck.readers.chunks import Chunk, compute_chunk_rows
from leakcheck.readers.comments import find_comment_lines, list_marked_lines, parse_records
from leakcheck.readers.object_paths import DataPath
from leakcheck.readers.quotes import count_line_ends, find_last_record_end, find_unmatched_quote_line
from leakcheck.readers.streams import COMPRESSED_SUFFIXES, iter_blocks, open_text
from leakcheck.readers.table_bounds import HEAD_RECORDS, drop_empty_rows, drop_totals_row, find_header
from leakcheck.spec.read_options import ReadOptions

SEPARATORS = ",;\t|"
# Enough for the header and some rows of a table with tens of thousands of columns.
HEAD_CHARACTERS = 2**20
# The approximate size of a number and its separator, from which the block size is computed.
TYPICAL_FIELD_BYTES = 8
# Arrow converts a block three times as fast in steps of this size as in one.
PARSER_STEP_BYTES = 2 * 2**20
# Each column has a fixed cost in each step, which would dominate on a wide table.
MIN_STEP_BYTES_PER_COLUMN = 2**15
_LINE_END = re.compile(r"\r\n?|\n")


def detect_separator(path: DataPath, read_options: ReadOptions) -> str:
    """Return `read_options.separator`, or else the one that splits the header and gives the most rows one width.

    `csv.Sniffer` picks the comma for many files that have title rows, decimal commas or lists in fields.
    """
    head = _read_head(path, read_options)
    # Lines that start with # may be comments, so they only break ties. If all lines do, a comment is still among them.
    marked_lines = list_marked_lines(head)
    body = head[sum(map(len, marked_lines)) :] or "".join(marked_lines[-HEAD_RECORDS:])

    def score_separator(separator: str) -> tuple[bool, float, bool, int]:
        records = [record for record in parse_records(body, separator) if "".join(record).strip()] or [[""]]
        width, matching_count = Counter(map(len, records)).most_common(1)[0]
        # Commas in numbers or text may also split the rows evenly, but they do not split the header.
        splits_header = len(records[0]) > 1
        follows_title = width > 2 and matching_count > len(records) / 2
        splits_marked_line = any(line.count(separator) == width - 1 for line in marked_lines)
        matching_fraction = matching_count * (width > 1) / len(records)
        return splits_header or follows_title, matching_fraction, splits_marked_line, len(records[0])

    return read_options.separator or max(SEPARATORS, key=score_separator)


def read_delimited(
    path: DataPath,
    read_options: ReadOptions,
    limits: ExecutionLimits,
    separator: str,
    by_reference: bool,
    verbatim: bool,
) -> Iterator[Chunk]:
    """Yield one chunk per block of records.

    With `by_reference`, a chunk of an uncompressed UTF-8 file holds a byte range instead of the bytes. With
    `verbatim`, an unquoted empty field is null.
    """
    head_text = _read_head(path, read_options)
    comment_lines = find_comment_lines(head_text, separator, read_options.header_row, format_path(path))
    comments = "".join(comment_lines)
    # Each comment becomes an empty record, so that row numbers stay those of the file.
    head_records = [*([] for _ in comment_lines), *parse_records(head_text[len(comments) :], separator)]
    mask_quotes = partial(_mask_quotes, comments.encode())
    iter_record_blocks = partial(_iter_record_blocks, path, read_options, separator, limits.max_row_bytes, mask_quotes)
    header = find_header(head_records, read_options, format_path(path))
    if len(head_records) == header.leading_record_count:
        if len(head_text) < HEAD_CHARACTERS:
            return
        # This raises RowTooLongError if that is the cause.
        next(iter_record_blocks(HEAD_CHARACTERS))
        raise InputError(
            f"{format_path(path)}: the header does not end within {HEAD_CHARACTERS:,} characters. "
            "Check its quotes and line terminators, or save the table as Parquet."
        )
    parser = _BlockParser(format_path(path), header.names, separator, read_options, verbatim, mask_quotes)
    # The parser skips lines, not records, and a quoted field may span several lines.
    leading_records = head_records[: header.leading_record_count]
    skipped_line_count = sum(1 + len(_LINE_END.findall(" ".join(record))) for record in leading_records)
    header_size = len("".join(islice(io.StringIO(head_text, newline=""), skipped_line_count)).encode("utf-8-sig"))
    block_size = compute_chunk_rows(len(header.names), limits.chunk_rows) * len(header.names) * TYPICAL_FIELD_BYTES
    # Lines are skipped only in the first block, so it must contain the header.
    block_size = min(max(block_size, header_size), limits.max_row_bytes)
    is_seekable = by_reference and not read_options.encoding and path.suffix.lower() not in COMPRESSED_SUFFIXES
    offset = line_offset = 0
    for block, is_last in iter_record_blocks(block_size):
        read_block = (
            partial(_read_byte_range, path.absolute(), offset, len(block)) if is_seekable else partial(bytes, block)
        )
        lines = range(line_offset, line_offset + count_line_ends(block))
        parse = partial(parser, read_block, lines, 0 if offset else skipped_line_count, is_last=is_last)
        yield Chunk(header.names, len(block) / block_size, parse, header.is_confirmed)
        offset, line_offset = offset + len(block), lines.stop


class _BlockParser(Struct, frozen=True):
    """Parses one block of a file into a table of strings."""

    file_name: str
    names: tuple[str, ...]
    separator: str
    read_options: ReadOptions
    # Whether an unquoted empty field is null, unlike a quoted one.
    verbatim: bool
    mask_quotes: Callable[[bytes], bytes]

    def __call__(
        self, read_block: Callable[[], bytes], lines: range, skipped_line_count: int, is_last: bool
    ) -> pa.Table:
        if not (block := read_block()).isascii():
            block.decode()  # Raises unless it is UTF-8. The parser's own error would quote the data.
        table = self._parse_block(block, lines.start, skipped_line_count)
        has_multiline_rows = len(table) + skipped_line_count < len(lines) + (not block.endswith((b"\n", b"\r")))
        if has_multiline_rows and (line_number := find_unmatched_quote_line(self.mask_quotes(block), self.separator)):
            raise InputError(
                f"{self.file_name}, line {lines.start + line_number:,}: a quote opens a field here, and the next quote "
                "is in the middle of a later row. Quote each field that contains a quote, and double the inner quote."
            )
        table = drop_empty_rows(table.rename_columns(self.names))
        return drop_totals_row(table, not lines.start, self.read_options, self.file_name) if is_last else table

    def _parse_block(self, block: bytes, line_offset: int, skipped_line_count: int) -> pa.Table:
        index_names = [str(index) for index in range(len(self.names))]
        ragged_rows: list[arrow_csv.InvalidRow] = []

        def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
            # A line of whitespace, a Markdown code fence and the DOS end-of-file byte 0x1A contain no data.
            ragged_rows.extend([row] if row.text.strip(f'{self.separator} \t"`\x1a') else [])
            return "error" if ragged_rows else "skip"

        def parse_step(records: bytes, skip_rows: int) -> pa.Table:
            return arrow_csv.read_csv(
                pa.BufferReader(records),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(records) + 1, column_names=index_names, skip_rows=skip_rows
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, invalid_row_handler=handle_invalid_row
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(index_names, pa.large_string()),
                    check_utf8=False,
                    null_values=[""],
                    strings_can_be_null=self.verbatim,
                    quoted_strings_can_be_null=False,
                ),
            )

        try:
            steps = enumerate(self._iter_steps(block, skipped_line_count))
            return pa.concat_tables(parse_step(step, 0 if index else skipped_line_count) for index, step in steps)
        except pa.ArrowInvalid:
            if not ragged_rows:
                raise
            raise self._build_ragged_row_error(ragged_rows[0], block, line_offset) from None

    def _iter_steps(self, block: bytes, skipped_line_count: int) -> Iterator[bytes]:
        """Cut `block` at record ends. Where Arrow cuts it, a quoted CRLF can lose its line feed."""
        start, step_bytes = 0, max(PARSER_STEP_BYTES, len(self.names) * MIN_STEP_BYTES_PER_COLUMN)
        while len(block) - start > step_bytes:
            step = block[start : start + step_bytes]
            step = step[: find_last_record_end(self.mask_quotes(step), self.separator)]
            if not step or (not start and count_line_ends(step) <= skipped_line_count):
                break
            yield step
            start += len(step)
        yield block[start:]

    def _build_ragged_row_error(self, row: arrow_csv.InvalidRow, block: bytes, line_offset: int) -> InputError:
        match = re.search(rb"(?<![^\r\n])%s(?![^\r\n])" % re.escape(row.text.encode()), block)
        line_number = line_offset + len(block[: match.start() if match else 0].splitlines()) + 1
        return InputError(
            f"{self.file_name}, line {line_number:,}: this row has {format_count(row.actual_columns, 'field')}, "
            f"and the header has {len(self.names):,}. Fix or delete it, or quote the fields that "
            f"contain {self.separator!r}. If the separator or the header was misdetected, set `read.separator` or "
            "`read.header_row`."
        )


def _iter_record_blocks(
    path: DataPath,
    read_options: ReadOptions,
    separator: str,
    max_row_bytes: int,
    mask_quotes: Callable[[bytes], bytes],
    block_size: int,
) -> Iterator[tuple[bytes, bool]]:
    """Yield each block of whole records, and whether it is the last."""

    def find_end(block: bytes) -> int:
        return find_last_record_end(mask_quotes(block), separator)

    blocks = iter_blocks(path, read_options, block_size, max_row_bytes, find_end)
    for block, next_block in pairwise(chain(blocks, [b""])):
        if not next_block and find_end(block + b"\n") <= len(block):
            raise InputError(
                f"{format_path(path)}: a quote opens a field and is never closed. "
                "Correct that field, or save the table again."
            )
        yield block, not next_block


def _mask_quotes(comments: bytes, block: bytes) -> bytes:
    """Return `block` with spaces for the quotes in `comments`, where a quote opens no field."""
    return block.replace(comments, comments.replace(b'"', b" "), 1) if b'"' in comments else block


def _read_byte_range(path: DataPath, offset: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def _read_head(path: DataPath, read_options: ReadOptions) -> str:
    """Return the first `HEAD_CHARACTERS` characters of the file."""
    with open_text(path, read_options) as text:
        head = text.read(HEAD_CHARACTERS)
    if not head.strip(f'{SEPARATORS}" \r\n'):
        raise InputError(f"{format_path(path)}: the file is empty. Save the table again.")
    if "\0" in head[:2]:
        raise UnicodeError  # UTF-16 text decodes as UTF-8 with alternating NUL bytes.
    return head
