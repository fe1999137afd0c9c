"""A table with no header is rejected, and no message or generated spec quotes its values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference_tables import read_columns

import leakcheck

ROW_COUNT = 80
WORDS = ["".join(letters) for letters in np.random.default_rng(0).choice(list("aeioulmnrst"), (ROW_COUNT, 7))]
COLUMNS = {
    "email": [f"{word}@example.org" for word in WORDS],
    "person": [f"{word.title()} {word[::-1].title()}" for word in WORDS],
    "street": [f"{word[1:].title()} Street" for word in WORDS],
    "remarks": [f"Says that {word} hurts" for word in WORDS],
    "city": ["Lyon", "Paris"] * (ROW_COUNT // 2),
    "birthplace": ["Lyon"] * ROW_COUNT,
    "code": [f"MRN{7001 + index}" for index in range(ROW_COUNT)],
    "born": [f"{1951 + index % 40}-03-14" for index in range(ROW_COUNT)],
    "age": [41 + index % 30 for index in range(ROW_COUNT)],
    "salary": [52_000 + 37 * index for index in range(ROW_COUNT)],
}
LAYOUTS = [
    ("email", "city", "age"),
    ("person", "age", "salary"),
    ("code", "born"),
    ("person", "street", "remarks"),
    ("remarks", "city"),
    ("city", "birthplace", "person"),
    ("email",),
]


def build_frame(names):
    return pd.DataFrame({name: COLUMNS[name] for name in names})


def assert_no_value_is_quoted(frame, text):
    assert [value for value in map(str, frame.iloc[0]) if value in text] == []


@pytest.mark.parametrize("names", LAYOUTS, ids="-".join)
@pytest.mark.parametrize("file_format", ["csv", "titled csv", "xlsx"])
def test_table_without_header_is_rejected(cli, names, file_format):
    frame, path = build_frame(names), "t.xlsx" if file_format == "xlsx" else "t.csv"
    if file_format == "xlsx":
        frame.to_excel(path, index=False, header=False)
    else:
        title = "Visits\n\n" if file_format == "titled csv" and len(names) > 1 else ""
        Path(path).write_text(title + frame.to_csv(index=False, header=False))
    for arguments in (["audit", "--train", path, "--target", "churned"], ["init", path]):
        run = cli(*arguments)
        assert run.status == 2
        assert path in run.err
        assert "no header" in run.err
        assert_no_value_is_quoted(frame, run.out + run.err)
    assert not Path("leakcheck.yaml").exists()


@pytest.mark.parametrize("names", LAYOUTS, ids="-".join)
def test_table_with_header_is_read_and_typo_gets_suggestion(cli, names):
    build_frame(names).to_csv("t.csv", index=False)
    assert list(read_columns("t.csv")) == list(names)
    run = cli("audit", "--train", "t.csv", "--target", names[0][:-1] + "x")
    assert f"Did you mean {names[0]!r}?" in run.err


@pytest.mark.parametrize(
    "header", ["0,1,2", "3,4,5", "store,2023,2024", "store,2019,2024", "store,2024-01-01,2024-02-01", "x,18-24,25-34"]
)
def test_numbers_and_dates_can_be_column_names(header):
    rows = "".join(f"s{index},{index % 7},{index % 5}\n" for index in range(ROW_COUNT))
    Path("t.csv").write_text(f"{header}\n{rows}")
    assert list(read_columns("t.csv")) == header.split(",")


def test_year_names_may_lie_within_the_range_of_their_values():
    rows = "".join(f"{word},{index * 70},{index * 50}\n" for index, word in enumerate(WORDS))
    Path("t.csv").write_text(f"Store,2019,2024\n{rows}")
    assert list(read_columns("t.csv", target="2024")) == ["store", "2019", "2024"]


def test_header_may_share_a_name_with_a_category():
    Path("t.csv").write_text("text,spam\n" + "".join(f"{word} is here,spam\nhi {word},ham\n" for word in WORDS))
    assert list(read_columns("t.csv", target="spam")) == ["text", "spam"]


def test_ambiguous_header_is_confirmed_by_spec_or_other_file():
    frame = build_frame(["person", "street"]).set_axis(["Known As", "Lives At"], axis=1)
    for path in ("t.csv", "test.csv"):
        frame.to_csv(path, index=False)
    with pytest.raises(leakcheck.InputError, match=r"t\.csv: no header.*read\.header_row"):
        read_columns("t.csv")
    for keys in ({"group": "known_as"}, {"test": "test.csv"}, {"read": {"header_row": 1}}):
        assert list(read_columns("t.csv", **keys)) == ["known as", "lives at"]


def test_missing_header_in_test_file_is_rejected(cli):
    frame = build_frame(["person", "street"])
    frame.to_csv("train.csv", index=False)
    frame.to_csv("test.csv", index=False, header=False)
    run = cli("audit", "--train", "train.csv", "--test", "test.csv")
    assert "test.csv: no header" in run.err
    assert_no_value_is_quoted(frame, run.err)


def test_duplicate_names_are_reported_by_index(cli):
    frame = build_frame(["person", "street"]).assign(copy=COLUMNS["person"])
    frame.to_csv("t.csv", index=False, header=False)
    run = cli("audit", "--train", "t.csv")
    assert "columns 1 and 3 have the same name" in run.err
    assert_no_value_is_quoted(frame, run.err)


def test_frame_read_without_header_does_not_list_its_columns():
    frame = build_frame(["email", "person"])
    with pytest.raises(leakcheck.InputError, match="no column 'churned'") as error:
        leakcheck.audit(train=frame.set_axis(frame.iloc[0], axis=1), target="churned")
    assert_no_value_is_quoted(frame, str(error.value))
