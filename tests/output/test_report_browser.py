"""The report in headless Chromium, in tests that need Playwright's emulation, frames or request log."""

from importlib.resources import files
from pathlib import Path

import pytest
from browsers import find_browser
from playwright.sync_api import expect, sync_playwright
from showcase import build_frames, build_showcase_result

import leakcheck
from leakcheck.output.html import render_html

MARKUP = "\"'></title></text></svg></script><img src=x onerror=alert(1)><u>{{7*7}}&lt;"


@pytest.fixture(scope="module")
def browser():
    path = find_browser("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def report():
    return render_html(build_showcase_result())


@pytest.fixture
def open_page(browser):
    """Yield a function that opens a page. The test fails if any page makes a request or logs a message."""
    contexts, unexpected_events = [], []
    path = Path("report.html").absolute()

    def open_html(html, width=1280, **context_options):
        path.write_text(html, encoding="utf-8")
        contexts.append(browser.new_context(viewport={"width": width, "height": 800}, **context_options))
        page = contexts[-1].new_page()
        page.on("request", lambda request: request.url == path.as_uri() or unexpected_events.append(request.url))
        page.on("console", lambda message: unexpected_events.append(message.text))
        page.on("pageerror", lambda error: unexpected_events.append(error))
        page.on("dialog", lambda dialog: (unexpected_events.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        return page

    yield open_html
    for context in contexts:
        context.close()
    assert unexpected_events == []


def expand_details(page):
    page.locator("details").evaluate_all("elements => elements.forEach(element => element.open = true)")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_report_has_no_axe_violations(open_page, report, scheme, width):
    page = open_page(report, width, color_scheme=scheme)
    expand_details(page)
    page.evaluate((files("axe_playwright_python") / "axe.min.js").read_text(encoding="utf-8"))
    violations = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
    assert [(violation["id"], violation["nodes"][0]["html"]) for violation in violations] == []


def test_report_is_complete_without_javascript(open_page, report):
    page = open_page(report, java_script_enabled=False)
    expect(page.locator(".finding:visible")).to_have_count(12)
    expect(page.locator("#time .stack svg").last).to_be_visible()
    expect(page.locator("input:visible, select:visible")).to_have_count(0)
    page.locator("#finding-1 .accept summary").click()
    expect(page.locator("#finding-1 pre")).to_be_visible()
    expect(page.locator("button:visible")).to_have_count(0)


def test_print_style_is_light_and_hides_controls(open_page, report):
    page = open_page(report, color_scheme="dark")
    background_script = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background_script) != "rgb(255, 255, 255)"
    page.emulate_media(media="print")
    assert page.evaluate(background_script) == "rgb(255, 255, 255)"
    expect(page.locator("input:visible, nav:visible, summary:visible")).to_have_count(0)


def test_markup_is_escaped_in_every_section(open_page):
    tags_script = "[...document.querySelectorAll('*:not(text, path, rect)')].map(element => element.tagName)"
    page = open_page(render_html(build_showcase_result(MARKUP)))
    assert MARKUP in page.locator("#finding-1 h3").inner_text()
    assert page.evaluate(tags_script) == open_page(render_html(build_showcase_result("w" * len(MARKUP)))).evaluate(
        tags_script
    )


def test_markup_from_input_files_is_escaped(open_page, cli, rng):
    name = "<img src=x onerror=alert(1)>.csv"
    train = build_frames(rng, MARKUP)["train"]
    train.to_csv(name, index=False)
    train[:15].to_csv("test.csv", index=False)
    cli("audit", "--train", name, "--test", "test.csv", "--target", "y", "--show-values", "--html", "a.html")
    page = open_page(Path("a.html").read_text(encoding="utf-8"))
    expect(page.locator("img, u")).to_have_count(0)
    expect(page.locator("#run")).to_contain_text(name)
    expect(page.locator("#columns")).to_contain_text(f"{MARKUP} age")


def test_links_work_in_notebook_iframe(open_page, rng):
    notebook_html = leakcheck.audit(**build_frames(rng), select="small-split")._repr_html_()
    frame = open_page(f'<!doctype html><link rel="icon" href="data:,">{notebook_html}').frame_locator("iframe")
    frame.get_by_role("link", name="This run").click()
    expect(frame.get_by_role("heading", name="This run")).to_be_in_viewport()
