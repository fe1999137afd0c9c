"""Fuzz targets. Each generates an input, writes it to the working directory, and runs the CLI on it.

`rng` is a seeded `random.Random`.
"""

import json
import shutil
from typing import get_args

import fuzz_programs
from fuzz_formats import FORMAT_TARGETS
from fuzz_inputs import (
    LEAK,
    SCORE,
    SETUP,
    YAML_TOKENS,
    build_notebook,
    generate_text,
    mutate_document,
    mutate_text,
    remove_path_traversal,
    run_check,
    run_cli,
    to_mutated_yaml,
    write_file,
)

from leakcheck.spec import catalog
from leakcheck.spec.calls import CallEffect
from leakcheck.spec.durations import parse_duration

MAGICS = ["%", "%%", "!", "?", "time ", "-n 3 ", "run ", "pip ", "x = ", "print ", "(", ")", "if x:", "a.py", "a/"]
COMMENTS = ["# leakcheck: ignore", "[", "]", ",", "look-ahead", "preprocessing-on-held-out", "'''", "#", LEAK]
DURATIONS = [*"PTYMWDHS019.,-", "999999999", "days", "month", "min", "000", " "]
IMPORTS = ["import {0}", "import {0}.{1} as a", "from {0} import {1}", "from {0} import *", "from . import {0}"]
IMPORTS += ["X = {0}.{1}(X)", "f = getattr({0}, '{1}.')", "class C({0}.{1}): pass", "def f(X):\n  import {0}"]
MODULE_NAMES = ["model", "one", "two", "f", "C", "holdout", "sys", "argv", "é", "a" * 300]

SPEC = {
    "data": {"table": "all.csv", "split_column": "part"},
    "target": "y",
    "predicts": "both",
    "group": ["patient"],
    "time": "day",
    "feature_times": {"a": "a_at"},
    "gap": "P30D",
    "horizon": "P7D",
    "text_model": "models",
    "sources": {
        "orders": {"path": "orders.parquet", "key": {"buyer": "patient"}, "time": "at", "available_at": "loaded_at"},
        "visits": {"path": [{"database": "a.db", "table": 'main."a.b"'}], "key": ["patient", "site"], "time": "at"},
        "calls": {"path": {"database_env": "URI", "query": "select 1"}, "key": "meta.patient", "time": "at"},
    },
    "predictions": {"forest": "p"},
    "backtests": {"count": 2, "holdout": "10%", "overrides": {"1": {"validation": {"start": 1}, "thin": "5%"}}},
    "read": {"separator": ";", "encoding": "cp1252", "date_format": "%d-%m-%Y", "timezone": "UTC"},
    "code": ["model.py"],
    "pipeline": [
        {"uses": "sklearn.decomposition.PCA", "name": "shrink"},
        {"split": "random"},
        {"kind": "model", "fit_on": ["train"], "chosen_on": "validation"},
        {"evaluate_on": "test"},
    ],
    "calls": [{"names": ["holdout"], "does": "split", "takes": ["X"], "when": {"X": ["given"]}, "assume": {"n": 1}}],
    "rules": {"look-ahead": "note", "small-split": {"min_train_rows": 5}},
    "accept": [{"rule": "groups-ignored", "columns": ["a"]}],
    "false_alarm_rate": 0.01,
}
DVC = {
    "stages": {
        "make": {"cmd": ["python -m model a.csv && python 'model.py'"], "wdir": ".", "outs": [{"a.csv": {}}]},
        "fit": {"foreach": [1], "do": {"cmd": "python model.py", "deps": ["a.csv"], "outs": ["b"]}},
    }
}


def verify_spec(rng):
    """A malformed spec is accepted or rejected, without a crash."""
    write_file("model.py", f"{SETUP}{LEAK}{SCORE}X.merge(pd.read_parquet('orders.parquet'), on='patient')")
    write_file("leakcheck.yaml", to_mutated_yaml(rng, SPEC))
    run_check(rng, "leakcheck.yaml")


def verify_descriptions(rng):
    """A project may give any effect to any call, with any names for its parameters."""
    names = ["ours.any", "ours.Any", ".any", "f", "C", "*", "holdout", "sklearn.*", ".fit", ".mean"]
    call_descriptions = [
        {
            "names": rng.choice(names),
            "does": rng.choice(get_args(CallEffect)),
            "takes": [rng.choice(fuzz_programs.KEYWORDS) for _ in range(rng.randrange(3))],
            "assume": {rng.choice(fuzz_programs.KEYWORDS): rng.randint(-1, 1)},
        }
        for _ in range(3)
    ]
    uses = [
        f"{rng.choice(['X', 'a', 'model'])} = {rng.choice(['ours.any', 'ours.Any', 'X.any', 'f', 'C'])}"
        f"({', '.join(fuzz_programs.generate_expression(rng, 1) for _ in range(rng.randrange(4)))})\n"
        for _ in range(4)
    ]
    write_file(
        "model.py", f"{fuzz_programs.PROGRAM_HEADER}import ours\n{''.join(uses)}model.fit(a, ya).score(b, yb)\n{SCORE}"
    )
    write_file("leakcheck.yaml", json.dumps({"calls": call_descriptions, "pipeline": [{"uses": rng.choice(names)}]}))
    assert run_check(rng)[0] < 2


