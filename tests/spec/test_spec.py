from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leakcheck
from leakcheck.spec.durations import Duration, parse_duration
from leakcheck.spec.load import load_spec
from leakcheck.spec.model import Spec


def write_spec(text):
    Path("leakcheck.yaml").write_text(text)
    return Path("leakcheck.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("target: y\ngruop: a\n", "line 2: unknown key 'gruop'. Did you mean 'group'?"),
        ("data:\n  train: a\n  tset: b\n", "line 3: unknown key 'tset'. Did you mean 'test'?"),
        ("split_column: s\n", "line 1: unknown key 'split_column'. It belongs under `data`."),
        ("target: y\ntime: t\ntarget: z\n", "line 3: the key 'target' is repeated; it is also on line 1."),
        ("predicts: new-group\n", "line 1: `predicts` cannot be 'new-group'. Did you mean 'new-groups'?"),
        ("target: [a, b]\n", "line 1: `target` cannot be ['a', 'b']. Give one name or value."),
        ("gap: soon\n", "line 1: `gap`: 'soon' is not a duration."),
        ("rules:\n  small-splt: ignore\n", "line 2: there is no rule called 'small-splt'. Did you mean"),
        ("rules:\n  small-split: loud\n", "line 2: `rules.small-split.severity` cannot be 'loud'."),
        ("rules:\n  small-split:\n    min_train_row: 5\n", "line 3: small-split has no threshold"),
        ("accept:\n  - columns: a\n", "line 2: this entry of `accept` needs the key `rule`."),
        ("read: {timezone: Mars/Base}\n", "line 1: there is no time zone 'Mars/Base'."),
        ("read: {encoding: hex}\n", "line 1: there is no encoding 'hex'."),
        ("data: {test: a.csv}\n", "line 1: there are no training rows"),
        ("target: y\ngroup: y\n", "line 2: 'y' is the target"),
        ("target: y\n\tgroup: a\n", "line 2: not valid YAML"),
        ("backtests: 4\n", "Its keys are validation, "),
        ("- a\n", "a spec must hold lines of the form"),
        ("a: &a [*a]\n", "Write it without nested aliases"),
        ('code: "a\\0.py"\n', "line 1: \\0 in double quotes is a null character."),
    ],
)
def test_spec_error_gives_line_and_fix(cli, text, message):
    run = cli("audit", write_spec(text))
    assert run.status == 2
    assert run.err.startswith("leakcheck: error: leakcheck.yaml")
    assert message in run.err


def test_unknown_column_error_suggests_closest_name(cli):
    pd.DataFrame({"income": [1, 2], "age": [3, 4]}).to_csv("t.csv", index=False)
    run = cli("audit", write_spec("data: {train: t.csv}\ntarget: incme\n"))
    assert "leakcheck.yaml, line 2: t.csv has no column 'incme'. Did you mean 'income'?" in run.err


def test_load_spec_keeps_scalars_as_strings():
    spec = load_spec(write_spec("target: no\ngroup: [on, 007, 1.10]\nfalse_alarm_rate: 1e-3\ntime:\n"))
    assert (spec.target, spec.group, spec.time) == ("no", ("on", "007", "1.10"), None)
    assert spec.false_alarm_rate == 0.001


def test_predictions_shorthand_uses_column_as_model_name():
    assert load_spec(write_spec("predictions: forest\n")).predictions == {"forest": "forest"}


def test_load_spec_accepts_bom_and_crlf():
    Path("leakcheck.yaml").write_bytes(b"\xef\xbb\xbftarget: y\r\ngroup: a\r\n")
    assert load_spec(Path()).group == ("a",)


@pytest.mark.parametrize(
    ("text", "duration"),
    [
        ("P1Y2M", Duration(months=14)),
        ("P2W", Duration(days=14)),
        ("PT1H30M", Duration(seconds=5400)),
        ("30 days", Duration(days=30)),
        ("1 month, 12h", Duration(months=1, seconds=43_200)),
        (pd.Timedelta(hours=36), Duration(days=1, seconds=43_200)),
    ],
)
def test_parse_duration_accepts_iso_words_and_timedelta(text, duration):
    assert parse_duration(text) == duration


@given(st.builds(Duration, st.integers(0, 500), st.integers(0, 9999), st.integers(0, 10**7)))
def test_duration_round_trips_through_str(duration):
    assert parse_duration(str(duration)) == duration


KEYS = st.sampled_from([*Spec.__struct_fields__, "train", "severity", "small-split", "split", "count"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=8) | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(KEYS, VALUES, max_size=3).map(repr) | st.text("a: -[]{}&*!|>'\"\n#?%", max_size=30))
def test_load_spec_returns_spec_or_input_error_for_any_text(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("fuzz") / "leakcheck.yaml"
    path.write_text(text)
    try:
        assert isinstance(load_spec(path), Spec)
    except leakcheck.InputError as error:
        assert "leakcheck.yaml" in str(error)


@pytest.mark.parametrize("key", ["target", "group"])
def test_array_for_column_name_is_rejected_without_its_values(key):
    frame = pd.DataFrame({"y": ["secret", "private"]})
    with pytest.raises(leakcheck.InputError, match=f"^`{key}` takes a column's name"):
        leakcheck.audit(train=frame, **{key: frame.y})
