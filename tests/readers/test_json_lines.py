"""JSON Lines give the same tables whether Arrow or msgspec parses them."""

import json
from pathlib import Path

import pytest
from reference_tables import read_columns

from leakcheck.core.errors import InputError
from leakcheck.core.limits import DEFAULT_LIMITS
from leakcheck.readers import json_lines
from leakcheck.readers.json_lines import read_json_columns, read_json_lines
from leakcheck.readers.python_values import convert_values
from leakcheck.spec.read_options import ReadOptions

VALUES = [None, 7, 2**53 + 1, 2**70, 0.1, True, "a", "2024-01-01", "007", "\ud83d", "\ude00", [1], {"k": 1}]


def read_lines(text, reader):
    Path("rows.jsonl").write_text(text)
    return list(reader(Path("rows.jsonl"), ReadOptions(), DEFAULT_LIMITS))


@pytest.mark.parametrize("first_value", VALUES, ids=ascii)
def test_late_value_of_any_type_is_read_as_by_the_general_parser(first_value):
    for last_value in VALUES:
        records = [{"n": 1, "v": first_value, "s": "x"}] * 70 + [{"v": last_value, "late": last_value}]
        text = "\n".join(map(json.dumps, records))
        [table], [columns] = read_lines(text, read_json_lines), read_lines(text, read_json_columns)
        expected = [(name, convert_values(values).to_pylist()) for name, values in columns.items()]
        assert list(table.to_pydict().items()) == expected


@pytest.mark.parametrize("last_lines", ['{"a": 1}{"a": 2}', '{"a":\n1}', "[1]", "null"])
def test_late_line_that_is_not_one_object_is_refused(last_lines):
    with pytest.raises(InputError, match="line 71: not a JSON object"):
        read_lines('{"a": 1}\n' * 70 + last_lines, read_json_lines)


def test_joined_blocks_of_wide_records_keep_every_row_and_line_number(monkeypatch):
    monkeypatch.setattr(json_lines, "PARTITION_BYTES", 200)
    lines = [json.dumps({"a": index, "b": f"row {index}"}) for index in range(300)]
    Path("t.jsonl").write_text("\n".join(lines))
    assert list(read_columns(Path("t.jsonl"))["a"]) == list(range(300))
    Path("t.jsonl").write_text("\n".join([*lines, "{"]))
    with pytest.raises(InputError, match="line 301: not a JSON object"):
        read_columns(Path("t.jsonl"))
