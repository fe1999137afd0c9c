"""Whatever a list in the report truncates, it counts and lets the reader open."""

import re
from html import unescape

import pandas as pd
import pytest
import yaml
from msgspec.structs import replace
from showcase import build_showcase_result

import leakcheck
from leakcheck.core.text import find_full_lists, format_list, record_truncated_lists
from leakcheck.findings import ComparedRowPair, Finding, Location, PipelineDiagram, RowPairTable, Skipped
from leakcheck.output.html import render_html
from leakcheck.output.html.cards import build_accept_snippet
from leakcheck.results.overview import JointLeakImpact
from leakcheck.results.result import Result

NAMES = tuple(f"name_{index}" for index in range(30))
FINDING = Finding("a finding", "duplicate-rows")
PAIR = ComparedRowPair("test row 1", "train row 1", ("differs",) * len(NAMES))
LINES = tuple(Location("a.py", number, source=name) for number, name in enumerate(NAMES, 1))


def get_section(page, section_id):
    return unescape(re.search(rf'<section id="{section_id}".*?</section>', page, re.DOTALL)[0])


def list_collapsed_names(markup):
    return [re.findall("<bdi>(.*?)</bdi>", names) for names in re.findall('<ul class="names">(.*?)</ul>', markup)]


def test_lists_that_checks_truncate_can_be_opened(rng):
    train = pd.DataFrame(rng.normal(size=(60, len(NAMES))), columns=NAMES).assign(kept=rng.normal(size=60))
    page = leakcheck.audit(train=train, test=train[:20], select="duplicate-rows").to_html()
    assert "name_4 and 26 more" in page
    assert "All 31, starting with name_0" in page
    assert list_collapsed_names(get_section(page, "findings"))[0] == [*NAMES, "kept"]
    page = leakcheck.audit(train=train, test=train[["kept"]], select="feature-shift").to_html()
    assert list(NAMES) in list_collapsed_names(get_section(page, "coverage"))


def test_lists_with_equal_truncation_are_not_confused():
    first, second = (*NAMES, "a"), (*NAMES, "b")
    with record_truncated_lists() as truncated_lists:
        text = format_list(first)
        assert find_full_lists(f"in {text}", truncated_lists) == (first,)
        assert format_list(second) == text
    assert find_full_lists(text, truncated_lists) == ()
    assert find_full_lists(text, truncated_lists, expected_names=second) == (second,)


@pytest.mark.parametrize(
    "fields",
    [
        {"columns": NAMES},
        {"details": NAMES},
        {"evidence": dict(zip(map(str, range(30)), NAMES, strict=True))},
        {"location": LINES[-1], "related": LINES[:-1]},
        {"exhibit": RowPairTable("pairs", NAMES, (PAIR,))},
        {"exhibit": PipelineDiagram("steps", NAMES, 0)},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_card_holds_every_item(fields):
    evidence = get_section(render_html(Result((replace(FINDING, **fields),))), "findings")
    assert set(re.findall(r"name_\d+", re.sub("<pre>.*</pre>", "", evidence, flags=re.DOTALL))) == set(NAMES)


def test_primary_line_is_never_collapsed():
    page = render_html(Result((replace(FINDING, location=LINES[-1], related=LINES[:-1]),)))
    assert page.index('class="primary"') < page.index("17 more lines")


def test_other_sections_hold_every_name():
    base = build_showcase_result()
    joint_impact = JointLeakImpact(base.findings[0].price, True, False, NAMES)
    overview = replace(base.overview, roles={"id": NAMES}, joint_impact=joint_impact)
    findings = (replace(FINDING, columns=NAMES),)
    page = render_html(replace(base, overview=overview, accepted=findings, baselined=findings))
    for section_id in ("summary", "accepted", "baseline", "run"):
        assert list_collapsed_names(get_section(page, section_id)) == [list(NAMES)], section_id
    assert "No reason was given" in get_section(page, "accepted")


def test_checked_files_are_counted_and_listed():
    page = render_html(Result(checked_paths=NAMES))
    assert '<a href="#run">29 more files</a>' in page
    assert tuple(re.findall(r"name_\d+", get_section(page, "run"))) == NAMES


def test_names_beyond_size_budget_are_counted_and_displace_no_reason():
    names = tuple(f"column_{index}" for index in range(20_000))
    skips = tuple(Skipped(f"reason {index}", "small-split", full_lists=(names,)) for index in range(20))
    page = render_html(Result((replace(FINDING, columns=names),), skips))
    section = get_section(page, "findings")
    omitted_count = int(re.search(r"([\d,]+) more would not fit", section)[1].replace(",", ""))
    assert omitted_count + len(list_collapsed_names(section)[0]) == len(names)
    assert all(skip.reason.capitalize() in page for skip in skips)


def test_summary_keeps_file_name_and_line_of_long_path():
    location = Location(f"{'directory/' * 9}model.ipynb", 12, 4, source="fit()")
    summary = get_section(render_html(Result((replace(FINDING, location=location),))), "summary")
    assert "/model.ipynb, cell 4, line 12<" in summary


def test_code_with_right_to_left_names_has_no_isolation_characters():
    location = Location("a.py", 1, source='fit(rows["גיל"])')
    assert location.source in unescape(render_html(Result((replace(FINDING, location=location),))))


def test_accept_block_has_one_right_to_left_name_per_line():
    names = ("גיל", "עיר 2", "a: b")
    _, snippet = build_accept_snippet(replace(FINDING, columns=names, splits=("test",)))
    assert snippet.count("\n      - ") == len(names)
    assert yaml.safe_load(snippet)["accept"][0]["columns"] == list(names)
