"""Which skips keep a data finding's baseline entry from counting as fixed."""

from pathlib import Path

import pytest

from leakcheck.engine.baseline import apply_baseline, write_baseline
from leakcheck.findings import SOURCE_FILE_UNIT, Examined, Finding, InternalError, Skipped
from leakcheck.results.result import Result

RULE = "duplicate-rows"
ROWS = (Examined(100, rule=RULE),)


@pytest.mark.parametrize(
    ("reports", "is_fixed"),
    [
        ({"examined": ROWS}, True),
        ({"examined": ROWS, "skipped": (Skipped("a sample of test", RULE, is_sampling=True),)}, True),
        ({"examined": ROWS, "skipped": (Skipped("no targets", RULE, splits=("deploy",)),)}, True),
        ({"examined": ROWS, "skipped": (Skipped("an id", RULE, columns=("visit",)),)}, True),
        ({"examined": ROWS, "skipped": (Skipped("an id", RULE, columns=("visit", "age")),)}, False),
        ({"examined": ROWS, "skipped": (Skipped("no targets", RULE, splits=("test",)),)}, False),
        ({"examined": ROWS, "skipped": (Skipped("no score", RULE, paths=("model.py",)),)}, True),
        ({"examined": ROWS, "skipped": (Skipped("too few rows to compare with deploy", RULE),)}, False),
        ({"examined": ROWS, "skipped": (Skipped("the search was truncated", RULE),)}, False),
        ({"examined": ROWS, "internal_errors": (InternalError(RULE, "ValueError"),)}, False),
        ({"examined": (Examined(1, SOURCE_FILE_UNIT, paths=("model.py",), rule=RULE),)}, False),
        ({}, False),
    ],
)
def test_data_entry_is_fixed_only_if_its_data_was_examined(reports, is_fixed):
    path = Path("baseline.json")
    write_baseline(Result(findings=(Finding("duplicates", RULE, splits=("train", "test"), columns=("age",)),)), path)
    assert bool(apply_baseline(Result(**reports), path).fixed) == is_fixed
