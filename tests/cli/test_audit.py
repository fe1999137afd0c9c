"""`leakcheck audit`: its options, outputs, exit status and cache."""

import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from code_samples import LEAKY, list_findings, write_files
from projects import build_leaky_table

import leakcheck
from leakcheck import checks
from leakcheck.cli import subcommands

SPEC = "data: {table: all.csv, split_column: split}\ntarget: y\ngroup: who\nnot_features: [fold, at]\n"
SELECT_FAST_RULES = ("--select", "group-overlap,small-split")


@pytest.fixture
def project(rng):
    frame = build_leaky_table(rng, 400)
    frame.to_csv("all.csv", index=False)
    Path("leakcheck.yaml").write_text(SPEC)
    return frame


def extend_spec(text):
    Path("leakcheck.yaml").write_text(SPEC + text)


def list_severities(run):
    return [(finding["rule"], finding["severity"]) for finding in run.json["findings"]]


def test_json_has_documented_keys(cli, project):
    run = cli("audit", "--format", "json")
    assert run.status == 1
    assert run.json["version"] == 1
    keys = {"rule", "severity", "message", "path", "line", "cell", "splits", "columns", "count", "evidence"}
    assert all(keys <= set(finding) for finding in run.json["findings"])
    assert all(set(skip) == {"rule", "reason"} for skip in run.json["skipped"])
    assert run.json == leakcheck.audit("leakcheck.yaml").to_dict()


def test_every_rule_is_passed_found_or_skipped(cli, project):
    result = cli("audit", "--format", "json").json
    reported_rules = {report["rule"] for report in result["findings"] + result["skipped"]} | set(result["passed"])
    assert reported_rules == {rule["name"] for rule in cli("rules", "--format", "json").json["rules"]}
    assert any(skip["rule"] == "train-after-test" and "`time`" in skip["reason"] for skip in result["skipped"])


def test_outputs_redact_ids(cli, project):
    output = cli("audit", "--html", "r.html", "--rows", "r.csv").out + cli("audit", "--format", "json").out
    output_paths = [Path("r.html"), Path("r.csv"), *Path(".leakcheck_cache").iterdir()]
    assert "person-" not in output + "".join(path.read_text() for path in output_paths)


def test_cli_flags_and_api_frames_give_same_count(cli, project):
    splits = {name: project[project.split == name].drop(columns="split") for name in ("train", "test")}
    for name, frame in splits.items():
        frame.to_csv(f"{name}.csv", index=False)
    flags = ("--train", "train.csv", "--test", "test.csv", "--target", "y", "--group", "who")
    from_flags = cli("audit", *flags, *SELECT_FAST_RULES, "--format", "json").json["findings"]
    from_frames = leakcheck.audit(**splits, target="y", group="who", select="group-overlap").findings
    overlap_count = splits["test"].who.isin(splits["train"].who).sum()
    assert [finding["count"] for finding in from_flags] == [finding.count for finding in from_frames] == [overlap_count]


def test_rows_file_has_split_and_file_positions(cli, project):
    cli("audit", "--select", "duplicate-rows", "--rows", "rows.csv")
    rows = pd.read_csv("rows.csv")
    assert len(rows) == 8
    for row in rows.itertuples():
        assert project.index[project.split == "test"][row.row - 1] == row.file_row - 1
        assert project.index[project.split == "train"][row.other_row - 1] == row.other_file_row - 1
        assert project.income[row.file_row - 1] == project.income[row.other_file_row - 1]


def test_column_name_is_escaped_in_csv_and_terminal(cli):
    name = "=1+1\x1b[2J"
    pd.DataFrame({name: ["a", "b"], "x": [1, 2]}).to_csv("=t.csv", index=False)
    run = cli("audit", "--train", "=t.csv", "--test", "=t.csv", "--group", name, "--rows", "rows.csv")
    assert "\x1b" not in run.out
    assert "\\x1b[2J" in run.out
    assert not pd.read_csv("rows.csv", dtype=str).stack().str.startswith("=").any()


