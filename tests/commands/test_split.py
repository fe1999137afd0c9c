from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from pyarrow import feather

TIME_KEYS = {"time": "at", "outcome_time": "outcome_at"}


def generate_stays(rng, row_count=600):
    times = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(0, 700 * 24, row_count), unit="h")
    return pd.DataFrame(
        {
            "person": rng.integers(0, row_count, row_count),
            "at": times,
            "outcome_at": times + pd.to_timedelta(rng.integers(1, 30 * 24, row_count), unit="h"),
            **{name: rng.normal(size=row_count).round(4) for name in "abcde"},
            "y": (rng.random(row_count) < 0.1).astype(int),
        }
    )


def write_project(rows, **keys):
    rows.to_csv("rows.csv", index=False)
    Path("leakcheck.yaml").write_text(yaml.safe_dump({"data": {"table": "rows.csv"}, "target": "y", **keys}))


def read_csv_strings(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_inferred_group_stays_in_one_split(cli, rng):
    person_ids = np.repeat(np.arange(150), 8)
    person_means = rng.normal(size=(150, 3))[person_ids]
    rows = pd.DataFrame(person_means + rng.normal(0, 0.4, person_means.shape), columns=list("abc")).round(4)
    write_project(rows.assign(patient=person_ids * 7919 % 100_003, y=rng.integers(0, 2, 150)[person_ids]))
    assert "share patient" in cli("split", "--assignment", "list.csv").out
    assert pd.read_csv("list.csv").split.groupby(person_ids).nunique().max() == 1


def test_stratified_split_balances_target_and_depends_on_seed(cli, rng):
    rows = generate_stays(rng, 1000).assign(y=np.arange(1000) % 20 == 0)
    write_project(rows)
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        plan = cli("split", "--folds", 4, "--assignment", name, "--seed", seed, "--format", "json").json
    assert (plan["method"], plan["splits"]) == ("stratified", {"train": 800, "test": 200})
    assert rows.y.groupby(pd.read_csv("a").fold.fillna(0)).sum().tolist() == [10] * 5
    assert Path("a").read_text() == Path("b").read_text() != Path("c").read_text()


@pytest.mark.parametrize("sizes", [(500, 100), (200, 200, 200), (300, 100, 80, 60, 40, 20)])
def test_few_large_groups_leave_no_split_empty(cli, rng, sizes):
    write_project(generate_stays(rng).assign(person=np.repeat(np.arange(len(sizes)), sizes)), group="person")
    assert 80 <= cli("split", "--format", "json").json["splits"]["test"] <= 200
    assert "each group" in cli("split", "--folds", 6).err


def test_csv_values_are_unchanged(cli, rng):
    special_values = ["007", "1.50", "NA", " padded ", 'say "hi", then', "two\nlines", "=1+1", "é", "", "1e3"]
    rows = pd.DataFrame({"n": range(200), "odd": special_values * 20, "y": rng.integers(0, 2, 200)}).astype(str)
    rows[:120].to_csv("a.csv", index=False)
    rows[120:][["y", "odd", "n"]].to_csv("b.csv", index=False)
    assert cli("split", "--train", "a.csv", "--test", "b.csv", "--target", "y", "--out", "out").status == 0
    written = pd.concat([read_csv_strings("out/train.csv"), read_csv_strings("out/test.csv")])
    assert written.sort_values("n").to_numpy().tolist() == rows.sort_values("n").to_numpy().tolist()


def test_output_drops_margins_and_keeps_column_names(cli, rng):
    rows = generate_stays(rng).rename(columns={"person": "Patient ID"})
    lines = rows.to_csv(index=False).replace("\n", ",\n").splitlines(keepends=True)
    Path("rows.csv").write_text("".join(["a,b,c,d,e,f,g,h,i,\n", lines[0], ",,,kg,m,s,A,K,,\n", *lines[1:]]))
    keys = {"group": "patient_id", "read": {"header_row": 2, "units_row": True}}
    Path("leakcheck.yaml").write_text(yaml.safe_dump({"data": {"table": "rows.csv"}, **keys}))
    assert cli("split", "--out", "out").status == 0
    written = pd.concat([read_csv_strings("out/train.csv"), read_csv_strings("out/test.csv")])
    assert (list(written), len(written)) == (list(rows), len(rows))
    assert cli("audit", "out", "--select", "group-overlap").status == 0


def test_workbook_output_keeps_dates_and_drops_margins(cli, rng):
    rows = generate_stays(rng, 100).assign(day=lambda rows: rows["at"].dt.date)
    rows.to_excel("t.xlsx", index=False, startrow=2, startcol=1)
    assert cli("split", "--table", "t.xlsx", "--time", "at", "--out", "out").status == 0
    latest = rows[rows["at"] >= rows["at"].nlargest(20).min()]
    assert pd.read_parquet("out/test.parquet").to_dict("list") == latest.to_dict("list")


def test_split_accepts_string_views(cli):
    strings = pa.array(["p", "q"] * 50, pa.string_view())
    categories = pa.DictionaryArray.from_arrays(pa.array([0, 1] * 50, pa.uint32()), strings[:2])
    feather.write_feather(pa.table({"n": range(100), "word": strings, "kind": categories}), "t.feather")
    assert cli("split", "--table", "t.feather", "--out", "out").status == 0
    test = pd.read_parquet("out/test.parquet")
    assert test.word.tolist() == test.kind.tolist() == ["pq"[index % 2] for index in test.n]


def test_type_conflict_is_rejected_without_quoting_values(cli):
    pd.DataFrame({"n": np.arange(100) + 2**60}).to_parquet("a.parquet")
    pd.DataFrame({"n": np.arange(100) / 2}).to_parquet("b.parquet")
    run = cli("split", "--train", "a.parquet", "--test", "b.parquet", "--out", "out")
    assert (run.status, "'n' is stored as different types" in run.err) == (2, True)
    assert str(2**60) not in run.err
    assert not Path("out").exists()


@pytest.mark.parametrize("other", [{"decimal": ","}, {"date_format": "%m/%d/%Y"}])
def test_format_conflict_rejects_out_but_allows_assignment(cli, rng, other):
    rows, csv_options = generate_stays(rng), {"sep": ";", "index": False, "date_format": "%d/%m/%Y"}
    rows[:400].to_csv("a.csv", **csv_options)
    rows[400:].to_csv("b.csv", **csv_options | other)
    files = ("--train", "a.csv", "--test", "b.csv")
    assert "misread in one file" in cli("split", *files, "--out", "out").err
    assert cli("split", *files, "--assignment", "list.csv").status == 0


def test_durations_use_decimal_mark_of_input(cli, rng):
    rows = generate_stays(rng).assign(joined=lambda rows: rows["at"] - pd.Timedelta(hours=27))
    rows.to_csv("t.csv", sep=";", decimal=",", index=False)
    assert cli("split", "--table", "t.csv", "--time", "at", "--out", "out", "--durations").status == 0
    assert set(pd.read_csv("out/test.csv", sep=";", decimal=",").joined) == {-1.125}


def test_parquet_keeps_its_types(cli, rng):
    rows = generate_stays(rng).astype({"person": "int16"}).assign(kind=pd.Categorical(rng.choice(["p", "q"], 600)))
    rows.to_parquet("rows.parquet")
    assert cli("split", "--table", "rows.parquet", "--time", "at", "--out", "out").status == 0
    latest = rows[rows["at"] >= rows["at"].nlargest(120).min()].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_parquet("out/test.parquet"), latest)


