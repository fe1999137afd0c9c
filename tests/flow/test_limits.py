"""Input that exceeds each limit, and small input with exponential cost, under memory and CPU time limits."""

import json
import os
import subprocess
import sys

import pytest
from code_samples import CLEAN, IMPORTS, LEAKY, build_notebook, write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

# The kernel stops the process at either limit. Without leakcheck's own limits, each input would far exceed them.
MAX_MEMORY_BYTES = 512 * 2**20
MAX_CPU_SECONDS = 40
RLIMIT_LAUNCHER = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({MAX_MEMORY_BYTES},) * 2)
resource.setrlimit(resource.RLIMIT_CPU, ({MAX_CPU_SECONDS},) * 2)
from leakcheck.cli.main import main
"""


def run_check_with_rlimits(*arguments, setup=""):
    command = [sys.executable, "-P", "-c", f"{RLIMIT_LAUNCHER}{setup}\nsys.exit(main())", "check", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def list_finding_paths(process, message):
    findings = json.loads(process.stdout)["findings"]
    return sorted(finding["path"] for finding in findings if message in finding["message"])


def build_nested_blocks(header, depth, body):
    return "".join(f"{' ' * level}{header}\n" for level in range(depth)) + " " * depth + body


def build_call_tree(leaf):
    """Return a program that executes the statement `leaf` 3**12 (about 500,000) times."""
    branches = "".join(f"def f{index}():\n  f{index + 1}(); f{index + 1}(); f{index + 1}()\n" for index in range(12))
    return f"{branches}def f12():\n  {leaf}\nf0()"


def build_nested_aliases(leaf, depth):
    lines = [f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 9}]" for level in range(depth)]
    return "\n".join([f"a0: &a0 {leaf}", *lines])


OVERSIZED_SPECS = {
    "size": ("# " + "x" * 3_000_000, "too large for a spec. Name the YAML file."),
    "brackets": ("a: " + "[\n" * 200_000, "nested more than 20 levels deep. Check its brackets."),
    "aliases": (build_nested_aliases("x", 12), "Write it without nested aliases."),
    "aliases of a long value": (build_nested_aliases("x" * 19_000, 5), "Write it without nested aliases."),
    "a long value": ("target: " + "x" * 1_000_000, "over 20,000 characters long. Check its quotes."),
    "steps": ("pipeline:\n" + "- kind: model\n- evaluate_on: test\n" * 2000, "has over 200 steps. List only"),
}


@pytest.mark.parametrize("name", OVERSIZED_SPECS)
def test_oversized_spec_is_rejected(name):
    text, message = OVERSIZED_SPECS[name]
    write_files({"leakcheck.yaml": text})
    process = run_check_with_rlimits()
    assert process.returncode == 2
    assert process.stderr.startswith("leakcheck: error: leakcheck.yaml")
    assert message in process.stderr


NESTING_MESSAGE = "is nested too deeply for Python's parser; split its longest statement"
OVERSIZED_FILES = {
    "brackets.py": ("(" * 100_000, "line 1: the file does not parse: too many nested parentheses"),
    "blocks.py": (
        build_nested_blocks("if a:", 200, "pass"),
        "line 101: the file does not parse: too many levels of indentation",
    ),
    "unary.py": ("-" * 100_000 + "1", NESTING_MESSAGE),
    "sum.py": ("a" + "+a" * 50_000, NESTING_MESSAGE),
    "chain.py": ("a" + ".b()" * 900, "line 1: a statement is nested too deeply to be analyzed; split"),
    "cell.ipynb": (build_notebook("-" * 100_000 + "1"), f"cell 2, line 1: the cell {NESTING_MESSAGE}"),
    "code.ipynb": (build_notebook("#" * 2_000_000), "has over 2,000,000 bytes of code; move"),
    "cells.ipynb": (build_notebook(*[""] * 20_000), "has over 20,000 cells; split it"),
    "outputs.ipynb": (
        build_notebook("").replace('"outputs": []', '"outputs": ' + "[" * 10**6 + "]" * 10**6),
        "is nested too deeply; clear its outputs",
    ),
    "dvc.yaml": (build_nested_aliases("x", 12), "Write it without nested aliases."),
}


def test_oversized_files_are_listed_and_other_files_are_checked():
    write_files({name: text for name, (text, _) in OVERSIZED_FILES.items()} | {"model.py": LEAKY})
    process = run_check_with_rlimits("--ignore", "unparsed-code", "--verbose")
    assert process.returncode == 1
    for name, (_, message) in OVERSIZED_FILES.items():
        assert any(line.startswith(f"  {name}") and message in line for line in process.stdout.splitlines()), name


def test_files_larger_than_memory_are_not_opened():
    write_files({"model.py": "", "model.ipynb": ""})
    for name in ("model.py", "model.ipynb"):
        os.truncate(name, 2 * MAX_MEMORY_BYTES)
    process = run_check_with_rlimits("--ignore", "unparsed-code")
    assert "model.py: the file is over 2,000,000 bytes; move its data to files" in process.stdout
    assert "model.ipynb: the file is over 200,000,000 bytes; clear its outputs" in process.stdout


def test_deeply_nested_baseline_is_rejected(cli):
    write_files({"model.py": LEAKY, "baseline.json": '{"a": ' + "[" * 10**6})
    assert "baseline.json: not a leakcheck baseline." in cli("check", "--baseline", "baseline.json").err


LEAK_MESSAGE = "StandardScaler learns from rows that are later scored"
SEARCH_IMPORT = "from sklearn.model_selection import GridSearchCV\n"
PIPELINE_SETUP = "from sklearn.pipeline import make_pipeline\np = StandardScaler()\n"
OVER_BUDGET_PROGRAMS = {
    "scores": build_call_tree("Ridge().fit(a, ya).score(a, ya)"),
    "splits": build_call_tree("p, q, yp, yq = train_test_split(X, y); Ridge().fit(p, yp).score(q, yq)"),
    "searches": SEARCH_IMPORT + build_call_tree("GridSearchCV(Ridge()).fit(X, y).score(b, yb)"),
    "pipelines": PIPELINE_SETUP + "p = make_pipeline(p, p)\n" * 100 + "p.fit_transform(X)",
    "filters": "X = X[X.a > X.b]\n" * 5000,
    "a large dict": f"d = {dict.fromkeys(range(20_000))}\n" + build_call_tree("unknown(d)"),
    "a long line": build_call_tree(f"X > 1  # {'é' * 500_000}"),
    "many variables": "".join(f"v{index} = 1\n" for index in range(20_000)) + "if lost: pass\n" * 20_000,
}


def test_step_budget_stops_analysis_and_keeps_earlier_findings():
    write_files({"model.py": LEAKY + build_call_tree("pass")})
    process = run_check_with_rlimits()
    assert "warning[unparsed-code] The analysis stopped here, at its limit of 300,000 steps" in process.stdout
    assert LEAK_MESSAGE in process.stdout


def test_every_kind_of_work_is_charged_to_step_budget():
    """The programs share the CPU limit, so each gets a tenth of the budget."""
    write_files(files := {f"{name}.py": LEAKY + program for name, program in OVER_BUDGET_PROGRAMS.items()})
    setup = "from leakcheck.flow.python import step_costs; step_costs.MAX_STEPS //= 10"
    process = run_check_with_rlimits("--format", "json", setup=setup)
    assert list_finding_paths(process, "The analysis stopped here") == sorted(files)
    assert set(list_finding_paths(process, LEAK_MESSAGE)) == set(files)


EXPONENTIAL_PROGRAMS = {
    "loops": build_nested_blocks("for name in ['a', 'b', 'c']:", 90, "X[name] = 1"),
    "lists": "v = [X]\n" + "v = v + v\nv = [*v, *v]\n" * 100,
    "nested lists": "v = [X]\n" + "v = [v, v]\n" * 100 + "pd.concat(v)",
    "comprehensions": "v = ['a', 'b']\n" + "v = [p + q for p in v for q in v]\n" * 30,
    "strings": "v = '{}{}'\n" + "v = v.format(v, v) + v\n" * 100,
    "numbers": "v = 7\n" + "v = v * v\n" * 100,
    "stacks": "X = pd.concat([X, X])\n" * 100,
    "wide pipelines": PIPELINE_SETUP + f"p = make_pipeline({'p, ' * 60})\n" * 9 + "make_pipeline(p, Ridge()).fit(X, y)",
    "a residual network": "v = X\n" + "v = add([layer()(layer()(v)), v])\n" * 300,
    "base classes": "class C: pass\n" + "class C(C): pass\nC()\n" * 5000,
    "a path": f"pd.read_csv('{'../' * 600_000}')",
    "comments": "v = [\n" + "1,  # leakcheck: ignore[look-ahead]\n" * 10_000 + "]",
}


def test_exponentially_growing_values_are_fully_analyzed():
    write_files(files := {f"{name}.py": f"{IMPORTS}{code}\n{LEAKY}" for name, code in EXPONENTIAL_PROGRAMS.items()})
    process = run_check_with_rlimits("--format", "json")
    assert set(list_finding_paths(process, LEAK_MESSAGE)) == set(files)
    assert json.loads(process.stdout)["skipped"] == []


def test_long_flat_input_is_fully_analyzed():
    stages = [f"  s{index}: {{cmd: python model.py, deps: [d{index}], outs: [d{index + 1}]}}" for index in range(2000)]
    cells = "!ls\n" * 20_000, f"%time -a{' ' * 100_000}1", CLEAN
    write_files({"dvc.yaml": "\n".join(["stages:", *stages]), "model.py": "", "model.ipynb": build_notebook(*cells)})
    assert run_check_with_rlimits().stdout == "No findings. 13 rules passed.\n"


def test_stages_that_share_a_directory_are_ordered():
    stages = [f"  read{index}: {{cmd: python model.py, deps: [data]}}" for index in range(1000)]
    stages += [f"  write{index}: {{cmd: python scale.py, outs: [data/{index}.csv]}}" for index in range(1000)]
    scale = f"{IMPORTS}(rows - rows.mean()).to_csv('data/0.csv')"
    model = CLEAN.replace("rows.csv", "data/0.csv")
    write_files({"dvc.yaml": "\n".join(["stages:", *stages]), "scale.py": scale, "model.py": model})
    assert list_finding_paths(run_check_with_rlimits("--format", "json"), "mean() learns") == ["scale.py"]


MANY_VARIABLES = "\n".join(f"k{index}: 1" for index in range(3000))
QUADRATIC_FILES = {
    "fence.qmd": "```{python " + 'active="' * 100_000 + "}\nx\n```",
    "sql.ipynb": build_notebook(f"%%sql a b {'c' * 200_000}\nselect 1"),
    "shell.ipynb": build_notebook(f"!python a.py {'b' * 1_000_000}"),
    "vars/dvc.yaml": f"vars: [{'params.yaml,' * 5000}]",
    "vars/params.yaml": MANY_VARIABLES,
    "matrix/dvc.yaml": f"stages: {{a: {{matrix: {{a: [{'1,' * 1900}], b: [{'c' * 19_000}]}}}}}}",
    "depth/dvc.yaml": f"stages: {{a: {{outs: [{'a/' * 9000}]}}}}",
}


def test_input_with_quadratic_cost_is_analyzed_or_listed():
    write_files(QUADRATIC_FILES | {f"{name}/model.py": "" for name in ("vars", "matrix", "depth")})
    reasons = {skip["reason"] for skip in json.loads(run_check_with_rlimits("--format", "json").stdout)["skipped"]}
    gap_paths = {reason.partition(":")[0] for reason in reasons if "analyzed alone" in reason or "not run" in reason}
    assert gap_paths == {"shell.ipynb, cell 2, line 1", "vars/dvc.yaml", "matrix/dvc.yaml", "depth/dvc.yaml"}


SURROGATE_SCRIPT = f"{IMPORTS}import sys\nX[sys.argv[1]] = y\nRidge().fit(X[:9], y[:9]).score(X[9:], y[9:])\n"


@pytest.mark.parametrize(
    "files",
    [
        {
            "dvc.yaml": "vars: [a.json]\nstages: {a: {cmd: 'python model.py ${a}'}}",
            "a.json": '{"a": "b\\ud800"}',
            "model.py": SURROGATE_SCRIPT,
        },
        {"a.py": "get_ipython().run_line_magic('run', 'model b\\ud800')", "model.py": SURROGATE_SCRIPT},
        {
            "a.json": '{"b\\ud800": 1}',
            "model.py": "import json, sys\nfor name in json.load(open('a.json')): pass\n"
            + SURROGATE_SCRIPT.replace("sys.argv[1]", "name"),
        },
    ],
)
def test_lone_surrogate_in_settings_or_arguments_is_replaced(cli, files):
    write_files(files)
    assert any("b?" in finding["message"] for finding in cli("check", "--format", "json").json["findings"])


def test_huge_integer_in_settings_is_unknown(cli):
    code = 'import tomllib\nf\'{tomllib.load(open("a.toml"))["a"]}\'\n'
    write_files({"a.toml": "a = 0x" + "f" * 9000, "model.py": code + LEAKY})
    assert cli("check").status == 1
