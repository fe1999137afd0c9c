from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from leakcheck import InputError
from leakcheck.spec.load import load_spec
from leakcheck.spec.schema import build_spec_schema

ROOT = Path(__file__).parents[2]
VALIDATOR = Draft7Validator(build_spec_schema())


def test_schema_in_docs_is_current(cli):
    run = cli("schema")
    Draft7Validator.check_schema(run.json)
    is_current = (ROOT / "docs/leakcheck.schema.json").read_text(encoding="utf-8") == run.out
    assert is_current, "run: leakcheck schema > docs/leakcheck.schema.json"


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/leakcheck.yaml")), ids=lambda path: path.parent.name)
def test_schema_accepts_example_specs(path):
    VALIDATOR.validate(yaml.safe_load(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("{group: a, id: [b, 7], target: no}", True),
        ("{gap: 30 days, false_alarm_rate: 0.05}", True),
        ("rules: {small-split: note}", True),
        ("rules: {small-split: {severity: ignore, min_train_rows: 50}}", True),
        ("accept: {rule: small-split, splits: test}", True),
        ("pipeline: [{split: random}, {kind: model, fit_on: train}, {evaluate_on: [test]}]", True),
        ("{time: t, backtests: {count: 2, holdout: 10%, overrides: {'1': {validation: {start: 5}}}}}", True),
        ("targte: y", False),
        ("origin: {}", False),
        ("target: [a, b]", False),
        ("predicts: everything", False),
        ("false_alarm_rate: 0.9", False),
        ("gap: {days: 3}", False),
        ("rules: {small-splits: note}", False),
        ("rules: {small-split: loud}", False),
        ("rules: {small-split: {thresholds: {min_train_rows: 50}}}", False),
        ("rules: {small-split: {min_train_rows: -1}}", False),
        ("accept: [{columns: a}]", False),
        ("accept: [{rule: small-splits}]", False),
    ],
)
def test_schema_agrees_with_loader(text, is_valid):
    assert VALIDATOR.is_valid(yaml.safe_load(text)) == is_valid
    Path("leakcheck.yaml").write_text(text)
    if is_valid:
        load_spec(Path())
    else:
        with pytest.raises(InputError):
            load_spec(Path())
