"""Paths are absolute in a result, and relative to the working directory in a report."""

from pathlib import Path

from code_samples import LEAKY, write_files

import leakcheck
from leakcheck.commands.check import check_paths
from leakcheck.core.options import RunOptions


def test_result_paths_are_absolute():
    write_files({"src/model.py": LEAKY, "bad.py": "def ("})
    result = check_paths([Path()], RunOptions())
    paths = {location.path for finding in result.findings for location in (finding.location, *finding.related)}
    assert paths == set(result.checked_paths) == {str(Path(name).absolute()) for name in ("src/model.py", "bad.py")}
    assert {path for report in (*result.examined, *result.skipped) for path in report.paths} == paths


def test_report_paths_are_relative_only_inside_working_directory(monkeypatch, tmp_path):
    write_files({"src/model.py": LEAKY, "outside.py": LEAKY})
    monkeypatch.chdir("src")
    report = leakcheck.check("..")
    monkeypatch.chdir(tmp_path)
    assert {finding.location.path for finding in report.findings} == {"model.py", (tmp_path / "outside.py").as_posix()}
    assert "--> model.py, line 7" in repr(report)