def test_spec_sets_severities_thresholds_and_acceptances(cli, project):
    extend_spec("rules:\n  group-overlap: warning\n  small-split: {severity: note, min_train_rows: 1e3}\n")
    run = cli("audit", *SELECT_FAST_RULES, "--format", "json")
    assert (run.status, list_severities(run)) == (0, [("group-overlap", "warning"), ("small-split", "note")])
    assert cli("audit", *SELECT_FAST_RULES, "--fail-on", "warning").status == 1

    extend_spec("rules: {group-overlap: ignore}\n")
    assert "group-overlap" not in dict(list_severities(cli("audit", "--format", "json")))

    extend_spec("accept:\n  - {rule: group-overlap, columns: who, reason: returning patients are the task}\n")
    run = cli("audit", *SELECT_FAST_RULES, "--format", "json")
    assert (run.status, len(run.json["accepted"])) == (0, 1)


def test_unknown_rule_is_rejected(cli, project):
    run = cli("audit", "--ignore", "duplicate-row")
    assert run.status == 2
    assert "Did you mean 'duplicate-rows'?" in run.err


def test_internal_error_names_rule_and_keeps_other_findings(cli, project, monkeypatch):
    def raise_key_error():
        raise KeyError("person-1")

    raise_key_error.__module__ = "leakcheck.checks.data.broken"
    all_checks = [
        *checks.load_checks("flow"),
        *checks.load_checks("data"),
        checks.Check("small-split", raise_key_error),
    ]
    monkeypatch.setattr(checks, "_CHECKS", all_checks)
    run = cli("audit", *SELECT_FAST_RULES, "--format", "json")
    assert (run.status, list_severities(run)) == (2, [("group-overlap", "error")])
    assert "the rule small-split failed (KeyError" in run.err
    assert "person-1" not in run.out + run.err


def test_output_never_replaces_input(cli, project):
    original_data = Path("all.csv").read_bytes()
    assert cli("audit", "--rows", "all.csv").status == cli("audit", "--html", "leakcheck.yaml").status == 2
    assert (Path("all.csv").read_bytes(), Path("leakcheck.yaml").read_text()) == (original_data, SPEC)


def test_spec_report_key_writes_html(cli, project):
    extend_spec("report: out/report.html\n")
    cli("audit", *SELECT_FAST_RULES)
    assert "group-overlap" in Path("out/report.html").read_text()


def test_interrupted_write_keeps_old_file(cli, project, monkeypatch):
    def write_partially(frame, path, **_):
        Path(path).write_text("half")
        raise KeyboardInterrupt

    Path("rows.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", write_partially)
    assert cli("audit", *SELECT_FAST_RULES, "--no-cache", "--rows", "rows.csv", "--force").status == 130
    assert sorted(path.name for path in Path().iterdir()) == ["all.csv", "leakcheck.yaml", "rows.csv"]
    assert Path("rows.csv").read_text() == "old"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_error_names_path(cli, project):
    run = cli("audit", *SELECT_FAST_RULES, "--html", "/dev/full")
    assert run.status == 2
    assert "/dev/full: cannot be written (No space left on device)" in run.err


