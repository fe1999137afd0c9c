from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from leakcheck.spec.load import load_spec
from leakcheck.spec.quoting import quote_yaml


@pytest.fixture
def visits(rng):
    seen = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 9000, 300)), unit="h")
    return pd.DataFrame(
        {
            "visit_id": [f"V{index}" for index in rng.permutation(300)],
            "patientID": rng.integers(1000, 1100, 300),
            "date_of_birth": "19" + pd.Series(rng.integers(40, 99, 300)).astype(str) + "-03-04",
            "glucose_at": seen - pd.Timedelta(hours=2),
            "seen_at": seen,
            "readmitted": rng.integers(0, 2, 300),
            "readmitted_at": seen + pd.Timedelta(days=3),
            "glucose": rng.normal(6, 1, 300),
        }
    )


@pytest.fixture
def table(rng):
    return pd.DataFrame({"a": rng.normal(size=200), "b": rng.normal(size=200), "c": rng.integers(0, 2, 200)})


def save_frame(frame, *names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_parquet(name) if name.endswith(".parquet") else frame.to_csv(name, index=False)


def run_init(cli, *arguments):
    """Run `init`, assert that its spec can be audited, and return the spec."""
    run = cli("init", *arguments)
    assert run.status == 0, run.err
    audit = cli("audit", "--no-cache", "--select", "small-split,group-overlap,train-after-test")
    assert audit.status in (0, 1), audit.err
    return load_spec(Path())


def test_init_infers_roles_and_marks_each_inference(cli, visits):
    save_frame(visits[:200], "data/visits_train.csv")
    save_frame(visits[200:], "data/visitsTest.csv")
    Path("model.py").write_text("import pandas\n")
    spec = run_init(cli, ".")
    assert (spec.data.train, spec.data.test) == (("data/visits_train.csv",), ("data/visitsTest.csv",))
    assert (spec.target, spec.group, spec.id) == ("readmitted", ("patientID",), ("visit_id",))
    assert (spec.time, spec.outcome_time) == ("seen_at", "readmitted_at")
    assert (spec.feature_times, spec.code) == ({"glucose": "glucose_at"}, ("model.py",))
    lines = [line.strip() for line in Path("leakcheck.yaml").read_text().splitlines()]
    unmarked = [line for line in lines if line and not line.startswith("#") and "# GUESS: " not in line]
    assert unmarked == ["data:", "code: model.py"]


@pytest.mark.parametrize(
    ("names", "roles"),
    [
        (["all.csv"], {"table": 1}),
        (["test.csv"], {"table": 1}),
        (
            ["train.csv", "val.csv", "hold_out.csv", "live.csv"],
            dict.fromkeys(["train", "validation", "test", "deploy"], 1),
        ),
        (["test/train/a.csv", "test/train/b.csv", "test/dev/a.csv"], {"train": 2, "validation": 1}),
        (["sales_2023.csv", "sales_2024.csv"], {"table": 1}),
        (["contest.csv", "latest.csv"], {"train": 1, "test": 1}),
        (["history.csv", "test.csv"], {"train": 1, "test": 1}),
        (["train.csv", "test.csv", "sample_submission.csv"], {"train": 1, "test": 1}),
    ],
)
def test_file_roles_follow_file_names(cli, table, names, roles):
    save_frame(table, *names)
    data = run_init(cli, *names).data
    assert {key: len(paths) for key in data.__struct_fields__ if (paths := getattr(data, key))} == roles


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["live/week_01.csv", "live/week_02.csv"], ["live/week_*.csv"]),
        (["live/2024-01-01.csv", "live/2024-01-08.csv"], ["live/[0-9]*.csv"]),
        (["live_v2-x_2024_w1.csv", "live_v2-x_2024_w2.csv"], ["live_v2-x_*_w*.csv"]),
        (["live [eu]/2024 w1.csv", "live [eu]/2024 w2.csv"], ["live [[]eu]/[0-9]* w*.csv"]),
        (["live/day1/rows.csv", "live/day2/rows.csv", "live/late.csv"], ["live/day*/rows.csv", "live/late.csv"]),
        (["live_1.csv", "live_2.csv", "live_test.csv"], ["live_[0-9]*.csv"]),
        (["live_1.csv", "live_2.csv", "live_3_test.csv"], ["live_1.csv", "live_2.csv"]),
    ],
)
def test_series_of_files_is_a_glob_that_matches_no_other_split(cli, table, names, expected):
    save_frame(table, "train.csv", *names)
    assert list(run_init(cli, "train.csv", *names).data.deploy) == expected


