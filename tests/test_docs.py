"""Every command and example in the docs runs, and prints what the docs show."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from text_comparison import assert_contains_close

from leakcheck.spec import catalog
from leakcheck.spec.load import load_spec
from leakcheck.spec.model import Spec

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
RULE_REFERENCE = ROOT / "docs/reference/rules.md"
RULE_TUTORIAL = ROOT / "docs/contributing/adding-a-rule.md"
# The examples of these two pages are a rule's own, and have their own tests.
EXAMPLE_PAGES = [page for page in PAGES if page not in (RULE_REFERENCE, RULE_TUTORIAL)]
RUN_TUTORIAL_EXAMPLES = """
import json, numpy as np, pandas as pd, leakcheck
from leakcheck.spec.catalog import load_rule
example, rng = load_rule("mostly-blank").examples["data"], np.random.default_rng(0)
for source in (example.bad, example.good):
    exec(source)
    print(json.dumps(result.to_dict()))
"""


def extract_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def with_pages(pages, language=None):
    selected = [page for page in pages if not language or extract_blocks(page, language)]
    return pytest.mark.parametrize("page", selected, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns(".leakcheck_cache"))
    return tmp_path


@with_pages(PAGES, "console")
def test_commands_print_documented_output(page, cli, checkout):
    for block in extract_blocks(page, "console"):
        os.chdir(checkout)
        for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            program, *arguments = shlex.split(command, comments=True)
            if program != "leakcheck":
                {"cd": os.chdir, "rm": os.remove}[program](*arguments)
                continue
            run = cli(*arguments)
            assert run.status < 2 or run.err.strip() in expected, command
            for passage in re.split(r"^\s*\.\.\.$", expected, flags=re.MULTILINE):
                assert_contains_close(run.out + run.err, passage)


@with_pages(EXAMPLE_PAGES, "python")
def test_python_examples_run(page, checkout):
    namespace = {"__name__": "docs"}
    for block in extract_blocks(page, "python"):
        exec(block, namespace)


@with_pages(EXAMPLE_PAGES, "yaml")
def test_specs_load(page):
    for block in extract_blocks(page, "yaml"):
        if block.partition(":")[0] in Spec.__struct_fields__:
            Path("leakcheck.yaml").write_text(block)
            assert isinstance(load_spec(Path()), Spec)


@with_pages(PAGES)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_page = page.parent / target if target else page
        assert linked_page.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_page.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_tutorial_rule_works_when_added_to_package():
    shutil.copytree(ROOT / "leakcheck", "leakcheck")
    shutil.copytree(ROOT / "rules", "leakcheck/catalog")
    Path("leakcheck/catalog/mostly-blank.yaml").write_text(*extract_blocks(RULE_TUTORIAL, "yaml"))
    Path("leakcheck/checks/data/mostly_blank.py").write_text(*extract_blocks(RULE_TUTORIAL, "python"))
    output = subprocess.check_output([sys.executable, "-c", RUN_TUTORIAL_EXAMPLES], text=True, timeout=120)
    bad, good = map(json.loads, output.splitlines())
    (finding,) = [finding for finding in bad["findings"] if finding["rule"] == "mostly-blank"]
    assert (finding["severity"], finding["columns"], finding["count"]) == ("note", ["x"], 99)
    assert "mostly-blank" in good["passed"]


def test_rule_reference_matches_catalog(cli):
    reference = RULE_REFERENCE.read_text()
    assert reference == cli("rules", "--format", "markdown").out
    assert all(f"## {name}\n" in reference for name in catalog.list_rule_names())


def test_ci_runs_readme_test_command():
    (command,) = re.findall(r"^.*bin/pytest.*$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text().splitlines()
