"""Both hooks, under the real pre-commit in a real repository."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from code_samples import CLEAN, LEAKY, build_notebook, write_files, write_overlapping_data

from leakcheck.core.file_discovery import SOURCE_SUFFIXES
from leakcheck.findings import ScoreEstimate
from leakcheck.readers import data_files, streams
from leakcheck.results.result import Result

MANIFEST = Path(__file__).parents[2] / ".pre-commit-hooks.yaml"
# `language: system` uses the leakcheck under test. Building the hooks' own environment takes a minute.
# pre-commit rejects a `language_version` for that language, so the manifest's is overridden.
CONFIG = """\
repos:
  - repo: {}
    rev: {}
    hooks:
      - {{id: leakcheck, language: system, language_version: default}}
      - id: leakcheck-audit
        language: system
        language_version: default
        args: [--select, "duplicate-rows,preprocessing-on-held-out"]
"""


def run_git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], capture_output=True, text=True, check=False)


@pytest.fixture
def commit(tmp_path, monkeypatch):
    """Install the hooks in a new repository, and return a function that stages everything and tries to commit."""
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "store"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def try_commit():
        run_git("add", "--all")
        process = run_git("commit", "--message", "work")
        return process.returncode, process.stdout + process.stderr

    run_git("init", "hooks")
    run_git("init", "project")
    shutil.copy(MANIFEST, "hooks")
    monkeypatch.chdir("hooks")
    try_commit()
    config = CONFIG.format(Path.cwd(), run_git("rev-parse", "HEAD").stdout.strip())
    monkeypatch.chdir("../project")
    write_files({".pre-commit-config.yaml": config})
    subprocess.run([sys.executable, "-m", "pre_commit", "install"], capture_output=True, check=True)
    return try_commit


def test_manifest_language_version_names_the_supported_interpreter():
    (executable,) = {hook["language_version"] for hook in yaml.safe_load(MANIFEST.read_text())}
    command = [Path(sys.executable).with_name(executable), "-c", "import leakcheck.cli.main"]
    assert subprocess.run(command, check=False).returncode == 0


def test_leak_in_code_or_data_blocks_commit(commit):
    write_overlapping_data(duplicate_count=0)
    write_files({"model.ipynb": build_notebook(LEAKY), "settings.yaml": "layers: 3"})
    status, output = commit()
    assert status == 1
    assert "model.ipynb, cell 2, line 7" in output
    assert "duplicate-rows" not in output

    write_files({"model.ipynb": build_notebook(CLEAN)})
    assert commit()[0] == 0

    write_overlapping_data(duplicate_count=30)
    write_files({"model.ipynb": build_notebook(LEAKY), "leakcheck.yaml": add_code(Path("leakcheck.yaml"))})
    status, output = commit()
    assert status == 1
    assert "error[duplicate-rows] 30 rows" in output
    assert output.count("error[preprocessing-on-held-out]") == 1


@pytest.mark.parametrize(
    ("commands", "print_counts"),
    [
        (["check", "staged", "check", "staged"], [1, 0, 1, 0]),
        (["staged", "check", "staged"], [1, 0, 1]),
        (["check", "check"], [1, 1]),
        (["staged", "staged"], [1, 1]),
    ],
)
def test_only_the_other_hook_omits_printed_findings(cli, monkeypatch, commands, print_counts):
    monkeypatch.setenv("PRE_COMMIT", "1")
    write_overlapping_data(duplicate_count=0)
    write_files(
        {".git/HEAD": "", "model.ipynb": build_notebook(LEAKY), "leakcheck.yaml": add_code(Path("leakcheck.yaml"))}
    )
    runs = [cli(command, "leakcheck.yaml", "--select", "preprocessing-on-held-out") for command in commands]
    assert [(run.status, run.out.count("error[")) for run in runs] == [(1, count) for count in print_counts]


def add_code(spec_path):
    return f"{spec_path.read_text()}code: [model.ipynb]\n"


def test_hook_patterns_match_every_suffix_that_is_read():
    patterns = {hook["id"]: hook["files"] for hook in yaml.safe_load(MANIFEST.read_text())}
    assert all(re.search(patterns["leakcheck"], f"model{suffix}") for suffix in SOURCE_SUFFIXES)
    known_suffixes = [
        suffix for name, value in vars(data_files).items() if name.endswith("_SUFFIXES") for suffix in value
    ]
    # The reader takes any other suffix as delimited text.
    for suffix in (*known_suffixes, ".csv", ".data", ""):
        for compression in ("", *streams.COMPRESSED_SUFFIXES):
            assert re.search(patterns["leakcheck-audit"], f"train{suffix}{compression}")


@pytest.mark.parametrize(
    ("staged_path", "status"),
    [
        ("study/leakcheck.yaml", 1),
        ("data/test.csv", 1),
        ("data/train.csv.dvc", 1),
        ("data.dvc", 1),
        ("dvc.lock", 1),
        ("data/other.csv", 0),
        ("settings.yaml", 0),
    ],
)
def test_staged_path_selects_its_spec(cli, staged_path, status):
    write_overlapping_data()
    write_files({"study/leakcheck.yaml": Path("leakcheck.yaml").read_text().replace("data/", "../data/")})
    write_files({"leakcheck.yaml": "pipeline: [{evaluate_on: test}]"})
    assert cli("staged", staged_path, "--select", "duplicate-rows").status == status


@pytest.mark.parametrize(
    ("staged_path", "status"),
    [("data/test.csv", 0), ("old/notes.txt", 0), ("old/leakcheck.yaml", 2), ("old/my rows.csv", 2), ("old/a/b.pq", 2)],
)
def test_invalid_spec_fails_only_its_own_files(cli, staged_path, status):
    write_overlapping_data(duplicate_count=0)
    write_files({"old/leakcheck.yaml": "data:\n  train: my rows.csv\n  test: [a/*.pq\ncode: .  # notes.txt"})
    run = cli("staged", staged_path, "--select", "duplicate-rows")
    assert run.status == status
    assert "old/leakcheck.yaml, line" in (run.err if status else run.out)


def test_staged_document_keeps_score_estimates(cli, monkeypatch):
    write_overlapping_data()
    result = Result(estimates=(ScoreEstimate("forest"),))
    monkeypatch.setattr("leakcheck.cli.subcommands.audit.audit_spec", lambda *_: result)
    assert cli("staged", "data/test.csv", "--format", "json").json["estimates"][0]["model"] == "forest"


@pytest.mark.parametrize("spec_count", [0, 1, 2])
def test_staged_prints_one_document(cli, spec_count):
    write_overlapping_data()
    write_files({"model.ipynb": build_notebook(LEAKY), "leakcheck.yaml": add_code(Path("leakcheck.yaml"))})
    Path("data/other.dat").write_text(Path("data/test.csv").read_text())
    write_files({"other.leakcheck.yaml": Path("leakcheck.yaml").read_text().replace("te*.csv", "other.dat")})
    paths = ["notes.txt", "data/test.csv", "data/other.dat"][: spec_count + 1]
    arguments = ["staged", *paths, "--select", "duplicate-rows,preprocessing-on-held-out"]
    expected_paths = sorted(["model.ipynb", "leakcheck.yaml", "other.leakcheck.yaml"][: spec_count + bool(spec_count)])
    run = cli(*arguments, "--format", "sarif")
    (sarif_run,) = run.json["runs"]
    locations = [result["locations"][0]["physicalLocation"] for result in sarif_run["results"]]
    assert sorted(location["artifactLocation"]["uri"] for location in locations) == expected_paths
    assert run.status == bool(spec_count)
    assert len(cli(*arguments, "--format", "json").json["findings"]) == len(expected_paths)
    assert cli(*arguments).out.count("error[") == len(expected_paths)