def test_timezone_aware_and_naive_dates_are_not_paired(cli, visits):
    save_frame(visits.assign(seen_at=visits.seen_at.dt.tz_localize("UTC")), "all.csv")
    spec = run_init(cli, "all.csv")
    assert (spec.time, spec.outcome_time, spec.feature_times) == ("seen_at", None, {})


def test_directory_of_parquet_shards_is_one_split(cli, table):
    save_frame(table, "data/train/part-0.parquet", "data/train/part-1.parquet", "data/test/part-0.parquet")
    data = run_init(cli, "data").data
    assert (data.train, data.test) == (("data/train",), ("data/test",))


def test_init_infers_split_and_fold_columns(cli, table):
    save_frame(table.assign(part=["Train"] * 150 + ["test"] * 50, cv_fold=np.arange(200) % 5), "all.csv")
    spec = run_init(cli, "all.csv")
    assert (spec.data.split_column, spec.data.fold_column, spec.target) == ("part", "cv_fold", "c")


def test_split_column_requires_only_split_names(cli, table):
    save_frame(table.assign(travel=["train"] * 150 + ["bus"] * 50), "all.csv")
    assert run_init(cli, "all.csv").data.split_column is None


def test_target_inference_prefers_column_absent_from_test(cli, table):
    save_frame(table, "train.csv")
    save_frame(table.drop(columns="a"), "test.csv")
    assert run_init(cli, "train.csv", "test.csv").target == "a"


def test_explicit_target_is_not_marked_as_inferred(cli, table):
    save_frame(table, "all.csv")
    assert run_init(cli, "all.csv", "--target", "b").target == "b"
    assert "\ntarget: b\n" in Path("leakcheck.yaml").read_text()


def test_saved_row_index_is_not_an_id(cli, table):
    table[:150].to_csv("train.csv")
    table[150:].reset_index(drop=True).to_csv("test.csv")
    spec = run_init(cli, "train.csv", "test.csv")
    assert (spec.id, spec.not_features) == ((), ("Unnamed: 0",))


@pytest.mark.parametrize("has_dates", [True, False])
def test_site_group_may_cross_splits(cli, table, has_dates):
    shops = table.assign(store_id=np.arange(200) % 20)
    if has_dates:
        shops["date"] = pd.date_range("2024-01-01", periods=200)
    save_frame(shops, "all.csv")
    spec = run_init(cli, "all.csv")
    assert not spec.predicts_new_groups
    assert spec.predicts_later_period == has_dates
    assert "group: store_id" in Path("leakcheck.yaml").read_text()


def test_group_inference_uses_row_similarity(cli, rng):
    person_ids = rng.integers(0, 60, 600)
    features = {name: rng.normal(size=60)[person_ids] + rng.normal(0, 0.05, 600) for name in "abcde"}
    save_frame(
        pd.DataFrame({"ref": [f"R{index}" for index in person_ids], **features, "y": rng.integers(0, 2, 600)}),
        "all.csv",
    )
    assert run_init(cli, "all.csv").group == ("ref",)


@pytest.mark.parametrize(("name", "is_group"), [("family", False), ("family_id", True), ("user_age", False)])
def test_group_inference_ignores_attribute_names(cli, table, name, is_group):
    save_frame(table.assign(**{name: np.arange(200) % 14}, y=table.c).drop(columns="c"), "all.csv")
    assert run_init(cli, "all.csv").group == (name,) * is_group


def test_target_inference_excludes_predictions(cli, table):
    save_frame(table.assign(y_pred=table.a.rank(pct=True)), "all.csv")
    spec = run_init(cli, "all.csv")
    assert (spec.target, spec.predictions) == ("c", {"y_pred": "y_pred"})


@pytest.mark.parametrize("name", ["no", "null", "007", "a: b # c", "two\nlines", "[é]", '"'])
def test_init_quotes_special_column_names(cli, table, name):
    save_frame(table.rename(columns={"c": name}), "my [data] #1.parquet")
    assert run_init(cli, "my [data] #1.parquet").target == name


@given(st.text(min_size=1))
def test_quote_yaml_round_trips_any_name(name):
    assert yaml.load(f"key: [{quote_yaml(name)}]", yaml.CBaseLoader) == {"key": [name]}


def test_paths_are_relative_to_spec(cli, table):
    save_frame(table, "data/all.csv")
    assert cli("init", "data/all.csv", "--output", "specs/a.yaml").out.endswith("leakcheck audit specs/a.yaml\n")
    assert load_spec(Path("specs/a.yaml")).data.table == ("../data/all.csv",)


@pytest.mark.parametrize("existing", ["leakcheck.yaml", "leakcheck.yml"])
def test_init_does_not_overwrite_spec(cli, table, existing):
    save_frame(table, "all.csv")
    Path(existing).write_text("target: mine\n")
    run = cli("init", "all.csv")
    assert (run.status, "--output" in run.err) == (2, True)
    assert [path.read_text() for path in Path().glob("leakcheck.*")] == ["target: mine\n"]


