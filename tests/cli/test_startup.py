"""The modules that a command imports, which decide its startup time."""

import subprocess
import sys
from pathlib import Path

import pytest
from code_samples import CLEAN, LEAKY, write_files

LIST_MODULES = """
import sys
from leakcheck.cli.main import run_program
run_program()
print(*sys.modules)
"""
SLOW_LIBRARIES = ("dataclasses", "hashlib", "json", "pathspec", "rich", "shutil", "sqlglot", "subprocess", "tempfile")


def list_imported_modules(*arguments):
    command = [sys.executable, "-c", LIST_MODULES, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split()


def test_check_imports_only_modules_that_script_needs():
    write_files({"model.py": CLEAN, "leakcheck.yaml": "target: y"})
    modules = list_imported_modules("check", "model.py")
    unused_packages = (
        *(
            f"leakcheck.flow.{name}"
            for name in ("notebooks", "pipeline", "text_notebooks", "sql.parsing", "worker_pool")
        ),
        *(f"leakcheck.flow.python.{name}" for name in ("frameworks.", "networks", "screening", "source_")),
        *(f"leakcheck.flow.python.effects.{name}" for name in ("groups", "joins", "queries", "time_", "training")),
        *(f"leakcheck.{name}" for name in ("output.html", "output.json", "readers", "tables")),
    )
    assert "leakcheck.flow.python.effects.models" in modules
    assert {"base64", "inspect", "msgspec.inspect", "tokenize"}.isdisjoint(modules)
    assert [name for name in modules if name.startswith(unused_packages) or name in SLOW_LIBRARIES] == []


@pytest.mark.parametrize(
    ("files", "unused_libraries"), [({}, {"yaml"}), ({"leakcheck.yaml": "data: {train: a.csv}"}, set())]
)
def test_staged_imports_no_analysis_for_unrelated_file(files, unused_libraries):
    write_files({"notes.txt": "", **files})
    Path(".git").mkdir()
    modules = list_imported_modules("staged", "notes.txt")
    unused_packages = tuple(f"leakcheck.{name}" for name in ("checks", "engine", "flow", "output", "readers"))
    assert "leakcheck.commands.spec_discovery" in modules
    assert [name for name in modules if name.startswith(unused_packages)] == []
    assert {*SLOW_LIBRARIES, *unused_libraries}.isdisjoint(modules)


def test_check_exits_after_flush_and_exit_handlers():
    write_files({"model.py": LEAKY})
    code = f"{LIST_MODULES}import tempfile; directory = tempfile.TemporaryDirectory(dir='.'); print('last', end='')"
    command = [sys.executable, "-E", "-c", code, "check"]  # -E: PYTHONUNBUFFERED would hide a missing flush.
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stdout[-4:]) == (1, "last")
    assert list(Path().iterdir()) == [Path("model.py")]


def test_running_as_module_imports_nothing_from_project():
    write_files({"model.py": CLEAN, "argparse.py": "raise SystemExit(7)"})
    assert subprocess.run([sys.executable, "-m", "leakcheck", "check", "model.py"], capture_output=True).returncode == 0
