"""Leaky code and similar leak-free code, from the case files in idioms/.

A case starts at a line `## title`. It is appended to idioms/prelude.txt and to the text before the first case in its
file. A comment such as `# error look-ahead` marks the line of each expected finding, and no other finding is allowed.
A case with no recognized score has the comment `# not checked`.
"""

import re
from pathlib import Path

import pytest

import leakcheck

CASES_DIRECTORY = Path(__file__).parent / "idioms"
PRELUDE = (CASES_DIRECTORY / "prelude.txt").read_text()
CASES = {
    f"{path.stem}: {title}": re.split(r"(?m)^## ", path.read_text())[0] + code
    for path in sorted(CASES_DIRECTORY.glob("*.cases"))
    for title, code in re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", path.read_text())
}


@pytest.mark.parametrize("title", CASES)
def test_idiom_reports_expected_findings(title):
    source = PRELUDE + CASES[title]
    Path("case.py").write_text(source)
    expected = {
        (line.strip(), severity, rule)
        for line in source.splitlines()
        for severity, rule in re.findall(r"# (error|warning|note) ([a-z-]+)", line)
    }
    report = leakcheck.check("case.py")
    assert {
        (finding.location.source.strip(), finding.severity, finding.rule) for finding in report.findings
    } == expected
    assert report.to_dict()["faults"] == []
    assert bool(report.skipped) == ("# not checked" in source)