def test_read_option_resolves_ambiguous_dates(cli, table):
    save_frame(table.assign(day=[f"{index % 12 + 1:02}/{index % 11 + 1:02}/2024" for index in range(200)]), "all.csv")
    assert "--read KEY=VALUE" in cli("init", "all.csv").err
    spec = run_init(cli, "all.csv", "--read", "date_format=%d/%m/%Y")
    assert (spec.time, spec.read.date_format) == ("day", "%d/%m/%Y")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["X_train.csv", "y_train.csv"], "different columns"),
        (["absent.csv"], "no file matches"),
        (["absent.py"], "no such file"),
        (["empty"], "no tables or code"),
        (["test.csv", "live.csv"], "training rows"),
        (["test.csv", "--target", "cc"], "Did you mean 'c'"),
    ],
)
def test_init_rejects_invalid_input(cli, table, arguments, message):
    save_frame(table[["a", "b"]], "X_train.csv")
    save_frame(table[["c"]], "y_train.csv")
    save_frame(table, "test.csv", "live.csv")
    Path("empty").mkdir()
    run = cli("init", *arguments)
    assert (run.status, message in run.err) == (2, True), run.err
    assert not Path("leakcheck.yaml").exists()


def test_init_defaults_to_working_directory_and_common_subdirectories(cli, table):
    save_frame(table, "data/train.csv", "data/test.csv")
    for directory in ("notebooks", "scripts"):
        Path(directory).mkdir()
    Path("notebooks/model.py").write_text("import pandas\n")
    spec = run_init(cli)
    assert (spec.data.train, spec.code) == (("data/train.csv",), ("notebooks/model.py",))


def test_init_prints_reasons_and_missing_inputs(cli, table):
    save_frame(table[["a", "b"]], "rows.csv")
    Path("model.py").write_text("import pandas\n")
    data_only, code_only = cli("init", "rows.csv").out, cli("init", "model.py", "--output", "b.yaml").out
    assert "target: b  (a guess: it is the last candidate column)" in data_only
    assert "under `code`" in data_only
    assert "under `data`" in code_only


@pytest.mark.parametrize(("location", "person"), [("schoolid", "childid"), ("center", "id"), ("site", "userid")])
def test_group_inference_prefers_person_id_over_location(cli, table, location, person):
    save_frame(pd.DataFrame({location: table.index // 10, person: table.index // 2}).join(table), "rows.csv")
    assert run_init(cli, "rows.csv").group == (person,)


@pytest.mark.parametrize(
    ("unit", "period", "group"),
    [("nr", "year", ("nr",)), ("Cow", "Time", ("Cow",)), ("country", "year", ()), ("variety", "block", ())],
)
def test_group_inference_finds_panel_units(cli, rng, unit, period, group):
    rows = pd.DataFrame({unit: np.repeat(rng.permutation(900)[:60], 6), period: np.tile(np.arange(6), 60)})
    rows = rows.assign(school=np.repeat(rng.integers(5, 18, 60), 6), hours=rng.integers(0, 60, 360))
    save_frame(rows.assign(wage=rng.normal(size=360)).sample(frac=0.9, random_state=0), "rows.csv")
    assert cli("init", "rows.csv").status == 0
    assert load_spec(Path("leakcheck.yaml")).group == group


def run_init_for_spec(cli):
    run = cli("init", "--target", "readmitted")
    assert run.status == 0, run.err
    return load_spec(Path("leakcheck.yaml"))


@pytest.mark.parametrize("directory", ["input", "input/titanic", "datasets", "data/raw", "data/processed"])
def test_tables_are_found_in_usual_directory(cli, visits, directory):
    Path(directory).mkdir(parents=True)
    visits[:200].to_csv(f"{directory}/train.csv", index=False)
    visits[200:].to_csv(f"{directory}/test.csv", index=False)
    data = run_init_for_spec(cli).data
    assert (data.train, data.test) == ((f"{directory}/train.csv",), (f"{directory}/test.csv",))


def test_markdown_notebooks_are_code_and_prose_is_not(cli, visits):
    visits.to_csv("visits.csv", index=False)
    Path("model.qmd").write_text("```{python}\nx = 1\n```\n")
    Path("explore.md").write_text("---\njupyter:\n  jupytext: {}\n---\n```python\nx = 1\n```\n")
    Path("README.md").write_text("```python\nx = 1\n```\n")
    Path("plots.qmd").write_text("```{r}\nx <- 1\n```\n")
    assert run_init_for_spec(cli).code == ("explore.md", "model.qmd")
