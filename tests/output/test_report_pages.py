"""The report as a reader uses it, in Chromium or in the browser that `--report-browser` names."""

import re
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest
from browsers import find_browser, start_chromium, start_firefox, wait_until
from msgspec.structs import replace
from showcase import build_showcase_result

from leakcheck.core.text import format_list
from leakcheck.findings import Finding, Location
from leakcheck.output.html import render_html
from leakcheck.results.result import Result
from leakcheck.spec.catalog import load_rule

PHONE_VIEWPORT = (375, 667)
MIN_TOUCH_TARGET_PIXELS = 44
HEBREW_NAMES = ("גיל", "משקל", "עיר")
PERSIAN_NAME = "پیش\u200cبینی"


@pytest.fixture(scope="module")
def page(pytestconfig, tmp_path_factory):
    name = pytestconfig.getoption("report_browser")
    path = find_browser(name or "chromium", is_required=name is not None)
    with start_firefox(path, tmp_path_factory.mktemp("profile")) if name == "firefox" else start_chromium(path) as page:
        yield page


@pytest.fixture(scope="module")
def report():
    return render_html(build_showcase_result())


@pytest.fixture
def open_html(page):
    """Yield a function that opens HTML in `page`. The test fails if the page logs a message or an error."""

    def navigate_to_html(html, viewport=(1280, 800), file_name="report.html"):
        path = Path(file_name).absolute()
        path.write_text(html, encoding="utf-8")
        page.resize(*viewport)
        page.navigate(path.as_uri())

    page.messages.clear()
    yield navigate_to_html
    assert page.messages == []


def list_visible_findings(page):
    return list(filter(None, page.map_elements(".finding", "element.checkVisibility() && +element.dataset.number")))


def get_control_state(page):
    checked = page.map_elements(".controls :checked", "element.value")
    return page.evaluate("document.getElementById('search').value"), checked


def enter_query(page, query):
    page.map_elements("#search", "(element.focus(), element.select())")
    page.press_keys(query)


def expand_details(page):
    page.map_elements("details", "element.open = true")


