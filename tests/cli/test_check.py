"""`leakcheck check` on files, notebooks and projects."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from code_samples import CLEAN, IMPORTS, LEAKY, SCORING, build_notebook, list_findings, write_files

import leakcheck


def test_text_output_shows_step_split_score_and_fix(cli):
    write_files({"model.py": LEAKY})
    run = cli("check")
    assert run.status == 1
    assert run.out == (
        "error[preprocessing-on-held-out] StandardScaler learns from rows that are later scored\n"
        "  --> model.py, line 7\n"
        "   7 | X = StandardScaler().fit_transform(X)\n"
        "     |     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ learns from held-out rows\n"
        "  split in line 8; scored in line 9\n"
        "  fix: fit it on the training rows after the split, or put it in a Pipeline\n"
        "\n1 error. 12 rules passed.\n"
    )


def test_check_imports_no_numerical_library():
    write_files({"model.py": LEAKY, "model.ipynb": build_notebook(LEAKY), "leakcheck.yaml": "code: [model.py]"})
    program = (
        "import sys; from leakcheck.cli.main import main; status = main(['check']);"
        "print(status, {'numpy', 'pandas', 'jinja2', 'scipy', 'sklearn', 'pyarrow'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert process.stdout.splitlines()[-1] == "1 set()"


def test_check_never_executes_code():
    write_files({"model.py": "import helper\nopen('ran', 'w')\n" + LEAKY, "helper.py": "open('imported', 'w')"})
    assert len(leakcheck.check("model.py").findings) == 1
    assert {path.name for path in Path().iterdir()} == {"model.py", "helper.py"}


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        ("%%time\nX = X - X.mean()", 2),
        ("%time X = X - X.mean()", 1),
        ("X = %time X - X.mean()", 1),
        ("!echo it's \\\n  (here\npip install seaborn\nX = X - X.mean()", 4),
        ("files = !ls\nX.head?\nif True:\n    %cd data\n    X = X - X.mean()", 5),
        ("%matplotlib inline\ntime = (7\n% 2)\ncd = X.mean()\nX = X - cd", 4),
        ("  print 'old'\n  X = X - X.mean()", 2),
    ],
)
def test_magics_preserve_line_numbers(cell, line):
    write_files({"model.ipynb": build_notebook(IMPORTS, "%%bash\nX=$(ls", cell, SCORING)})
    report = leakcheck.check("model.ipynb")
    assert [(finding.location.cell, finding.location.line) for finding in report.findings] == [(4, line)]
    assert report.skipped == []


def test_unparsed_files_are_reported_and_others_checked(cli):
    r_kernel = json.loads(build_notebook("x <- 1")) | {"metadata": {"kernelspec": {"language": "R"}}}
    write_files(
        {
            "broken.py": "def (",
            "corrupt.ipynb": build_notebook(LEAKY)[:99],
            "r.ipynb": json.dumps(r_kernel),
            "huge.py": "x = 1\n" * 400_000,
            "deep.py": "x = " + "+".join("a" * 900),
            "partly.ipynb": build_notebook("print(", LEAKY),
        }
    )
    Path("binary.py").write_bytes(b"\xff\xfe\0")
    run = cli("check", "--format", "json")
    assert {
        (finding["path"], finding["severity"]) for finding in run.json["findings"] if finding["rule"] == "unparsed-code"
    } == {
        *((name, "error") for name in ("binary.py", "broken.py", "corrupt.ipynb", "huge.py")),
        *((name, "warning") for name in ("deep.py", "partly.ipynb")),
    }
    assert ("partly.ipynb", 7, "preprocessing-on-held-out") in list_findings(run)
    skipped_paths = sorted(
        {skip["reason"].split()[0].rstrip(",:") for skip in run.json["skipped"] if skip["rule"] == "code"}
    )
    assert skipped_paths == ["binary.py", "broken.py", "corrupt.ipynb", "deep.py", "huge.py", "partly.ipynb", "r.ipynb"]


def test_no_rule_passes_without_parsed_file(cli):
    write_files({"broken.py": "def ("})
    assert cli("check", "broken.py", "--format", "json").json["passed"] == []


def test_recursion_is_bounded_and_reported():
    write_files({"again.py": LEAKY + "def again(t):\n    return again(t)\nagain(X)"})
    report = leakcheck.check(".")
    assert len(report.findings) == 1
    assert {skip.reason for skip in report.skipped} == {
        "again.py, line 11: a recursive call was not analyzed; describe the function under `calls`"
    }


@pytest.mark.parametrize("output", [float("nan"), float("-inf"), "cut inside an emoji \ud83d"])
def test_notebook_accepts_nan_and_lone_surrogates(cli, output):
    document = json.loads(build_notebook(LEAKY)) | {"metadata": {"kernelspec": None}}
    document["cells"][1]["outputs"] = [{"data": {"value": output, "path": "C:\\ud800"}}]
    write_files({"model.ipynb": json.dumps(document, indent=1)})
    assert list_findings(cli("check", "--format", "json")) == [("model.ipynb", 7, "preprocessing-on-held-out")]


def test_notebook_source_keeps_surrogate_pairs_and_backslashes():
    line = "X = X - X.mean()  # 😀 C:\\ud800"
    write_files({"model.ipynb": build_notebook(IMPORTS, line, SCORING)})
    assert [finding.location.source for finding in leakcheck.check(".").findings] == [line]


def test_unencodable_column_name_is_replaced(cli):
    write_files({"model.py": IMPORTS + "X['a\\ud800'] = y\n" + SCORING})
    assert cli("check", "--format", "json").json["findings"][0]["columns"] == ["a?"]


@pytest.mark.parametrize("command", ["check", "audit"])
def test_overlong_module_name_is_ignored(cli, command):
    spec = f"code: model.py\npipeline: [{{uses: {'a' * 300}.Step}}]"
    write_files({"model.py": f"import {'a' * 300}\n{LEAKY}", "leakcheck.yaml": spec})
    assert list_findings(cli(command, "--format", "json")) == [("model.py", 8, "preprocessing-on-held-out")]


def test_cell_with_many_shell_lines_is_analyzed():
    write_files({"model.ipynb": build_notebook("!wget rows.csv\n" * 300 + LEAKY)})
    assert [finding.location.line for finding in leakcheck.check(".").findings] == [307]


def test_huge_integer_and_non_text_codec_are_handled(cli):
    write_files({"long.py": LEAKY + f"n = 0x{'f' * 4000}\nname = f'{{n}}'", "hex.py": "# coding: hex\n"})
    run = cli("check", "--format", "json")
    assert list_findings(run) == [("hex.py", None, "unparsed-code"), ("long.py", 7, "preprocessing-on-held-out")]


def test_missing_path_is_rejected(cli):
    run = cli("check", "modle.py")
    assert run.status == 2
    assert "modle.py: no such file" in run.err


def test_report_never_replaces_input(cli):
    write_files({"model.py": LEAKY})
    assert cli("check", "model.py", "--html", "model.py").status == 2
    assert Path("model.py").read_text() == LEAKY


def test_file_discovery_respects_gitignore(cli):
    names = ["a.py", "old/a.py", "src/draft_1.py", "src/draft_kept.py", ".cache/a.py", "env/a.py"]
    write_files(dict.fromkeys(names, LEAKY) | {"env/pyvenv.cfg": "", ".git/HEAD": ""})
    write_files({".gitignore": "old/\nbroken\\\n!\n[z-a]\ndraft_*.py", "src/.gitignore": "!draft_kept.py"})

    def list_finding_paths(*paths):
        return [path for path, _, _ in list_findings(cli("check", *paths, "--format", "json"))]

    assert list_finding_paths() == ["a.py", "src/draft_kept.py"]
    assert list_finding_paths("src") == ["src/draft_kept.py"]
    assert list_finding_paths("old", "src/draft_1.py") == ["old/a.py", "src/draft_1.py"]


def test_other_yaml_is_skipped_and_invalid_spec_is_rejected(cli):
    write_files({"config.yaml": "pipeline: [a, b]\nlayers: 3", "bad.yml": "[", "model.py": CLEAN})
    assert cli("check").out == "No findings. 13 rules passed.\n"
    assert cli("check", "config.yaml", "bad.yml", "model.py").out == "No findings. 13 rules passed.\n"
    assert "config.yaml is not a script" in cli("check", "config.yaml").out
    write_files({"leakcheck.yaml": "targt: y"})
    assert "Did you mean 'target'?" in cli("check").err


def test_ignore_comment_suppresses_only_named_rules(cli):
    lines = [
        "X = X - X.mean()  # leakcheck: ignore[look-ahead, preprocessing-on-held-out]",
        "X = X / X.std()  # leakcheck: ignore[preprocessing-on-heldout]",
        "X = X / X.max() + len('# leakcheck: ignore[preprocessing-on-held-out]')",
        "X = X + 1  # leakcheck: ignore",
    ]
    write_files({"model.py": IMPORTS + "\n".join(lines) + "\n" + SCORING})
    run = cli("check", "--format", "json")
    assert [(line, rule[:6]) for _, line, rule in list_findings(run)] == [
        (7, "unused"),
        (8, "prepro"),
        (8, "unused"),
        (9, "prepro"),
        (10, "unused"),
    ]
    assert "Did you mean 'preprocessing-on-held-out'?" in run.out


def test_ignore_comment_applies_after_lookalike_string(cli):
    comment = "# leakcheck: ignore[preprocessing-on-held-out]"
    write_files({"model.py": f"{IMPORTS}X = X - X.mean() + len('é{comment}')  {comment}\n{SCORING}"})
    assert cli("check", "--fail-on", "note").status == 0


@pytest.mark.parametrize(
    "import_code",
    [
        "from study.prepare import center",
        "from study import prepare\ncenter = prepare.center",
        "import study.prepare\ncenter = study.prepare.center",
        "from study.prepare import *",
    ],
)
def test_project_imports_are_interpreted(cli, import_code):
    write_files(
        {
            "src/study/__init__.py": "",
            "src/study/prepare.py": "from .maths import middle\ndef center(t):\n    return t - middle(t)",
            "src/study/maths.py": "import study.prepare\ndef middle(t):\n    return t.mean()",
            "scripts/model.py": f"{IMPORTS}{import_code}\nX = center(X)\n{SCORING}",
        }
    )
    run = cli("check", "scripts/model.py", "--format", "json")
    assert list_findings(run) == [("src/study/maths.py", 3, "preprocessing-on-held-out")]


STAGES = {
    "prepare.py": IMPORTS + "import sys\n(X - X.mean()).to_csv(sys.argv[1])",
    "fit.py": IMPORTS + "from pathlib import Path\nX = pd.read_csv(Path('data') / 'x.csv')\n" + SCORING,
    "other.py": CLEAN,
}
DVC = """
stages:
  fit: {cmd: python fit.py, deps: [data/x.csv]}
  prepare: {cmd: python -m prepare data/x.csv, outs: [{data: {cache: false}}]}
  other: {cmd: [python other.py]}