def verify_durations(rng):
    """A duration is rejected with a known message, or survives a round trip."""
    try:
        duration = parse_duration(generate_text(rng, DURATIONS, 12))
    except ValueError as error:
        assert "is not a duration" in str(error) or "Check its unit" in str(error)
    else:
        assert parse_duration(str(duration)) == duration


def verify_dvc(rng):
    """A malformed dvc.yaml does not hide a leak."""
    write_file("model.py", SETUP + LEAK + SCORE)
    write_file("dvc.yaml", to_mutated_yaml(rng, DVC))
    assert run_check(rng)[0] == 1


def verify_baselines(rng):
    """A malformed baseline is accepted or rejected, without a crash."""
    write_file("model.py", SETUP + LEAK + SCORE)
    entry = {"fingerprint": "0:1", "rule": rng.choice(catalog.list_rule_names()), "severity": "error"}
    baseline = {"leakcheck_baseline": 1, "findings": [entry | {"message": "m", "path": "model.py", "count": 1}]}
    write_file(
        "known.json", remove_path_traversal(mutate_text(rng, json.dumps(mutate_document(rng, baseline)), YAML_TOKENS))
    )
    run_check(rng, rng.choice(["--baseline", "--write-baseline"]), "known.json")


def verify_notebooks(rng):
    """A malformed notebook is not an input error."""
    document = mutate_document(rng, build_notebook(SETUP, LEAK, SCORE))
    write_file("model.ipynb", mutate_text(rng, json.dumps(document, indent=rng.choice([None, 1])), YAML_TOKENS))
    assert run_check(rng)[0] < 2


def verify_magics(rng):
    """No magic hides a leak in another cell, or changes its location."""
    cells = [generate_text(rng, MAGICS, 12) for _ in range(3)]
    text = json.dumps(build_notebook(*cells, SETUP, LEAK, SCORE), indent=1)
    write_file("model.ipynb", text)
    findings = json.loads(run_cli("check", "--format", "json")[1])["findings"]
    leaks = [finding for finding in findings if finding["rule"] != "unparsed-code"]
    assert [(finding["cell"], finding["line"]) for finding in leaks] == [(5, 1)]


def verify_comments(rng):
    """Ignore comments, combined with every line ending, quote and encoding."""
    header = rng.choice(["", "", "\ufeff", *(f"# coding: {name}\n" for name in ("latin-1", "utf-7", "hex", "x"))])
    lines = [f"{rng.choice([LEAK.strip(), '', 'x = 1'])} {generate_text(rng, COMMENTS)}\n" for _ in range(3)]
    if rng.randrange(2):
        write_file("model.py", header + SETUP + "".join(lines) + SCORE)
    else:
        write_file("model.ipynb", json.dumps(build_notebook(SETUP, *lines, SCORE)))
    assert run_check(rng)[0] < 2


def verify_calls(rng):
    """Generated programs are analyzed to the end."""
    write_file("model.py", fuzz_programs.generate_program(rng))
    status, stdout = run_check(rng)
    assert status < 2
    assert "does not parse" not in stdout
    assert "nested too deeply" not in stdout  # That would indicate infinite recursion.


def verify_modules(rng):
    """Project modules with circular imports, and with module names that are not valid file names."""
    for name in ("model", "one", "two"):
        lines = [
            rng.choice(IMPORTS).format(*(rng.choice(MODULE_NAMES) for _ in "ab"))
            if rng.randrange(3)
            else fuzz_programs.generate_statement(rng)
            for _ in range(4)
        ]
        write_file(f"{name}.py", SETUP + "\n".join(lines) + "\n" + SCORE)
    write_file("leakcheck.yaml", "code: model.py")
    assert run_cli(rng.choice(["check", "audit"]), "--format", "json", "--select", "look-ahead")[0] < 2
    shutil.rmtree(".leakcheck_cache", ignore_errors=True)


def verify_idioms(rng):
    """The result must not depend on the memory addresses of objects."""
    write_file("model.py", fuzz_programs.mutate_idioms(rng))
    assert run_cli("check", "--format", "json") == run_cli("check", "--format", "json")


TARGETS = {
    target.__name__.removeprefix("verify_"): target
    for target in (
        verify_spec,
        verify_descriptions,
        verify_durations,
        verify_dvc,
        verify_baselines,
        verify_notebooks,
        verify_magics,
        verify_comments,
        verify_calls,
        verify_modules,
        verify_idioms,
        *FORMAT_TARGETS,
    )
}
