"""What the terminal prints, what it only counts, and how it displays names."""

import io
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from code_samples import CLEAN, LEAKY, write_files

import leakcheck
from leakcheck.cli import progress_bar
from leakcheck.cli.subcommands import check
from leakcheck.findings import Examined, Finding, Location, Skipped
from leakcheck.output.formatting import format_prose
from leakcheck.output.text import render_text
from leakcheck.output.text_table import align_columns
from leakcheck.results.result import Result

MAX_CLEAN_LINES = 5
EXAMINED = (Examined(1, rule="small-split"),)
SPEC = "data: {train: train.csv, test: test.csv}\ntarget: y\n"


@pytest.fixture
def table(rng):
    frame = pd.DataFrame(rng.normal(size=(500, 4)).round(4), columns=list("abcd"))
    return frame.assign(y=(frame.a + rng.normal(size=500) > 0).astype(int))


def write_project(table, extra_keys=""):
    write_files({"leakcheck.yaml": SPEC + extra_keys})
    table[:350].to_csv("train.csv", index=False)
    table[350:].to_csv("test.csv", index=False)


def test_clean_audit_is_brief_and_verbose_lists_the_rest(cli, table):
    write_project(table)
    document, brief, verbose = cli("audit", "--format", "json").json, cli("audit").out, cli("audit", "--verbose").out
    next_step, summary = brief.splitlines()
    assert next_step.startswith("next: no scripts, notebooks or steps are named; set `code`")
    assert summary.startswith("No errors or warnings. ")
    assert summary.endswith(f"{len(document['findings'])} routine notes. Details: --verbose")
    assert all(finding["message"] in verbose for finding in document["findings"])
    assert all(skip["reason"] in verbose for skip in document["skipped"])
    assert cli("staged", "train.csv").out == brief
    failing = cli("audit", "--fail-on", "note")
    assert (failing.status, "note[target-proxy]" in failing.out) == (1, True)


def test_underlines_and_tables_allow_for_wide_and_combining_characters():
    location = Location("a.py", 1, column=6, end_column=13, source="数据 = fit(特征)")
    finding = Finding("message", rule="small-split", severity="warning", location=location)
    assert "   1 | 数据 = fit(特征)\n     |        ^^^^^^^^^\n" in render_text(Result(findings=(finding,)))
    assert align_columns([("东京", "1"), ("e\u0301", "2")], "<>") == ["东京  1", "e\u0301     2"]


def test_report_prints_as_the_command_does(table):
    report = leakcheck.audit(train=table[:350], test=table[350:], target="y", select=["target-proxy", "overfit"])
    assert str(report).splitlines() == [
        "next: no model's predictions are declared; set `predictions` (needed by 1 rule)",
        "No errors or warnings. 0 rules passed, 1 not checked, 1 routine note. Details: to_text(verbose=True)",
    ]
    assert "note[target-proxy]" in report.to_text(verbose=True)


@pytest.mark.parametrize(
    ("who", "key", "expected"),
    [
        (np.r_[np.nan, 1:500], "group", "group-overlap: 1 row with no who"),
        (np.r_[np.nan, 1:500], "time", "train-after-test: 1 row with no who"),
    ],
)
def test_supplied_input_that_was_not_examined_is_printed(cli, table, who, key, expected):
    write_project(table.assign(who=who), f"{key}: who\n")
    output = cli("audit", "--select", "group-overlap,train-after-test,small-split,overfit").out
    assert expected in output
    assert len(output.splitlines()) <= MAX_CLEAN_LINES


def test_unusable_data_is_printed_although_the_rule_passes_on_code(table):
    write_files({"model.py": CLEAN})
    table = table.assign(y=0)
    report = leakcheck.audit(
        train=table[:350], test=table[350:], target="y", code="model.py", select="resampling-before-split"
    )
    assert "resampling-before-split: `target` has one value" in str(report)
    assert report.to_dict()["passed"] == []


