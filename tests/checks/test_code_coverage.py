"""A code rule passes only on code that it analyzed, and only with a recognized score."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from code_samples import (
    CLEAN,
    IMPORTS,
    LEAKY,
    SCORING,
    build_notebook,
    list_findings,
    write_files,
    write_overlapping_data,
)

import leakcheck

LEAK_RULE = "preprocessing-on-held-out"
SYNTAX_ERROR = "def broken(:\n"
FIT_ONLY = IMPORTS + "model = Ridge().fit(X, y)\n"
HELPER = "def center(table):\n    return table - table.mean()\n"
HELPER_CALLER = f"{IMPORTS}from helper import center\nX = center(X)\n{SCORING}"


def run_json(cli, *arguments):
    return cli(*arguments, "--format", "json").json


def get_status(document, rule=LEAK_RULE):
    return next(entry["status"] for entry in document["coverage"] if entry["rule"] == rule)


def list_reasons(document, rule=LEAK_RULE):
    return [skip["reason"] for skip in document["skipped"] if skip["rule"] == rule]


def list_baseline_entries():
    entries = json.loads(Path("baseline.json").read_text())["findings"]
    return {(entry["path"], entry["rule"]) for entry in entries}


@pytest.mark.parametrize(
    "header",
    [
        b"!pip install xgboost\n",
        b"%load_ext autoreload\n",
        b"%%time\n",
        b"files = !ls\n",
        b"await connect()\n",
        b"# coding: cp1252 caf\xe9\n",
        b"\xef\xbb\xbf# BOM\r\n",
        "# no-break\u00a0space\n".encode(),
    ],
)
def test_script_that_python_or_ipython_runs_is_analyzed(cli, header):
    Path("model.py").write_bytes(header + LEAKY.encode())
    assert list_findings(cli("check", "--format", "json")) == [("model.py", 8, LEAK_RULE)]


@pytest.mark.parametrize(
    "cell",
    [
        "\u00a0\nX = X - X.mean()",
        ">>> z = 1\n>>> X = X - X.mean()",
        "In [1]: if True:\n   ...:     X = X - X.mean()",
        "z = 1\n%time for _ in range(2): X = X - X.mean()",
        "%%custom_profiler\nX = X - X.mean()",
    ],
)
def test_cell_that_ipython_runs_is_analyzed(cli, cell):
    write_files({"model.ipynb": build_notebook(IMPORTS, cell, SCORING)})
    assert list_findings(cli("check", "--format", "json")) == [("model.ipynb", 2, LEAK_RULE)]


@pytest.mark.parametrize(
    ("name", "content", "line", "cause"),
    [
        ("bad.py", (CLEAN + SYNTAX_ERROR).encode(), 9, "does not parse: invalid syntax"),
        ("bad.py", b"!pip install x\nz = ('%s'\n% 1)\nx = = 1\n", 4, "does not parse"),
        ("bad.py", "x\u00a0= 1\n".encode(), 1, "U+00A0"),
        ("bad.py", b"# caf\xe9\n", None, "cannot be decoded"),
        ("bad.py", b"\n\n# caf\xe9\n", None, "cannot be decoded"),
        ("bad.ipynb", b'{"cells": [', None, "truncated"),
    ],
)
def test_unparsed_file_is_an_error_and_no_rule_passes(cli, name, content, line, cause):
    write_files({"model.py": CLEAN})
    Path(name).write_bytes(content)
    run = cli("check", "--format", "json")
    assert (run.status, list_findings(run), run.json["passed"]) == (1, [(name, line, "unparsed-code")], [])
    assert cause in run.json["findings"][0]["message"]
    selected = run_json(cli, "check", "--select", LEAK_RULE)
    assert get_status(selected) == "partial"
    assert cause in list_reasons(selected)[0]


@pytest.mark.parametrize(
    ("cell", "severity"), [("z = 1\n" + SYNTAX_ERROR, "warning"), ("\nNow we train the model", "note")]
)
def test_unparsed_cell_is_reported_at_its_line(cli, cell, severity):
    write_files({"model.ipynb": build_notebook(CLEAN, cell)})
    run = cli("check", "--format", "json")
    (finding,) = run.json["findings"]
    assert (run.status, finding["severity"], finding["cell"], finding["line"]) == (0, severity, 3, 2)
    assert get_status(run.json) == "partial"


def test_notebook_in_another_language_is_a_skip(cli):
    content = json.dumps(json.loads(build_notebook("x <- 1")) | {"metadata": {"kernelspec": {"language": "R"}}})
    write_files({"model.py": CLEAN, "other.ipynb": content})
    document = run_json(cli, "check")
    assert (document["findings"], get_status(document)) == ([], "partial")


def run_unprivileged_json(*arguments):
    """Run the CLI in a process that file permissions apply to, and return its JSON output."""
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    if prefix and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to drop its capabilities")
    command = [*prefix, sys.executable, "-m", "leakcheck", *arguments, "--format", "json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)


@pytest.mark.parametrize(("command", "code"), [("check", "[]"), ("audit", "src"), ("audit", "'src/**/*.py'")])
def test_unreadable_directory_is_reported(cli, command, code):
    write_files({"src/model.py": CLEAN, "src/private/leaky.py": LEAKY, "leakcheck.yaml": f"code: {code}"})
    cli("check", "--write-baseline", "baseline.json")
    arguments = (command, "--select", f"{LEAK_RULE},unparsed-code", "--baseline", "baseline.json")
    Path("src/private").chmod(0)
    try:
        document = run_unprivileged_json(*arguments)
    finally:
        Path("src/private").chmod(0o700)
    (finding,) = document["findings"]
    assert (finding["rule"], finding["severity"], finding["path"]) == ("unparsed-code", "warning", "src/private")
    assert (get_status(document), document["fixed"]) == ("partial", [])
    document = run_json(cli, *arguments)  # The incomplete result must not come from the cache.
    assert (document["findings"], len(document["known"])) == ([], 1)


def test_staged_reports_unreadable_directory():
    Path("private").mkdir(mode=0)
    try:
        (skip,) = run_unprivileged_json("staged", "private/rows.csv")["skipped"]
    finally:
        Path("private").chmod(0o700)
    assert skip["reason"] == "private cannot be read, and may hold a spec; check its permissions"


def test_unparsed_import_is_an_error(cli):
    write_files({"model.py": HELPER_CALLER, "helper.py": SYNTAX_ERROR})
    assert list_findings(cli("check", "model.py", "--format", "json")) == [("helper.py", 1, "unparsed-code")]


@pytest.mark.parametrize(
    ("files", "accepted_count"),
    [
        ({"bad.py": "def broken(:  # leakcheck: ignore[unparsed-code]"}, 1),
        ({"bad.py": SYNTAX_ERROR, "leakcheck.yaml": "accept: [{rule: unparsed-code}]"}, 1),
        ({"bad.py": SYNTAX_ERROR, "leakcheck.yaml": "rules: {unparsed-code: ignore}"}, 0),
        ({"bad.ipynb": build_notebook("def broken(:  # leakcheck: ignore[unparsed-code]")}, 1),
    ],
)
def test_unparsed_code_can_be_suppressed_without_a_pass(cli, files, accepted_count):
    write_files(files | {"model.py": CLEAN})
    document = run_json(cli, "check")
    assert (document["findings"], len(document["accepted"])) == ([], accepted_count)
    assert get_status(document) == "partial"


def test_unparsed_code_is_annotated_in_github_and_sarif(cli):
    write_files({"bad.py": SYNTAX_ERROR})
    assert cli("check", "--format", "github").out.startswith("::error file=bad.py,line=1,col=12")
    (result,) = cli("check", "--format", "sarif").json["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["region"]["startLine"] == 1


KEDRO_NODES = """\
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
def train(X_train, y_train):
    return Ridge().fit(X_train, y_train)
