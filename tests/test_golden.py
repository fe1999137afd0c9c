"""Golden tests of every machine-readable output. `pytest --update-golden` rewrites the expected files."""

import re
import shutil
from pathlib import Path

import pytest
from text_comparison import assert_text_close

EXAMPLES = Path(__file__).parent.parent / "examples/readmission"
SMALL_PROJECT = Path(__file__).parent / "released_v1"
GOLDEN_DIRECTORY = Path(__file__).parent / "golden"
# Golden file name -> (project directory, command line, output file or None for standard output).
COMMANDS = {
    "audit.json": ("leaky", "audit --format json", None),
    "audit.sarif": ("leaky", "audit --format sarif", None),
    "audit.github": ("leaky", "audit --format github", None),
    "rows.csv": (SMALL_PROJECT, "audit --rows rows.csv", "rows.csv"),
    "baseline.json": ("leaky", "audit --write-baseline baseline.json", "baseline.json"),
    "clean-audit.json": ("repaired", "audit --format json", None),
    "check.json": ("leaky", "check train.py --format json", None),
    "score.json": ("backtests", "score --format json", None),
    "split.json": ("backtests", "split --format json", None),
    "holdout.json": ("repaired", "score --unlock-holdout", "leakcheck-holdout.json"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_output_matches_golden_file(name, cli, request):
    example, command, output_path = COMMANDS[name]
    ignored = shutil.ignore_patterns(".leakcheck_cache")
    shutil.copytree(EXAMPLES / example, ".", ignore=ignored, dirs_exist_ok=True)
    run = cli(*command.split())
    assert run.status in (0, 1), run.err
    actual = Path(output_path).read_text() if output_path else run.out
    actual = re.sub(r'"opened": "\d{4}-\d\d-\d\d[^"]*"', '"opened": "<date>"', actual)
    if request.config.getoption("--update-golden"):
        (GOLDEN_DIRECTORY / name).write_text(actual)
    assert_text_close(actual, (GOLDEN_DIRECTORY / name).read_text())