def test_skip_is_printed_by_default_whatever_its_text():
    reason = "no model's predictions are declared; set `predictions`"
    assert f"not checked\n  overfit: {reason}" in render_text(
        Result(skipped=(Skipped(reason, "overfit"),), examined=EXAMINED)
    )


def test_routine_skips_are_printed_if_no_rule_ran(table):
    report = leakcheck.audit(train=table, target="a", test=table, select="resampling-before-split")
    assert "`target` is continuous" in str(report)


def test_unparsed_file_is_printed_even_as_a_note(cli):
    write_files({"good.py": CLEAN, "bad.py": "\0", "leakcheck.yaml": "rules: {unparsed-code: note}"})
    assert "bad.py" in cli("check").out


def test_verbose_lists_accepted_findings_with_reasons(cli):
    write_files({"model.py": LEAKY, "leakcheck.yaml": "accept: {rule: preprocessing-on-held-out, reason: fixed range}"})
    assert "fixed range" not in cli("check").out
    assert "  --> model.py, line 7\n  reason: fixed range\n" in cli("check", "--verbose").out


@pytest.mark.parametrize("name", ["a\u200cb", "a\u200db", "a\u00a0b", "a\u202fb", "a\u3000b"])
def test_joiners_and_spaces_print_as_text(name):
    assert f" {name} leaks\n" in render_text(Result((Finding(f"{name} leaks", "target-proxy"),)))


@pytest.mark.parametrize("character", "\x1b\n\r\x85\u2028\u200b\u200f\u202e\u2066\u2069\ufeff")
def test_controls_and_overrides_print_as_escapes(character):
    escaped = character.encode("unicode_escape").decode()
    assert f" a{escaped}b\u00a0leaks\n" in render_text(Result((Finding(f"a{character}b\u00a0leaks", "target-proxy"),)))


@pytest.mark.parametrize(
    "template",
    [
        "<גיל>, <שם משפחה> and <وزن_2> differ in 3 rows",
        "(without <x_גיל>): <وزن (كغ)>; `<می\u200cرود>`",
        "âge, 年齢 and b",
    ],
)
def test_right_to_left_names_are_isolated(template):
    text = template.replace("<", "").replace(">", "")
    assert format_prose(text) == template.replace("<", "\u2068").replace(">", "\u2069")


def test_names_are_isolated_in_text_and_not_in_json(table):
    scaled = ((table - table.mean()) / table.std()).set_axis(["גיל", "שכר", "وزن", "d", "y"], axis=1)[
        ["גיל", "שכר", "وزن"]
    ]
    report = leakcheck.audit(train=scaled[:350], test=scaled[350:], select="preprocessing-on-held-out")
    assert "\u2068גיל\u2069, \u2068שכר\u2069 and \u2068وزن\u2069 were standardized" in str(report)  # noqa: RUF001
    assert report.to_dict()["findings"][0]["message"].startswith("גיל, שכר and وزن were")


class TerminalBuffer(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("is_long", [True, False])
def test_progress_bar_is_drawn_only_for_a_long_run(cli, monkeypatch, is_long):
    Path("model.py").write_text(CLEAN)
    check_paths, terminal = check.check_paths, TerminalBuffer()

    def check_slowly(paths, options, progress, max_process_count):
        progress.set_status("reading [red]\x1b")
        for index in progress.track_items(range(4), "files"):
            deadline = time.monotonic() + 60
            while is_long and index == 1 and "1/4 files" not in terminal.getvalue() and time.monotonic() < deadline:
                time.sleep(0.01)
        return check_paths(paths, options, progress)

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(check, "check_paths", check_slowly)
    monkeypatch.setattr(progress_bar, "DISPLAY_DELAY_SECONDS", 0 if is_long else 600)
    assert cli("check").out.startswith("No findings.")
    output = terminal.getvalue()
    assert ("1/4 files" in output and "reading [red]\\x1b" in output) if is_long else not output
