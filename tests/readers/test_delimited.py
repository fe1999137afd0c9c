"""A CSV file in any common variant gives the same rows as a clean one, or an error that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from fact_helpers import to_comparable
from hypothesis import given
from hypothesis import strategies as st
from reference_tables import build_clean_frame, format_csv, read_columns, write_text_file

import leakcheck


def insert_line(text, index, line):
    lines = text.splitlines()
    return "\n".join([*lines[:index], line, *lines[index:]]) + "\n"


def format_european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


CSV_VARIANTS = {
    "windows line ends": lambda: format_csv(lineterminator="\r\n"),
    "old mac line ends": lambda: format_csv(lineterminator="\r"),
    "byte-order mark": lambda: "\ufeff" + format_csv(quoting=1),
    "no last line end": lambda: format_csv().rstrip(),
    "tabs": lambda: format_csv(sep="\t"),
    "pipes": lambda: format_csv(sep="|"),
    "decimal commas": lambda: format_csv(sep=";", decimal=","),
    "decimal commas in quotes": lambda: format_csv(decimal=","),
    "thousands commas": lambda: format_csv(
        build_clean_frame().assign(cost=build_clean_frame().cost.map("{:,.2f}".format))
    ),
    "thousands points": lambda: format_csv(
        build_clean_frame().assign(cost=build_clean_frame().cost.map(format_european)), sep=";", decimal=","
    ),
    "currency": lambda: format_csv(build_clean_frame().assign(cost=build_clean_frame().cost.map("${:,.2f}".format))),
    "integers with a decimal point": lambda: format_csv(build_clean_frame().astype({"age": float})),
    "exponents": lambda: format_csv(float_format="%.6E"),
    "spaces around fields": lambda: format_csv(sep=";").replace(";", " ; "),
    "header in capitals": lambda: format_csv(
        build_clean_frame().rename(columns=lambda name: name.upper().replace(" ", "_"))
    ),
    "decomposed accents": lambda: format_csv().replace("è", "e\u0300", 3),
    "day first": lambda: format_csv(date_format="%d/%m/%Y %H:%M"),
    "month first": lambda: format_csv(date_format="%m/%d/%y %I:%M %p"),
    "month names": lambda: format_csv(date_format="%a, %d %B %Y %H:%M:%S"),
    "month name first": lambda: format_csv(date_format="%b %d, %Y %H:%M"),
    "other missing value marker": lambda: format_csv(na_rep="?"),
    "spreadsheet errors": lambda: format_csv(na_rep="#DIV/0!"),
    "empty rows": lambda: insert_line(insert_line(format_csv(), 5, "   "), 9, ",,,,") + "\n,,,,\n",
    "separator at the end": lambda: format_csv().replace("\n", ",\n"),
    "separator after data only": lambda: format_csv().replace("\n", ",\n").replace(",\n", "\n", 1),
    "title": lambda: "Stays in 2024\n\n" + format_csv(),
    "padded title and details": lambda: "Stays,,,,\nExported,2024-12-01,,,\n,,,,\n" + format_csv(),
    "old mac title on two lines": lambda: '"Stays\rin 2024"\r' + format_csv(lineterminator="\r"),
    "title with a comma, and decimal commas": lambda: "Stays, all wards\n\n" + format_csv(sep=";", decimal=","),
    "separator line": lambda: "sep=;\n" + format_csv(sep=";"),
    "totals": lambda: format_csv() + f"Total,{build_clean_frame().age.sum()},{build_clean_frame().cost.sum():.2f},,\n",
    "totals with no label": lambda: (
        format_csv() + f",{build_clean_frame().age.sum()},{build_clean_frame().cost.sum():.2f},,\n"
    ),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_equals_clean_frame(variant):
    assert read_columns(write_text_file(CSV_VARIANTS[variant]())) == read_columns(build_clean_frame())


def test_clean_csv_values_are_unchanged():
    actual, frame = read_columns(write_text_file(format_csv())), build_clean_frame()
    assert actual["ward"] == frame.ward.tolist()
    assert actual["dose"] == to_comparable(frame.dose.to_numpy())
    assert actual["seen at"] == [timestamp.timestamp() for timestamp in frame["seen at"]]


def test_quoted_csv_is_read_in_many_blocks():
    rng = np.random.default_rng(0)
    texts = rng.choice(['say "no",\nthen go', "plain", ",", '"', "a\r\nb", 'x,"y'], 3000)
    frame = pd.DataFrame({"n": np.arange(3000), "text": texts, "height": "5'10\""})
    text = frame[["n", "text"]].assign(height="H").to_csv(index=False).replace(",H", ",5'10\"")
    expected = read_columns(frame)
    assert read_columns(write_text_file(text), limits={"chunk_rows": 37}) == expected


@pytest.mark.parametrize("chunk_rows", [1, 2])
@pytest.mark.parametrize("variant", [variant for variant in CSV_VARIANTS if "totals" not in variant])
def test_csv_variant_is_read_in_tiny_chunks(variant, chunk_rows):
    assert read_columns(write_text_file(CSV_VARIANTS[variant]()), limits={"chunk_rows": chunk_rows}) == read_columns(
        build_clean_frame()
    )


INVALID_FILES = {
    "empty": ("\n", "empty"),
    "header only": ("a,b\n", "no rows"),
    "ragged": (insert_line(format_csv(), 7, "secret,1"), r"line 8: this row has 2 fields.*read\.separator"),
    "open quote": (format_csv(build_clean_frame().drop(columns="ward")) + '1,2,3,"x\n4,5,6,7\n', "never closed"),
    "unmatched quotes": ('n\tx\n1\t"secret\n2\ty\n3\t"z\n4\tw\n', "line 2: a quote opens"),
    "unmatched quotes, old mac line ends": ('n\tx\r1\t"secret\r2\ty\r3\t"z\r4\tw\r', "line 2: a quote opens"),
    "too many leading empty rows": ("\n" * 70 + format_csv(), "rows are empty"),
    "json lines": ('{"a":1,"b":2}\n{"a":3,"b":4}\n', r"JSON Lines \(\.jsonl\)"),
    "no header": (format_csv(build_clean_frame()[["age", "dose", "cost"]], header=False), r"read\.header_row"),
    "duplicate name": ("a,a\n1,2\n", "two columns are named 'a'"),
    "units": (insert_line(format_csv(), 1, ",years,EUR,mg,"), r"read\.units_row"),
    "averages": (format_csv() + "Average,50,4000,0,\n", r"read\.totals_row"),
    "dates": ("n,d\n1,01/02/2024\n2,03/04/2024\n", r"'d' is ambiguous.*read\.date_format"),
    "thousands or decimals": ("n;x\n1;1.234\n2;5.678\n", r"'x' is ambiguous.*read\.decimal"),
    "mixed time zones": ("n,t\n1,2024-01-01 10:00Z\n2,2024-01-01 11:00\n", r"read\.timezone"),
    "pointer": ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "git lfs pull"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_invalid_file_error_names_cause(case):
    text, message = INVALID_FILES[case]
    with pytest.raises(leakcheck.InputError, match=rf"^t\.csv.*{message}") as error:
        leakcheck.audit(train=write_text_file(text))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (INVALID_FILES["units"][0], {"units_row": True}),
        (INVALID_FILES["averages"][0], {"totals_row": True}),
        ("a,b,c,d,e\n" + format_csv(), {"header_row": 2}),
        (format_csv(sep="~"), {"separator": "~"}),
    ],
)
def test_suggested_read_option_resolves_error(text, keys):
    assert read_columns(write_text_file(text), read=keys) == read_columns(build_clean_frame())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_file_requires_encoding(encoding):
    name = write_text_file(format_csv(), encoding=encoding)
    with pytest.raises(leakcheck.InputError, match=r"t\.csv: not UTF-8.*read\.encoding"):
        read_columns(name)
    assert read_columns(name, read={"encoding": encoding}) == read_columns(build_clean_frame())


@pytest.mark.parametrize("separator", [";", "\t", "|"])
def test_separator_detection_ignores_quotes_and_commas_in_fields(separator):
    frame = pd.DataFrame({"n": range(4), "tags": str(["a", "b", "c"]), "weight, kg": 1.5})
    assert read_columns(write_text_file(format_csv(frame, sep=separator, decimal=","))) == read_columns(frame)


@given(st.text(alphabet='a1.,;"\n\r \t-/é', max_size=60), st.booleans())
def test_arbitrary_text_is_read_or_rejected(tmp_path_factory, text, is_compressed):
    path = tmp_path_factory.mktemp("fuzz") / ("t.csv.gz" if is_compressed else "t.csv")
    path.write_bytes(gzip.compress(text.encode()) if is_compressed else text.encode())
    try:
        result = leakcheck.audit(train=path)
    except leakcheck.InputError as error:
        assert path.name in str(error)
        assert "corrupt" not in str(error)
    else:
        assert result.faults == []


@pytest.mark.parametrize("chunk_rows", [1, 2, 3, 5])
def test_totals_row_is_noticed_in_last_chunk_of_any_size(chunk_rows):
    path = write_text_file("name,x\n" + "".join(f"item {index:012},1\n" for index in range(9)) + "Total,9\n")
    with pytest.raises(leakcheck.InputError, match="totals_row"):
        leakcheck.audit(train=path, select="small-split", limits={"chunk_rows": chunk_rows})


COMMENTS = [
    "# exported from the registry\n",
    "# one, two, three, four, five\n",
    "#one,two,three,four,five\n",
    "# a; b; c; d; e; f; g\n\n#\n",
    '# width,"5 inches\n',
    "# padded,,,,\n",
    "## key=value\n" * 70,
]


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("comment", COMMENTS, ids=lambda comment: comment[:12])
def test_comment_above_header_is_skipped(comment, separator):
    name = write_text_file(comment + format_csv(sep=separator))
    assert read_columns(name, limits={"chunk_rows": 15}) == read_columns(build_clean_frame())


@pytest.mark.parametrize("comment", ["", "# a note\n", "## version=1, build=2\n"])
@pytest.mark.parametrize("first_name", ["#", "#color", "# of rooms"])
@pytest.mark.parametrize("first_values", [("#f00", "#0f0", "#00f"), ("#f00", "red", "blue"), ("red", "#f00", "blue")])
def test_header_and_rows_that_start_with_hash_are_kept(comment, first_name, first_values):
    frame = pd.DataFrame({first_name: first_values, "size": [5, 7, 6]})
    actual = read_columns(write_text_file(comment + format_csv(frame)), target="size")
    assert actual == {first_name: list(first_values), "size": [5, 7, 6]}


def test_line_that_may_be_comment_or_header_requires_header_row():
    name = write_text_file("# red,sky\nblue,sea\ngreen,hill\n")
    with pytest.raises(leakcheck.InputError, match=r"line 1 starts with #.*read\.header_row"):
        read_columns(name)
    assert read_columns(name, read={"header_row": 1})["sky"] == ["sea", "hill"]
    assert read_columns(name, read={"header_row": 2})["sea"] == ["hill"]