def evaluate(model, X_test, y_test):
    print(r2_score(y_test, model.predict(X_test)))
"""
UNRECOGNIZED_SCRIPTS = {
    "fit only": (FIT_ONLY, "1 fit, no score"),
    "fitted model in unknown code": (FIT_ONLY + "import lab\nlab.evaluate(model)", "passed to unknown code"),
    "unfitted model in unknown code": (IMPORTS + "import lab\nlab.run(Ridge(), X, y)", "to unknown code"),
    "second model in unknown code": (
        CLEAN + "import lab, sklearn.svm\nlab.evaluate(sklearn.svm.SVR().fit(X, y))",
        "passed to unknown code",
    ),
    "unknown split": (IMPORTS + "import lab\n" + SCORING.replace("train_test_split", "lab.cut"), "1 score"),
    "kedro": (KEDRO_NODES, "1 fit, 1 score"),
}


@pytest.mark.parametrize("name", UNRECOGNIZED_SCRIPTS)
def test_unrecognized_score_is_not_covered_by_another_file(cli, name):
    source, expected = UNRECOGNIZED_SCRIPTS[name]
    write_files({"other.py": source})
    run = cli("check", "--format", "json")
    assert (run.status, get_status(run.json)) == (0, "not-checked")
    write_files({"model.py": CLEAN})
    document = run_json(cli, "check")
    (reason,) = list_reasons(document)
    assert get_status(document) == "partial"
    assert reason.startswith("other.py: ")
    assert expected in reason


def test_project_without_model_reports_file_count(cli):
    write_files({"query.py": "import duckdb\nduckdb.sql('select 1')", "empty.py": ""})
    run = cli("check", "--html", "report.html")
    assert run.status == 0
    assert "<h1>Nothing could be checked</h1>" in Path("report.html").read_text()
    assert "2 files read: no fit, no score" in run.out
    assert run_json(cli, "check")["passed"] == ["unparsed-code", "unused-ignore"]


def test_rule_that_needs_no_split_passes_with_an_unknown_split(cli):
    write_files({"model.py": UNRECOGNIZED_SCRIPTS["unknown split"][0]})
    assert get_status(run_json(cli, "check"), "look-ahead") == "passed"


def test_utility_modules_do_not_prevent_a_pass(cli):
    write_files(
        {
            "study/leakcheck.yaml": "target: y",
            "study/model.py": IMPORTS
            + "from nodes import train, evaluate\na, b, ya, yb = train_test_split(X, y)\n"
            + "evaluate(train(a, ya), b, yb)\nimport lab\nlab.save(train(X, y))",
            "study/nodes.py": KEDRO_NODES,
            "study/trees.py": "def flatten(tree):\n    return [flatten(child) for child in tree]",
            "pipeline/leakcheck.yaml": "pipeline: [{kind: model}]",
            "setup.py": "import setuptools\nsetuptools.setup()",
        }
    )
    assert cli("check").out == "No findings. 13 rules passed.\n"


def test_unscored_project_is_not_covered_by_another_project(cli):
    write_files({"a/leakcheck.yaml": "target: y", "a/model.py": CLEAN})
    write_files({"b/leakcheck.yaml": "target: y", "b/model.py": "import lab\nlab.train()"})
    assert get_status(run_json(cli, "check")) == "partial"


def test_audit_does_not_pass_on_data_alone_when_code_is_unrecognized(cli):
    write_overlapping_data(duplicate_count=0)
    write_files({"model.py": FIT_ONLY, "leakcheck.yaml": Path("leakcheck.yaml").read_text() + "code: model.py"})
    assert get_status(run_json(cli, "audit", "--select", LEAK_RULE)) == "partial"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (f"for table in [X, *[pd.read_csv('b.csv')] * 2, {'X, ' * 70}]:\n    pass", "only the last item"),
        (f"pd.concat([{'pd.read_csv(next_name()), ' * 30}b])", "first 24 concatenated tables"),
    ],
)
def test_limit_that_can_hide_a_leak_is_reported(cli, source, cause):
    write_files({"model.py": CLEAN + source})
    document = run_json(cli, "check")
    assert (document["findings"], get_status(document)) == ([], "partial")
    assert cause in list_reasons(document)[0]


def test_call_past_the_depth_limit_is_a_warning(cli):
    functions = "".join(f"def f{depth}(table):\n    return f{depth + 1}(table)\n" for depth in range(25))
    write_files({"model.py": f"{CLEAN}{functions}f0(X)"})
    document = run_json(cli, "check")
    assert [(finding["rule"], finding["severity"]) for finding in document["findings"]] == [
        ("unparsed-code", "warning")
    ]
    assert get_status(document) == "partial"


def test_ignored_finding_is_accepted_in_every_output(cli):
    write_files({"model.py": LEAKY})
    cli("check", "--write-baseline", "baseline.json")
    write_files({"model.py": LEAKY.replace("transform(X)", f"transform(X)  # leakcheck: ignore[{LEAK_RULE}]")})
    document = run_json(cli, "check", "--baseline", "baseline.json", "--html", "report.html")
    assert [finding["rule"] for finding in document["accepted"]] == [LEAK_RULE]
    assert (document["findings"], document["fixed"], get_status(document)) == ([], [], "found")
    assert 'id="accepted"' in Path("report.html").read_text()
    assert cli("check").out == "No findings. 12 rules passed, 1 finding accepted.\n"
    (result,) = cli("check", "--format", "sarif").json["runs"][0]["results"]
    assert result["suppressions"] == [{"kind": "inSource", "status": "accepted"}]


def test_finding_that_the_spec_accepts_is_suppressed_in_sarif(cli):
    write_files({"model.py": LEAKY, "leakcheck.yaml": f"accept: [{{rule: {LEAK_RULE}}}]"})
    (result,) = cli("check", "--format", "sarif").json["runs"][0]["results"]
    assert result["suppressions"] == [{"kind": "external", "status": "accepted"}]


@pytest.mark.parametrize(
    ("initial_files", "changed_files", "path"),
    [
        ({"model.py": LEAKY}, {"model.py": LEAKY + SYNTAX_ERROR}, "model.py"),
        ({"model.py": LEAKY}, {"model.py": FIT_ONLY}, "model.py"),
        ({"m.ipynb": build_notebook(LEAKY)}, {"m.ipynb": build_notebook(LEAKY + SYNTAX_ERROR, CLEAN)}, "m.ipynb"),
        ({"model.py": HELPER_CALLER, "helper.py": HELPER}, {"helper.py": SYNTAX_ERROR}, "helper.py"),
        ({"model.py": HELPER_CALLER, "helper.py": HELPER}, {"model.py": SYNTAX_ERROR}, "helper.py"),
    ],
)
def test_baseline_keeps_entry_that_was_not_examined(cli, initial_files, changed_files, path):
    write_files(initial_files | {"clean.py": "import helper\n" + CLEAN, "repaired.py": LEAKY})
    cli("check", "--write-baseline", "baseline.json")
    write_files(changed_files | {"repaired.py": CLEAN})
    fixed = run_json(cli, "check", "--baseline", "baseline.json")["fixed"]
    assert [entry["path"] for entry in fixed] == ["repaired.py"]
    cli("check", "--write-baseline", "baseline.json")
    assert {entry for entry in list_baseline_entries() if entry[1] == LEAK_RULE} == {(path, LEAK_RULE)}


def test_baseline_keeps_entry_after_internal_error(cli, monkeypatch):
    write_files({"model.py": LEAKY})
    cli("check", "--write-baseline", "baseline.json")
    monkeypatch.setattr("leakcheck.flow.program_runner.interpret_program", lambda *arguments: 1 / 0)
    run = cli("check", "--write-baseline", "baseline.json", "--format", "json")
    assert (run.status, run.json["passed"]) == (2, [])
    assert list_baseline_entries() == {("model.py", LEAK_RULE)}


@pytest.mark.parametrize(
    "source",
    [
        "lazy import numpy as np\nX = X - np.mean(X)",
        "lazy from sklearn.preprocessing import scale\nX = scale(X)",
        "z = 1\nlabel = t'{(X := X - X.mean())!r:>9}'",
        "z = 1\nX, z = [*pair for pair in [(X - X.mean(), 1)]]",
        "z = 1\nz, X = (*part for part in [[1], [X - X.mean()]])",
        "z = 1\nX = {**part for part in [{'X': X - X.mean()}, {'z': 1}]}['X']",
        "z = 1\nX = frozendict(X=X - X.mean())['X']",
        "try:\n    X = X - X.mean()\nexcept KeyError, ValueError:\n    pass",
        "type Table[T] = list[T]\nX: Table[int] = X - X.mean()",
    ],
)
def test_python_3_15_syntax_is_interpreted(source):
    write_files({"model.py": f"{IMPORTS}{source}\n{SCORING}"})
    report = leakcheck.check("model.py")
    assert [(finding.location.line, finding.rule, finding.severity) for finding in report.findings] == [
        (8, LEAK_RULE, "error")
    ]
    assert report.skipped == []