def test_broken_pipe_exits_without_message():
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run([sys.executable, "-m", "leakcheck", "rules"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.returncode, process.stderr) == (2, b"")


def test_concurrent_audits_give_same_output(project):
    command = [sys.executable, "-m", "leakcheck", "audit", "--select", "small-split", "--html", "r.html"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    results = [(process.communicate()[0], process.returncode) for process in processes]
    assert results[0] == results[1]
    assert results[0][1] == 0
    assert Path("r.html").read_text().rstrip().endswith("</html>")


def test_color_respects_force_color_and_no_color(cli, project, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[" in cli("audit", *SELECT_FAST_RULES).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in cli("audit", *SELECT_FAST_RULES).out


@pytest.mark.parametrize("command", [module.name for module in pkgutil.iter_modules(subcommands.__path__)])
def test_help_has_example(cli, command):
    assert f"\n  leakcheck {command}" in cli(command, "--help").out


class TestCache:
    @pytest.fixture
    def audit(self, cli, project):
        """Return a function that runs an audit, and returns its output and whether it was a cache hit."""

        def list_entries():
            return {(path, path.stat().st_ino) for path in Path(".leakcheck_cache").glob("[!.]*")}

        def run_audit(*arguments):
            entries = list_entries()  # A cache miss renames a new file into place.
            return cli("audit", *arguments), list_entries() == entries

        return run_audit

    def test_hit_gives_identical_output(self, audit):
        first_run, _ = audit("--format", "json", "--html", "a.html")
        assert audit("--format", "json", "--html", "b.html") == (first_run, True)
        assert Path("a.html").read_text() == Path("b.html").read_text()
        assert Path(".leakcheck_cache/.gitignore").read_text() == "*\n"

    def test_hit_imports_no_numerical_library(self, audit):
        audit(*SELECT_FAST_RULES)
        program = (
            f"import sys; from leakcheck.cli.main import main; status = main({['audit', *SELECT_FAST_RULES]});"
            "print(status, {'numpy', 'pandas', 'scipy', 'sklearn', 'pyarrow'} & set(sys.modules))"
        )
        process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
        assert process.stdout.splitlines()[-1] == "1 set()"

    def test_changed_data_seed_or_code_is_a_miss(self, audit):
        data_path = Path("all.csv")
        audit(*SELECT_FAST_RULES)
        modified_time = data_path.stat().st_mtime_ns
        data_path.write_text(data_path.read_text().replace("north", "south", 1))
        os.utime(data_path, ns=(modified_time, modified_time))
        assert not audit(*SELECT_FAST_RULES)[1]
        assert not audit(*SELECT_FAST_RULES, "--seed", 1)[1]
        extend_spec("code: train.py\n")
        for source in ("x = 1", "x = 2"):
            Path("train.py").write_text(source)
            assert not audit("--select", "evaluated-on-train")[1]

    @pytest.mark.parametrize("corrupt", [lambda entry: entry[:90], lambda entry: entry.replace(b"error", b"note")])
    def test_corrupt_entry_is_recomputed(self, audit, corrupt):
        first_run, _ = audit(*SELECT_FAST_RULES)
        (entry_path,) = Path(".leakcheck_cache").glob("[!.]*")
        entry_path.write_bytes(corrupt(entry_path.read_bytes()))
        assert audit(*SELECT_FAST_RULES) == (first_run, False)

    @pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
    def test_non_utf8_working_directory(self, cli, monkeypatch):
        write_files({"caf\udce9/model.py": LEAKY, "caf\udce9/leakcheck.yaml": "code: model.py"})
        monkeypatch.chdir("caf\udce9")
        assert list_findings(cli("audit", "--format", "json")) == [("model.py", 7, "preprocessing-on-held-out")]

    @pytest.mark.parametrize("option", ["--no-cache", "--show-values"])
    def test_option_disables_storing(self, cli, project, option):
        cli("audit", *SELECT_FAST_RULES, option)
        assert not Path(".leakcheck_cache").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
@pytest.mark.parametrize("output_format", ["text", "json", "sarif", "github"])
def test_non_utf8_file_name_is_escaped(cli, output_format):
    Path("caf\udce9.py").write_text(
        "import pandas as pd\nfrom sklearn.linear_model import Ridge\n"
        "rows = pd.read_csv('rows.csv')\nprint(Ridge().fit(rows[['x']], rows.y).score(rows[['x']], rows.y))\n"
    )
    run = cli("check", ".", "--format", output_format, "--fail-on", "note")
    assert run.status == 1
    assert "udce9.py" in run.out
    Path("caf\udce9.csv").write_text("x,y\n1,2\n")
    assert "its name is not UTF-8" in cli("audit", "--train", "caf*.csv", "--format", output_format).err


def test_seed_accepts_numpy_integer(rng):
    rows = build_leaky_table(rng, 300)
    int_report, numpy_report = (
        leakcheck.audit(table=rows, split_column="split", target="y", seed=seed) for seed in (3, np.int32(3))
    )
    assert not numpy_report.faults
    assert numpy_report.to_dict() == int_report.to_dict()


@pytest.mark.parametrize("output_format", ["json", "sarif"])
def test_json_is_valid_on_non_utf8_stdout(rng, output_format):
    build_leaky_table(rng, 300).rename(columns={"who": "qui é 😀"}).to_csv("rows.csv", index=False)
    arguments = ["audit", "--train", "rows.csv", "--test", "rows.csv", "--group", "qui é 😀", "--format", output_format]
    command, environment = (
        [sys.executable, "-m", "leakcheck", *arguments],
        {**os.environ, "PYTHONIOENCODING": "cp1252"},
    )
    output = subprocess.run(command, env=environment, capture_output=True).stdout
    assert "qui é 😀" in str(json.loads(output))
