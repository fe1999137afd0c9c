"""A workbook gives the same rows as a clean file."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from reference_tables import build_clean_frame, read_columns

import leakcheck


def test_workbook_with_several_sheets_requires_sheet():
    with pd.ExcelWriter("t.xlsx") as workbook:
        pd.DataFrame({"note": ["see the other sheet"]}).to_excel(workbook, sheet_name="About")
        build_clean_frame().to_excel(workbook, sheet_name="Data", index=False)
    with pytest.raises(leakcheck.InputError, match=r"About, Data.*read\.sheet"):
        read_columns("t.xlsx")
    assert read_columns("t.xlsx", read={"sheet": "Data"}) == read_columns(build_clean_frame())


def test_merged_cells_repeat_their_value():
    frame = build_clean_frame().assign(patient=np.arange(40) // 8, visit=np.arange(40) % 8)
    frame.set_index(["patient", "visit"]).to_excel("t.xlsx", startrow=2, startcol=1)
    workbook = openpyxl.load_workbook("t.xlsx")
    workbook.active["B1"] = "Stays in 2024"
    workbook.active.merge_cells("B1:H2")
    workbook.save("t.xlsx")
    assert read_columns("t.xlsx") == read_columns(frame)


def test_horizontal_merge_is_repeated_unless_alone_in_its_row():
    workbook = openpyxl.Workbook()
    for row in (["name", "low", "high"], ["a", 1, 2], ["b", 3], ["c", 4, 5], ["d", 6, 7], ["see the notes"]):
        workbook.active.append(row)
    workbook.active.merge_cells("B3:C3")
    workbook.active.merge_cells("A6:C7")
    workbook.save("t.xlsx")
    assert read_columns("t.xlsx")["high"] == [2, 3, 5, 7, "NaN"]


def convert_to_serials(times):
    return (times - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)


def test_date_serials_among_date_cells():
    frame = build_clean_frame()
    mixed = frame["seen at"].astype(object).mask(frame.index % 2 == 0, convert_to_serials(frame["seen at"]))
    frame.assign(**{"seen at": mixed}).to_excel("t.xlsx", index=False)
    assert read_columns("t.xlsx") == read_columns(frame)


def test_date_serials_beside_dates_in_another_split():
    frame = build_clean_frame()
    frame.assign(**{"seen at": convert_to_serials(frame["seen at"])})[:30].to_excel("t.xlsx", index=False)
    assert read_columns("t.xlsx", test=frame[30:], time="seen at") == read_columns(frame)


def test_compact_date_in_number_cell_is_parsed_with_date_format():
    pd.DataFrame({"t": [19700102, None], "x": [1, 2]}).to_excel("t.xlsx", index=False)
    assert read_columns("t.xlsx", time="t", read={"date_format": "%Y%m%d"})["t"] == [86_400, "NaN"]