def test_phone_layout_is_accessible_and_does_not_overflow(page, open_html):
    open_html(render_html(build_showcase_result("W" * 90)), (360, 667))
    expand_details(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    source = (files("axe_playwright_python") / "axe.min.js").read_text(encoding="utf-8")
    page.evaluate(f"(function () {{ {source}\n}}).call(window)")
    rules = "{runOnly: ['target-size', 'list', 'listitem', 'definition-list', 'summary-name', 'button-name']}"
    assert page.evaluate(f"axe.run({rules}).then(run => run.violations.map(violation => violation.id))") == []


@pytest.mark.parametrize("viewport", [(1280, 800), PHONE_VIEWPORT])
def test_first_screen_shows_headline_and_most_severe_finding(page, open_html, report, viewport):
    open_html(report, viewport)
    assert page.list_visible_texts("h1") == ["Do not trust this score"]
    assert "ward age is late in 20 rows" in page.list_visible_texts(".top-findings a")[0]
    assert page.is_in_viewport("h1")
    assert page.is_in_viewport(".top-findings a")
    assert page.is_in_viewport("#summary .inflated") or viewport == PHONE_VIEWPORT


def test_section_links_are_large_enough_for_touch(page, open_html, report):
    open_html(report, PHONE_VIEWPORT)
    assert min(page.map_elements("nav a", "element.offsetHeight")) >= MIN_TOUCH_TARGET_PIXELS


def test_report_is_complete_without_script(page, open_html, report):
    open_html(re.sub(r"<script>.*</script>", "", report, flags=re.DOTALL))
    assert len(list_visible_findings(page)) == 12
    page.click("#finding-1 .accept summary")
    assert page.list_visible_texts("pre")[0].startswith("accept:")
    assert page.list_visible_texts("input, select, button") == []


def test_controls_filter_search_and_sort_findings(page, open_html, report):
    open_html(report)
    page.click("[value=warning]")
    assert list_visible_findings(page) == [1, 2, 9, 10, 11, 12]
    page.map_elements("#sort", "element.focus()")
    page.press_keys(["ArrowDown"])
    assert list_visible_findings(page) == [12, 11, 10, 9, 1, 2]
    enter_query(page, "IPYNB scale")
    assert list_visible_findings(page) == [2]
    assert page.list_visible_texts("[role=status]") == ["Showing 1 of 12"]
    page.click("#show-all")
    assert len(list_visible_findings(page)) == 12


def test_list_agrees_with_controls_after_back(page, open_html, report):
    open_html(report)
    page.click("[value=warning]")
    page.map_elements("#sort", "element.focus()")
    page.press_keys(["ArrowDown"])
    enter_query(page, "chart")
    open_html("<!doctype html><title>Other</title>", file_name="other.html")
    page.go_back()
    wait_until(lambda: list_visible_findings(page) == [12, 11, 10, 9])
    assert get_control_state(page) == ("chart", ["error", "note", "rows"])


@pytest.mark.parametrize(
    ("link", "expected_findings", "expected_severities"),
    [
        (".counts .error", [1, 2], ["error"]),
        (".top-findings li:first-child a", list(range(1, 13)), ["error", "warning", "note"]),
        (".top .footnote a", list(range(1, 13)), ["error", "warning", "note"]),
    ],
)
def test_summary_links_update_controls(page, open_html, report, link, expected_findings, expected_severities):
    open_html(report)
    page.click("[value=error]")
    enter_query(page, "chart")
    page.click(link)
    wait_until(lambda: list_visible_findings(page) == expected_findings)
    assert get_control_state(page) == ("", [*expected_severities, "number"])
    wait_until(lambda: page.is_in_viewport("#finding-1 h3"))


def test_keyboard_copies_snippet_and_label_resets(page, open_html, report):
    open_html(report)
    page.map_elements("#finding-1 .accept summary", "element.focus()")
    page.press_keys(["Enter", "Tab", "Enter"])
    wait_until(lambda: page.list_visible_texts(".copy") == ["Copied"])
    assert page.evaluate("navigator.clipboard.readText()").startswith("accept:\n  - rule: feature-after-outcome\n")
    wait_until(lambda: page.list_visible_texts(".copy") == ["Copy"])


def test_copied_blocks_accept_findings_once_reasons_are_written(page, open_html, cli):
    seen = pd.date_range("2024-01-01", periods=50)
    late = {f"{name}_at": seen + pd.Timedelta(days=days) for days, name in enumerate("ab", 1)}
    pd.DataFrame({"seen": seen, "a": range(50), "b": 1.5, **late}).to_csv("all.csv", index=False)
    spec = Path("leakcheck.yaml")
    spec.write_text("data: {table: all.csv}\ntime: seen\nfeature_times: {a: a_at, b: b_at}\n")

    def open_audit():
        status = cli("audit", "--select", "feature-after-prediction", "--html", "audit.html").status
        open_html(Path("audit.html").read_text(encoding="utf-8"))
        return status

    assert open_audit() == 1
    expand_details(page)
    for number in (1, 2):
        page.click(f"#finding-{number} .copy")
        wait_until(lambda: page.list_visible_texts(".copy")[number - 1] == "Copied")  # noqa: B023
        spec.write_text(spec.read_text() + page.evaluate("navigator.clipboard.readText()"))
    assert open_audit() == 1
    assert ["still the placeholder" in text for text in page.list_visible_texts(".finding")] == [True, True]
    spec.write_text(spec.read_text().replace("say why it is harmless", "a <b>clock</b> offset"))
    assert open_audit() == 0
    assert page.list_visible_texts("#accepted .reason") == ["Reason: a <b>clock</b> offset"] * 2


def test_search_ignores_accents_and_covers_titles_and_all_columns(page, open_html):
    names = ("durée", "cafe", "Łódź straße", PERSIAN_NAME, "net\u00a0pay")
    many_columns = tuple(f"sensor_{index}" for index in range(19))
    findings = [Finding(f"{name} shifted", "feature-shift", columns=(name,)) for name in names]
    findings += [Finding(f"{format_list(many_columns)} repeat", "duplicate-rows", columns=many_columns)]
    open_html(render_html(Result(tuple(findings))))
    expected_numbers = {"duree": 1, "café": 2, "lodz strasse": 3, PERSIAN_NAME.replace("\u200c", ""): 4, "net pay": 5}
    for query, number in (expected_numbers | {load_rule("duplicate-rows").summary[:15]: 6}).items():
        enter_query(page, query)
        assert list_visible_findings(page) == [number], query
    assert page.list_visible_texts(".names li") == []
    enter_query(page, "sensor_17")
    assert page.list_visible_texts(".names li") == list(many_columns)


@pytest.mark.parametrize("columns", [HEBREW_NAMES, ()])
def test_right_to_left_names_keep_their_order_in_lists(page, open_html, columns):
    finding = Finding(f"{format_list([*HEBREW_NAMES, PERSIAN_NAME])} and net\u00a0pay shifted", "feature-shift")
    open_html(render_html(Result((replace(finding, columns=columns, location=Location("a.csv")),))))
    offsets = page.map_elements("#finding-1 h3 bdi", "element.getBoundingClientRect().x")
    assert (len(offsets), offsets) == (4, sorted(offsets))
    assert page.list_visible_texts("#finding-1 h3") == [finding.message]
