"""The screen that spares a package's model-free modules from exact interpretation."""

from pathlib import Path

import pytest
from code_samples import IMPORTS, SCORING, write_files

import leakcheck
from leakcheck.commands.check import check_paths
from leakcheck.core.options import RunOptions
from leakcheck.flow import program_runner
from leakcheck.flow.program_runner import ProgramRunner

LIBRARY = f"""\
{IMPORTS.partition("rows =")[0]}
def score(X, y):
    {SCORING.replace("\n", "\n    ")}
def skip(X, y):
    return X
def run(mode, X, y):
    return score(X, y) if mode == "train" else X
def apply(function, X, y):
    return function(X, y)
def save(rows, path):
    rows.to_csv(path)
def multiply(left, right):
    return left @ right
class Runner:
    def __init__(self, settings):
        self.settings = settings
    def run(self, X, y):
        return run(self.settings["model"]["mode"], X, y)
"""
HEADER = """\
from sklearn.preprocessing import StandardScaler
from pkg import library
def process(rows, y, other):
    X = StandardScaler().fit_transform(rows)
    """


@pytest.mark.parametrize(
    ("model_free_call", "model_call"),
    [
        ("library.run('export', X, y)", "library.run('train', X, y)"),
        ("library.apply(library.skip, X, y)", "library.apply(library.score, X, y)"),
        tuple(f"library.Runner({{'model': {{'mode': '{mode}'}}}}).run(X, y)" for mode in ("export", "train")),
        ("library.multiply(rows, y)", "library.multiply(rows.T, rows[0])"),
        ("library.save(X, other)", "library.save(X, 'scaled.csv')"),
    ],
)
def test_screen_changes_no_result(monkeypatch, model_free_call, model_call):
    reader = IMPORTS.replace("rows.csv", "scaled.csv") + SCORING
    modules = {"__init__": "from . import library", "library": LIBRARY, "reader": reader}
    modules |= {"a": HEADER + model_free_call, "b": HEADER + model_call}
    write_files({f"pkg/{name}.py": text for name, text in modules.items()})
    exact_names, interpret_program = set(), program_runner.interpret_program
    monkeypatch.setattr(
        program_runner,
        "interpret_program",
        lambda scripts, *arguments: exact_names.add(scripts[0].path.stem) or interpret_program(scripts, *arguments),
    )
    result = leakcheck.check(".")
    assert exact_names == {"b", "library", "reader"}
    monkeypatch.setattr(ProgramRunner, "_is_model_free_module", lambda *_: False)
    expected = leakcheck.check(".")
    assert (result.findings, result.skipped) == (expected.findings, expected.skipped)


def test_module_with_model_at_top_level_is_analyzed_for_each_importer():
    importer = "from .shared import X\ndef get_features():\n    return X"
    write_files({"pkg/__init__.py": "", "pkg/shared.py": IMPORTS + SCORING, "pkg/a.py": importer, "pkg/b.py": importer})
    result = check_paths([Path("pkg/a.py"), Path("pkg/b.py")], RunOptions(select=("look-ahead",)))
    assert {Path(path).name for report in result.examined for path in report.paths} == {"a.py", "b.py", "shared.py"}


def test_model_behind_mutual_recursion_is_reached_from_each_module():
    library = f"{LIBRARY}def outer(X, y):\n    inner(X, y)\n    score(X, y)\ndef inner(X, y):\n    outer(X, y)"
    modules = {"__init__": "", "library": library, "a": f"{HEADER}library.outer(X, y)"}
    write_files({f"pkg/{name}.py": text for name, text in (modules | {"b": f"{HEADER}library.inner(X, y)"}).items()})
    assert {Path(finding.location.path).name for finding in leakcheck.check(".").findings} == {"a.py", "b.py"}


def test_exponential_call_tree_without_model_has_no_gap():
    helpers = "".join(f"def f{index}(x):\n    return f{index + 1}(x.a), f{index + 1}(x.b)\n" for index in range(18))
    write_files(
        {"pkg/__init__.py": "", "pkg/helpers.py": f"{helpers}def f18(x):\n    return 1".replace("return f", "f")}
    )
    assert leakcheck.check(".").findings == []
