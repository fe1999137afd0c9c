"""The reader for Excel sheets, which are decoded to Python objects."""

import zipfile
from collections.abc import Iterator
from copy import replace
from datetime import date, datetime, time, timedelta
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy from python_calamine import CalamineSheet, CalamineWorkbook

from leakcheck.core.errors import InputError, format_suggestion
from leakcheck.core.inputs import format_path
from leakcheck.core.limits import ExecutionLimits
from leakcheck.readers.chunks import Chunk, iter_chunks
from leakcheck.readers.dates import convert_serials
from leakcheck.readers.object_paths import DataPath, get_readable
from leakcheck.readers.python_values import convert_values, format_value
from leakcheck.readers.table_bounds import HEAD_RECORDS, drop_empty_rows, drop_totals_row, find_header
from leakcheck.spec.read_options import ReadOptions
from leakcheck.stats.warning_filters import WARNING_FILTERS_LOCK


def read_excel(path: DataPath, read_options: ReadOptions, limits: ExecutionLimits) -> Iterator[Chunk]:
    """Yield the chunks of a workbook's sheet, without title, units, empty and totals rows."""
    sheet = _read_sheet(path, read_options)
    rows = sheet.to_python(skip_empty_area=False)
    head = [[format_value(value) for value in row] for row in rows[:HEAD_RECORDS]]
    header = find_header(head, read_options, format_path(path))
    values = np.array(rows[header.leading_record_count :], object).reshape(-1, len(header.names))
    values[values == ""] = None
    _fill_merged_cells(values, sheet, header.leading_record_count)
    with WARNING_FILTERS_LOCK:
        columns = [_convert_sheet_column(column.tolist(), read_options) for column in values.T]
    table = drop_empty_rows(pa.Table.from_arrays(columns, names=header.names))
    for chunk in iter_chunks(drop_totals_row(table, True, read_options, format_path(path)), limits.chunk_rows):
        yield replace(chunk, is_header_confirmed=header.is_confirmed)


def _read_sheet(path: DataPath, read_options: ReadOptions) -> CalamineSheet:
    workbook = CalamineWorkbook.from_object(get_readable(path))
    _verify_checksums(path)
    names, sheet_name = workbook.sheet_names, read_options.sheet
    if sheet_name and sheet_name in names:
        names = [sheet_name]
    elif sheet_name and len(names) > 1:
        hint = format_suggestion(sheet_name, names)
        raise InputError(f"{format_path(path)}: `read.sheet` is {sheet_name!r}, but there is no such sheet. {hint}")
    has_merges = path.suffix.lower() != ".ods"  # calamine does not read them in OpenDocument.
    sheets = {
        name: sheet
        for name in names
        if (sheet := workbook.get_sheet_by_name(name, load_merged_cells=has_merges)).height
    }
    if not sheets:
        raise InputError(f"{format_path(path)}: the sheet is empty. Save the table again.")
    if len(sheets) > 1:
        raise InputError(
            f"{format_path(path)}: several sheets contain data: {', '.join(sheets)}. Choose with `read.sheet`."
        )
    return sheets.popitem()[1]


def _fill_merged_cells(values: NDArray[np.object_], sheet: CalamineSheet, first_row: int) -> None:
    """Repeat the value of each merged range in `values`, which are the cells of `sheet` from row `first_row` on."""
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        row = top - first_row
        if not (0 <= row < len(values) and left < values.shape[1]):
            continue
        # A heading or a footnote spans several columns, and is alone in its row.
        if right == left or sum(value is not None for value in values[row]) > 1:
            values[row : bottom - first_row + 1, left : right + 1] = values[row, left]


def _convert_sheet_column(values: list[Any], read_options: ReadOptions) -> pa.Array:
    """Convert a sheet's column to Arrow. Its datetimes have no time zone, and those at midnight are read as dates."""
    value_types = set(map(type, values)) - {NoneType}
    if float in value_types and value_types & {date, datetime}:
        values = _replace_serials(values)
        value_types = set(map(type, values)) - {NoneType}
    if value_types == {date, datetime}:
        values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    if value_types <= {date, datetime} or value_types == {float}:
        return pa.array(values)
    return convert_values(values, read_options.decimal)


def _replace_serials(values: list[Any]) -> list[Any]:
    """Return `values` with datetimes for the date serials, which are date cells that have lost their number format."""
    all_seconds = convert_serials(np.array([value if type(value) is float else np.nan for value in values]))
    return [
        value if np.isnan(seconds) else datetime(1970, 1, 1) + timedelta(seconds=seconds)
        for value, seconds in zip(values, all_seconds.tolist(), strict=True)
    ]


def _verify_checksums(path: DataPath) -> None:
    """Verify the archive's CRCs, since calamine stops at a sheet's last cell, before its checksum."""
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xlsb", ".ods"):
        with zipfile.ZipFile(get_readable(path)) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile("checksum mismatch")
