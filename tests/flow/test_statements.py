"""Statements that must be either interpreted or listed as not checked."""

import ast

import pytest
from code_samples import CLEAN, IMPORTS, LEAKY, build_notebook, write_files

import leakcheck
from leakcheck.flow.python import interpreter, program

SPLIT_AND_FIT = "X_train, X_test, y_train, y_test = train_test_split(X, y)\nmodel = Ridge().fit(X_train, y_train)\n"
ASSERTED_SCORE = "assert model.score(X_test, y_test) > 0.8, 'the score is too low'\n"


def test_asserted_score_reveals_upstream_leak():
    write_files({"model.py": f"{IMPORTS}X = StandardScaler().fit_transform(X)\n{SPLIT_AND_FIT}{ASSERTED_SCORE}"})
    assert [finding.rule for finding in leakcheck.check("model.py").findings] == ["preprocessing-on-held-out"]


def test_asserted_score_of_leak_free_code_passes():
    write_files({"model.py": IMPORTS + SPLIT_AND_FIT + ASSERTED_SCORE})
    report = leakcheck.check("model.py")
    assert not report.findings
    assert not report.skipped


def test_assert_message_is_not_interpreted():
    write_files({"model.py": f"{IMPORTS}{SPLIT_AND_FIT}assert len(X), model.score(X_test, y_test)\n"})
    assert any("1 fit, no score" in skip.reason for skip in leakcheck.check("model.py").skipped)


@pytest.mark.parametrize(
    "cell", ["%run absent.ipynb", "%run ../prepare-data.py", "if reload:\n    %run -m absent", "%%capture\n%run {name}"]
)
def test_unresolved_run_magic_is_listed_as_not_checked(cli, cell):
    write_files({"model.ipynb": build_notebook(cell, CLEAN), "prepare.ipynb": build_notebook(LEAKY)})
    document = cli("check", "model.ipynb", "--format", "json").json
    statuses = {entry["rule"]: entry["status"] for entry in document["coverage"]}
    assert (document["findings"], statuses["preprocessing-on-held-out"]) == ([], "partial")
    location = f"model.ipynb, cell 2, line {len(cell.splitlines())}"
    expected_reason = f"{location}: the file that this line runs was not found"
    assert any(skip["reason"].startswith(expected_reason) for skip in document["skipped"])


@pytest.mark.parametrize("cell", ["%run prepare.py", "%run_other x", "pass  # %run a.ipynb", "'''\n%run a.ipynb\n'''"])
def test_resolved_or_inactive_run_magic_is_not_a_gap(cell):
    write_files({"model.ipynb": build_notebook(cell, CLEAN), "prepare.py": "seed = 0\n"})
    assert not leakcheck.check("model.ipynb").skipped


def test_every_statement_and_expression_type_has_a_visitor():
    assert program.interpret_program  # Importing `program` registers the visitors.
    node_types = {*ast.stmt.__subclasses__(), *ast.expr.__subclasses__()}
    # The visitor of the enclosing string evaluates these.
    string_parts = {ast.FormattedValue, ast.Interpolation}
    assert node_types - string_parts == {*interpreter._STATEMENT_VISITORS, *interpreter._EXPRESSION_VISITORS}


@pytest.mark.parametrize(
    ("visitors", "node_type"), [("_STATEMENT_VISITORS", ast.Assert), ("_EXPRESSION_VISITORS", ast.Set)]
)
def test_node_type_without_visitor_is_listed_as_not_checked(monkeypatch, visitors, node_type):
    monkeypatch.delitem(getattr(interpreter, visitors), node_type)
    write_files({"model.py": CLEAN + "assert {1}"})
    expected_reason = f"model.py, line 9: the syntax `{node_type.__name__}` was not analyzed; upgrade leakcheck"
    assert {skip.reason for skip in leakcheck.check("model.py").skipped} == {expected_reason}


def test_tuple_of_generator_can_be_extended_in_place(cli):
    write_files({"model.py": "parts = tuple(part for part in unknown)\nparts += (1,)\n" + LEAKY})
    assert cli("check").status == 1
