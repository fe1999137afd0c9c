"""An output never loses a file, widens permissions or leaves a temporary file."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import leakcheck
from leakcheck.engine import cache
from leakcheck.execution import spill

RELEASED = Path(__file__).parents[1] / "released_v1"
SPEC = "data: {table: table.csv}\ntarget: y\ncode: model.py\n"
AUDIT = ("audit", "--select", "small-split")
OUTPUT_FLAGS = ["--html", "--rows", "--write-baseline"]


@pytest.fixture(autouse=True)
def create_project(use_temp_directory, rng):
    pd.DataFrame({"x": rng.normal(size=200), "y": [0, 1] * 100}).to_csv("table.csv", index=False)
    Path("leakcheck.yaml").write_text(SPEC)
    Path("model.py").write_text("import features\n")
    Path("features.py").touch()
    Path("notes.txt").write_text("notes")
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def read_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def assert_rejected(cli, *arguments, message):
    expected = read_files()
    run = cli(*arguments)
    assert (run.status, run.out) == (2, "")
    assert message in run.err
    assert read_files() == expected


@pytest.mark.parametrize("flag", OUTPUT_FLAGS)
def test_foreign_file_is_replaced_only_with_force(cli, flag):
    Path("link").symlink_to("notes.txt")
    for path in ("notes.txt", "link"):
        assert_rejected(cli, *AUDIT, flag, path, message="--force")
    assert cli(*AUDIT, flag, "link", "--force").status == 0
    assert Path("link").is_symlink()
    assert Path("notes.txt").read_text() != "notes"


@pytest.mark.parametrize("flag", OUTPUT_FLAGS)
def test_empty_file_and_own_output_are_replaced_with_their_mode(cli, flag):
    Path("output").touch(0o640)
    for _ in range(2):
        assert cli(*AUDIT, flag, "output").status == 0
        assert Path("output").read_text()
        assert get_mode("output") == 0o640
    for other_flag in set(OUTPUT_FLAGS) - {flag}:
        assert_rejected(cli, *AUDIT, other_flag, "output", message="is not a leakcheck")


@pytest.mark.parametrize(("flag", "name"), [("--html", "report.html"), ("--rows", "rows.csv")])
def test_released_output_is_replaced(cli, flag, name):
    shutil.copy(RELEASED / name, name)
    assert cli(*AUDIT, flag, name).status == 0
    assert Path(name).read_bytes() != (RELEASED / name).read_bytes()


def test_compressed_rows_file_is_recognized(cli):
    assert [cli(*AUDIT, "--rows", "rows.csv.gz").status for _ in range(2)] == [0, 0]
    assert Path("rows.csv.gz").read_bytes().startswith(b"\x1f\x8b")


@pytest.mark.parametrize("flag", OUTPUT_FLAGS)
@pytest.mark.parametrize(
    "path", ["table.csv", "link", "leakcheck.yaml", "model.py", "features.py", "leakcheck-holdout.json"]
)
def test_force_never_replaces_an_input(cli, flag, path):
    shutil.copy(RELEASED / "leakcheck-holdout.json", ".")
    Path("link").symlink_to("table.csv")
    assert_rejected(cli, *AUDIT, flag, path, "--force", message="overwritten")


def test_force_keeps_the_baseline_and_the_spec_that_check_reads(cli):
    cli("check", "model.py", "--write-baseline", "baseline.json")
    for path in ("baseline.json", "leakcheck.yaml"):
        arguments = ("--baseline", "baseline.json", "--html", path, "--force")
        assert_rejected(cli, "check", "model.py", *arguments, message="overwritten")


def test_rows_file_that_is_audited_is_not_replaced(cli):
    shutil.copy(RELEASED / "rows.csv", ".")
    assert_rejected(cli, *AUDIT, "--table", "rows.csv", "--rows", "rows.csv", message="this input")


def test_force_does_not_apply_to_the_spec_report(cli):
    Path("leakcheck.yaml").write_text(SPEC + "report: notes.txt\n")
    assert_rejected(cli, *AUDIT, "--rows", "rows.csv", "--force", message="--html notes.txt --force")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--html", "link"), "two outputs"),
        (("--write-baseline", "rows.csv"), "two outputs"),
        (("--html", "rows.csv/report.html"), "two outputs"),
        (("--html", "directory", "--force"), "Is a directory"),
        (("--html", "notes.txt/report.html"), "Not a directory"),
        (("--html", "loop"), "symbolic links"),
        (("--baseline", "absent.json"), "no such baseline"),
        (("--write-baseline", "/dev/stdout"), "regular file"),
    ],
)
def test_invalid_path_is_rejected_before_any_output(cli, arguments, message):
    Path("link").symlink_to("rows.csv")
    Path("loop").symlink_to("loop")
    Path("directory").mkdir()
    assert_rejected(cli, *AUDIT, "--rows", "rows.csv", *arguments, message=message)


def test_staged_validates_the_outputs_of_all_specs_first(cli):
    Path("leakcheck.yaml").write_text(SPEC + "report: report.html\n")
    for path, message in (("report.html", "two outputs"), ("notes.txt", "not a leakcheck report")):
        Path("other.leakcheck.yaml").write_text(f"{SPEC}report: {path}\n")
        assert_rejected(cli, "staged", "table.csv", message=message)
    assert_rejected(cli, "staged", "table.csv", "--html", "new.html", message="2 specs")


def test_to_html_needs_force_and_keeps_inputs(monkeypatch, tmp_path):
    report = leakcheck.audit("leakcheck.yaml", select="small-split")
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(leakcheck.InputError, match="this input"):
        report.to_html(tmp_path / "table.csv", force=True)
    with pytest.raises(leakcheck.InputError, match="force=True"):
        report.to_html(tmp_path / "notes.txt")
    report.to_html(tmp_path / "notes.txt", force=True)
    report.to_html(tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == report.to_html()


def test_redirected_stdout_is_appended_to():
    command = [sys.executable, "-m", "leakcheck", "check", "model.py", "--html", "/dev/stdout"]
    with Path("notes.txt").open("a") as log:
        subprocess.run(command, stdout=log, check=True)
    content = Path("notes.txt").read_text()
    assert content.startswith("notes")
    assert content.rstrip().endswith("</html>")


def test_named_pipe_is_written_to(cli):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert cli(*AUDIT, "--rows", "pipe").status == 0
        assert reader.read().startswith("rule,split,row")


def test_temporary_file_is_private_while_it_replaces_a_file(cli, monkeypatch):
    modes = []
    monkeypatch.setattr(pd.DataFrame, "to_csv", lambda frame, path, **_: modes.append(get_mode(path)))
    Path("rows.csv").touch(0o600)
    cli(*AUDIT, "--rows", "rows.csv")
    assert modes == [0o600]


def test_spill_file_is_private_and_unlinked():
    spill_file = spill.SpillFile()
    spill_file.append_buffer(memoryview(b"values"))
    status = os.fstat(spill_file._file.fileno())
    assert (stat.S_IMODE(status.st_mode), status.st_nlink) == (0o600, 0)


def test_cache_keeps_foreign_files(cli, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 1)
    Path(cache.CACHE_DIRECTORY_NAME).mkdir()
    paths = [Path(cache.CACHE_DIRECTORY_NAME, name) for name in (".gitignore", "0" * 32)]
    for path in paths:
        path.write_text("foreign")
    for seed in range(2):
        cli(*AUDIT, "--seed", seed)
    assert [path.read_text() for path in paths] == ["foreign", "foreign"]
    assert len(list(Path(cache.CACHE_DIRECTORY_NAME).iterdir())) == 3


@pytest.mark.parametrize(
    ("input_mode", "parent_mode", "file_mode", "directory_mode"),
    [
        (0o600, 0o755, 0o600, 0o700),
        (0o640, 0o755, 0o640, 0o750),
        (0o666, 0o755, 0o644, 0o755),
        (0o644, 0o700, 0o600, 0o700),
    ],
)
def test_split_is_no_more_readable_than_its_input(cli, input_mode, parent_mode, file_mode, directory_mode):
    Path("data").mkdir(parent_mode)
    Path(shutil.copy("table.csv", "data")).chmod(input_mode)
    arguments = ("--train", "table.csv", "--test", "data/table.csv", "--assignment", "assignment.csv")
    assert cli("split", *arguments, "--out", "out").status == 0
    assert set(map(get_mode, ["assignment.csv", *Path("out").iterdir()])) == {file_mode}
    assert get_mode("out") == directory_mode


def test_split_keeps_an_empty_directory_and_accepts_an_assignment_in_it(cli):
    Path("out").mkdir(0o710)
    assert cli("split", "--out", "out", "--assignment", "out/assignment.csv").status == 0
    names = {path.name for path in Path("out").iterdir()}
    assert names == {"assignment.csv", "leakcheck.yaml", "test.csv", "train.csv"}
    assert get_mode("out") == 0o710


@pytest.mark.parametrize(
    ("path", "message"),
    [("out", "two outputs"), ("out/train.csv", "--out writes"), ("notes.txt/a.csv", "Not a directory")],
)
def test_split_writes_nothing_if_the_assignment_cannot_be_written(cli, path, message):
    assert_rejected(cli, "split", "--out", "out", "--assignment", path, message=message)


SIGNALING_PROGRAM = """
import os, signal, sys
from leakcheck.cli.main import run_program
from leakcheck.commands.split import assignment_file as assignment

signal_number = int(sys.argv.pop(1))
signal.signal(signal.SIGHUP, signal.SIG_DFL)
assignment.open_csv_writer = lambda *_: os.kill(os.getpid(), signal_number)
sys.exit(run_program())
"""


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_signal_during_split_removes_temporary_files(signal_number):
    expected = read_files()
    arguments = [str(signal_number.value), "split", "--out", "out", "--assignment", "assignment.csv"]
    process = subprocess.run([sys.executable, "-c", SIGNALING_PROGRAM, *arguments], capture_output=True)
    assert (process.returncode, process.stderr) == (128 + signal_number, b"leakcheck: terminated\n")
    assert read_files() == expected