"""


def test_dataflow_crosses_scripts_in_dvc_order(cli):
    write_files(STAGES)
    assert list_findings(cli("check", "--format", "json")) == []
    write_files({"dvc.yaml": DVC})
    for path in (".", "fit.py", "prepare.py", "dvc.yaml"):
        assert list_findings(cli("check", path, "--format", "json")) == [("prepare.py", 8, "preprocessing-on-held-out")]
    assert list_findings(cli("check", "other.py", "--format", "json")) == []


@pytest.mark.parametrize("prefix", ['echo "a && b" &&', "python other.py;", "python other.py |"])
def test_dvc_command_is_split_at_shell_operators(cli, prefix):
    write_files(STAGES | {"dvc.yaml": DVC.replace("python -m", f"{prefix} python -m")})
    assert list_findings(cli("check", "--format", "json")) == [("prepare.py", 8, "preprocessing-on-held-out")]


@pytest.mark.parametrize("entry", ["'a**'", "a" * 300])
def test_invalid_code_entry_is_rejected_with_line(cli, entry):
    write_files({"leakcheck.yaml": f"code: [{entry}]"})
    assert "leakcheck.yaml, line 1: there is no script, notebook or SQL file" in cli("check").err


@pytest.mark.parametrize("command", ["check", "audit"])
def test_dataflow_crosses_scripts_in_spec_order(cli, command):
    write_files(STAGES | {"prepare.py": IMPORTS + "(X - X.mean()).to_csv('./data/x.csv')"})
    write_files({"leakcheck.yaml": "code: [prepare.py, 'f*.py']"})
    assert cli(command, "leakcheck.yaml").status == 1
    write_files({"leakcheck.yaml": "code: [fit.py, prepare.py]"})
    assert cli(command, "leakcheck.yaml").status == 0
    write_files({"leakcheck.yaml": "code: [fitt.py]"})
    assert "line 1: there is no script, notebook or SQL file at 'fitt.py'" in cli(command, "leakcheck.yaml").err


def test_new_module_or_script_invalidates_cache(cli):
    write_files(
        {"leakcheck.yaml": "code: [src]", "src/model.py": f"{IMPORTS}import ours\nX = ours.center(X)\n{SCORING}"}
    )
    assert cli("audit").status == 0
    write_files({"ours.py": "def center(t):\n    return t - t.mean()"})
    assert list_findings(cli("audit", "--format", "json")) == [("ours.py", 2, "preprocessing-on-held-out")]
    write_files({"src/more.py": LEAKY})
    assert len(list_findings(cli("audit", "--format", "json"))) == 2


def test_nearest_spec_applies(cli):
    write_files({f"{directory}/src/model.py": CLEAN for directory in "abcd"} | {"e/model.py": LEAKY})
    write_files(
        {
            "a/leakcheck.yaml": "group: patient",
            "b/leakcheck.yaml": "time: seen_at",
            "c/leakcheck.yaml": "time: seen_at\ngroup: patient\npredicts: independent-rows",
            "e/leakcheck.yaml": "rules: {preprocessing-on-held-out: ignore}",
        }
    )
    assert list_findings(cli("check", "--format", "json")) == [
        ("a/src/model.py", 7, "groups-ignored"),
        ("b/src/model.py", 7, "shuffled-time-split"),
    ]


def test_split_of_unique_group_ids_is_group_split(cli):
    code = (
        "ours, theirs = train_test_split(rows.patient.unique())\n"
        "a, b = rows[rows.patient.isin(ours)], rows[~rows.patient.isin(ours)]\n"
        "Ridge().fit(a[['v']], a.y).score(b[['v']], b.y)"
    )
    write_files({"model.py": IMPORTS + code, "leakcheck.yaml": "group: patient"})
    assert cli("check", "--fail-on", "note").status == 0


def test_spec_calls_describe_project_functions(cli):
    code = "from ours import divide, whiten\n" + SCORING.replace("train_test_split(X", "divide(whiten(X)")
    write_files({"model.py": IMPORTS + code})
    assert cli("check", "--fail-on", "note").status == 0
    write_files({"leakcheck.yaml": "calls: [{names: ours.whiten, does: preprocessing}, {names: divide, does: split}]"})
    assert list_findings(cli("check", "--format", "json")) == [("model.py", 8, "preprocessing-on-held-out")]
    write_files({"ours.py": "def whiten(t):\n    return t"})
    assert cli("check").status == 1


def test_spec_calls_describe_random_generator(cli):
    code = "def get_rng():\n    pass\nget_rng()()\nX = X.iloc[get_rng().choice(len(X), 999)]\n"
    write_files({"model.py": IMPORTS + code + SCORING, "leakcheck.yaml": "calls: {names: get_rng, does: generator}"})
    assert list_findings(cli("check", "--format", "json")) == [("model.py", 10, "resampling-before-split")]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("[{uses: imblearn.over_sampling.SMOTE}, {split: random}]", {"resampling-before-split": "error"}),
        ("[{uses: imblearn.under_sampling.NearMiss}, {split: random}]", {"resampling-before-split": "note"}),
        ("[{uses: category_encoders.WOEEncoder}, {split: time}]", {"supervised-step-on-held-out": "error"}),
        ("[{uses: OneHotEncoder}, {uses: sklearn.preprocessing.Normalizer}, {split: random}]", {}),
        ("[{kind: preprocessing, fit_on: test}]", {"preprocessing-on-held-out": "error"}),
        ("[{kind: model}, {split: random}]", {"evaluated-on-train": "error"}),
        ("[{kind: model, fit_on: [train, test]}, {kind: model}]", {"evaluated-on-train": "error"}),
        ("[{kind: model}, {evaluate_on: train}]", {"evaluated-on-train": "error"}),
        ("[{kind: model}, {evaluate_on: [train, test]}]", {}),
        ("[{kind: model, fit_on: [train, validation], chosen_on: validation}]", {}),
        ("[{kind: model}, {evaluate_on: test}, {kind: model, fit_on: [train, test]}]", {}),
        ("[{kind: supervised-step, chosen_on: test}, {kind: model}]", {"test-used-for-choice": "error"}),
    ],
)
def test_pipeline_findings(steps, expected):
    write_files({"leakcheck.yaml": f"pipeline: {steps}"})
    assert {finding.rule: finding.severity for finding in leakcheck.check("leakcheck.yaml").findings} == expected


def test_pipeline_has_diagram_and_reports_unknown_step():
    steps = ["uses: ours.Cleaner", "uses: sklearn.decomposition.PCA", "split: random", "evaluate_on: test"]
    write_files({"leakcheck.yaml": "pipeline:\n" + "".join(f"  - {step}\n" for step in steps)})
    report = leakcheck.check(".")
    (finding,) = report.findings
    assert finding.exhibit.steps[finding.exhibit.highlighted_index] == "PCA"
    assert [location.line for location in (finding.location, *finding.related)] == [3, 4, 5]
    assert "ours.Cleaner" in report.skipped[0].reason
