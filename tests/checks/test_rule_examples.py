"""Every rule has a check and documentation, and its examples are reported or pass as documented."""

import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leakcheck
from leakcheck.checks import load_checks
from leakcheck.spec import catalog

CHECK_KIND_BY_EVIDENCE = {"data": "data", "code": "flow", "spec": "flow"}
CHECKS = [
    (check.rule, check_kind, check.function) for check_kind in ("data", "flow") for check in load_checks(check_kind)
]


def run_example(evidence, text):
    if evidence == "data":
        namespace = {"np": np, "pd": pd, "leakcheck": leakcheck, "rng": np.random.default_rng(0)}
        exec(text, namespace)
        return namespace["result"]
    path = Path("leakcheck.yaml" if evidence == "spec" else "example.py")
    path.write_text(text)
    return leakcheck.check(path)


@pytest.mark.parametrize("name", catalog.list_rule_names())
def test_rule_is_complete(name):
    rule = catalog.load_rule(name)
    functions = [function for rule_name, _, function in CHECKS if rule_name == name]
    assert {check_kind for rule_name, check_kind, _ in CHECKS if rule_name == name} == {
        CHECK_KIND_BY_EVIDENCE[evidence] for evidence in rule.examples
    }
    assert functions

    # The summary and the fix are embedded in other sentences.
    assert rule.summary[0].isupper()
    assert not rule.summary.endswith(".")
    assert not rule.fix.endswith((".", "\n"))
    assert rule.why.endswith(".")
    parameters = {parameter for function in functions for parameter in inspect.signature(function).parameters}
    assert set(rule.thresholds) <= parameters
    assert all(threshold.reason.endswith(".") for threshold in rule.thresholds.values())
    assert ("alpha" in parameters) == (rule.budget_share > 0)

    for evidence, example in rule.examples.items():
        bad_result = run_example(evidence, example.setup + example.bad).to_dict()
        assert (name, rule.severity) in {
            (finding["rule"], finding["severity"]) for finding in bad_result["findings"]
        }, evidence
        good_result = run_example(evidence, example.setup + example.good).to_dict()
        allowed_severities = {"note"} - {rule.severity}
        assert {
            finding["severity"] for finding in good_result["findings"] if finding["rule"] == name
        } <= allowed_severities, evidence
        assert name in good_result["passed"] + [finding["rule"] for finding in good_result["findings"]], evidence
        assert bad_result["faults"] == good_result["faults"] == []


def test_check_names_match_catalog():
    assert {rule for rule, _, _ in CHECKS} == set(catalog.list_rule_names())


def test_budget_shares_sum_to_at_most_one():
    assert sum(catalog.load_rule(name).budget_share for name in catalog.list_rule_names()) <= 1 + 1e-9
