"""Accepting a finding, in the spec or by a comment."""

from pathlib import Path

import pytest
from code_samples import LEAKY, write_files
from projects import build_leaky_table

import leakcheck
from leakcheck.output.html.cards import build_accept_snippet
from leakcheck.spec.load import load_spec
from leakcheck.spec.model import REASON_PLACEHOLDER

SPEC = "data: {table: all.csv, split_column: split}\ntarget: y\ngroup: who\ntime: at\nnot_features: [fold]\n"
RULES = ["train-after-test", "raw-date-feature", "small-split"]
LEAK_RULE = "preprocessing-on-held-out"


@pytest.fixture
def snippets(rng):
    build_leaky_table(rng, 60).to_csv("all.csv", index=False)
    Path("leakcheck.yaml").write_text(SPEC)
    findings = leakcheck.audit("leakcheck.yaml", select=RULES).findings
    assert len(findings) >= 2
    return [build_accept_snippet(finding)[1] for finding in findings]


@pytest.mark.parametrize(
    "existing", ["", "accept:\n", "accept: {rule: overfit}\n", "accept:\n- rule: overfit\nid: age\n"]
)
def test_any_number_of_pasted_blocks_is_accepted(cli, snippets, existing):
    reasons = [f"reason {index}" for index in range(len(snippets))]
    blocks = [snippet.replace(REASON_PLACEHOLDER, reason) for snippet, reason in zip(snippets, reasons, strict=True)]
    Path("leakcheck.yaml").write_text(SPEC + existing + "".join(blocks))
    run = cli("audit", "--select", ",".join(RULES), "--format", "json")
    assert (run.status, run.json["findings"]) == (0, [])
    assert [finding["reason"] for finding in run.json["accepted"]] == reasons
    assert len(load_spec(Path()).accept) == len(snippets) + ("overfit" in existing)


def test_placeholder_reason_accepts_nothing(cli, snippets):
    Path("leakcheck.yaml").write_text(text := SPEC + "accept: [{rule: overfit}]\n" + snippets[0])
    run = cli("audit", "--select", ",".join(RULES))
    assert run.status == 1
    assert f"the `reason` on line {len(text.splitlines())} of leakcheck.yaml is still the placeholder" in run.out


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("accept:\n- rule: overfit\naccept:\n- rule: overfitt\n", "line 4: there is no rule called 'overfitt'"),
        ("target: a\naccept: []\ntarget: b\n", "line 3: the key 'target' is repeated"),
        ("accept:\n- {rule: overfit, rule: overfit}\naccept: []\n", "line 2: the key 'rule' is repeated"),
        ("accept: &a [" + "x," * 2_000 + "]\n" + "accept: *a\n" * 2_000, "expands to more than"),
    ],
    ids=["line", "other-key", "nested-key", "aliases"],
)
def test_repeated_accept_key_keeps_validation(cli, text, expected):
    Path("leakcheck.yaml").write_text(text)
    assert expected in cli("audit").err


@pytest.mark.parametrize(
    ("suffix", "spec", "expected"),
    [
        (f"  # leakcheck: ignore[{LEAK_RULE}] -- a fixed range  # noqa: E501", "", "a fixed range"),
        (f"  # leakcheck: ignore[{LEAK_RULE}]  # noqa: E501", "", None),
        ("", f"accept: [{{rule: {LEAK_RULE}, reason: a fixed range}}]", "a fixed range"),
    ],
)
def test_reason_is_in_every_output(cli, suffix, spec, expected):
    code = "".join(f"{line}{suffix * ('fit_transform' in line)}\n" for line in LEAKY.splitlines())
    write_files({"model.py": code, "leakcheck.yaml": spec})
    assert [finding["reason"] for finding in cli("check", "--format", "json").json["accepted"]] == [expected]
    [result] = cli("check", "--format", "sarif").json["runs"][0]["results"]
    assert result["suppressions"][0].get("justification") == expected