def test_split_writes_only_on_request_and_never_overwrites(cli, rng):
    write_project(generate_stays(rng))
    assert "Nothing was written" in cli("split").out
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for flags in (("--assignment", "rows.csv"), ("--out", "."), ("--out", "new", "--assignment", "rows.csv")):
        run = cli("split", *flags)
        assert (run.status, "overwrites nothing" in run.err) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_durations_convert_dates_except_late_ones(cli, rng):
    rows = generate_stays(rng).assign(joined=lambda rows: rows["at"] - pd.Timedelta(hours=36))
    write_project(rows, time="at")
    assert "after the prediction: outcome_at" in cli("split", "--out", "out", "--durations").err
    train = read_csv_strings("out/train.csv")
    assert set(train.joined) == {"-1.5"}
    assert train.outcome_at.str.startswith("202").all()


@pytest.mark.parametrize(
    ("keys", "flags", "message"),
    [
        ({}, ("--test-size", "P3M"), "not by time"),
        ({}, ("--test-size", "none"), "Nothing would be held out"),
        ({}, ("--test-size", "0.6", "--validation-size", "40%"), "none to train on"),
        ({}, ("--folds", 1), "2 to 1,000 folds"),
        ({"predicts": "new-groups"}, (), "needs `group`"),
        ({"predicts": "later-period"}, (), "set `time`"),
        ({"time": "at", "gap": "P3Y"}, (), "No row is left for train"),
        ({"time": "at", "group": "shop"}, (), "predicts: later-period"),
    ],
)
def test_impossible_split_is_rejected_with_fix(cli, rng, keys, flags, message):
    write_project(generate_stays(rng).assign(shop=np.arange(600) % 4), **keys)
    run = cli("split", *flags)
    assert (run.status, message in run.err) == (2, True), run.err


def test_output_spec_keeps_review_settings_and_reports_omitted_keys(cli, rng):
    review_settings = {
        "rules": {"feature-shift": {"severity": "error"}, "small-split": {"min_train_rows": 1000}},
        "accept": [{"rule": "target-proxy", "columns": ["a"], "reason": "Known at admission."}],
        "false_alarm_rate": 0.001,
    }
    Path("model.py").write_text("import pandas\n")
    write_project(generate_stays(rng), code="model.py", **review_settings)
    run = cli("split", "--out", "out")
    assert "leaves out `code`" in run.err
    assert "leakcheck audit out" in run.err
    written = yaml.safe_load(Path("out/leakcheck.yaml").read_text())
    assert {key: written[key] for key in review_settings} == review_settings
    assert "warning[small-split]" in cli("audit", "out", "--select", "small-split").out


def test_size_without_unit_error_names_flag(cli, rng):
    write_project(generate_stays(rng), **TIME_KEYS)
    run = cli("split", "--test-size", "20")
    assert run.status == 2
    assert "--test-size needs a unit, as in 20%" in run.err


def test_backtests_without_training_rows_are_printed_but_not_written(cli, rng):
    write_project(generate_stays(rng), time="at", gap="P3Y", backtests={"count": 1})
    assert "too few rows" in cli("split").out
    assert "No row is left for train" in cli("split", "--out", "out").err
    assert not Path("out").exists()


@pytest.mark.parametrize("command", ["audit", "split", "score"])
@pytest.mark.parametrize("seed", ["-5", str(2**32)])
def test_seed_out_of_range_is_rejected(cli, rng, command, seed):
    write_project(generate_stays(rng, 200))
    run = cli(command, "--seed", seed)
    assert run.status == 2
    assert f"The seed is {seed}" in run.err
