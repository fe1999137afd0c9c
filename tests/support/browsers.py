"""One interface to a page in Chromium and in Firefox, both from PATH. Nothing is downloaded.

Playwright drives Chromium. It needs a patched Firefox, so a stock one is driven over WebDriver BiDi.
"""

import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from itertools import count

import pytest
from playwright.sync_api import sync_playwright
from websockets.sync.client import connect

EXECUTABLE_NAMES = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox-esr", "firefox"),
}
TIMEOUT_SECONDS = 90
POLL_SECONDS = 0.1
# WebDriver's code points for keys.
WEBDRIVER_KEYS = {"Enter": "\ue007", "Tab": "\ue004", "ArrowDown": "\ue015"}
FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.healthreport.uploadEnabled": False,
    "general.smoothScroll": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
    # The tests open only files. With no proxy and no DNS, no other service can reach a host.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    # Firefox has no clipboard permission to grant.
    "dom.events.testing.asyncClipboard": True,
    # Back reloads the page and restores its controls, as it does in headless Chromium.
    "browser.sessionhistory.max_total_viewers": 0,
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.newtab.preload": False,
}


def find_browser(name, is_required=False):
    """Return the path of the browser `name`. If there is none, fail the test if `is_required`, or else skip it."""
    path = next(filter(None, map(shutil.which, EXECUTABLE_NAMES[name])), None)
    if path is None:
        (pytest.fail if is_required else pytest.skip)(f"none of {', '.join(EXECUTABLE_NAMES[name])} is on PATH")
    return path


def wait_until(is_satisfied):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not is_satisfied():
        assert time.monotonic() < deadline, f"the condition is still false after {TIMEOUT_SECONDS} s"
        time.sleep(POLL_SECONDS)


class Page:
    """A browser tab that receives real mouse and keyboard input. `messages` collects console messages and errors."""

    def __init__(self):
        self.messages = []

    def map_elements(self, selector, expression):
        """Return the value of `expression` for each `element` that matches `selector`."""
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(element => {expression})")

    def list_visible_texts(self, selector):
        texts = self.map_elements(selector, "element.checkVisibility() ? element.innerText : null")
        return [text for text in texts if text is not None]

    def is_in_viewport(self, selector):
        """Return whether the first match of `selector` is rendered, and entirely within the viewport."""
        box = self.map_elements(selector, "element.getBoundingClientRect().toJSON()")[0]
        return box["height"] > 0 and box["top"] >= 0 and box["bottom"] <= self.evaluate("innerHeight")

    def click(self, selector):
        """Click the only match of `selector`, once no scroll from earlier input moves it away from the pointer."""

        def measure_box(action):
            [box] = self.map_elements(selector, f"({action}, element.getBoundingClientRect().toJSON())")
            return box

        def is_stable():
            box = measure_box("element.scrollIntoView({block: 'center', behavior: 'instant'})")
            self.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
            return measure_box("null") == box

        wait_until(is_stable)
        box = measure_box("null")
        assert box["width"], f"{selector} is not rendered"
        self.click_point(int(box["x"] + box["width"] / 2), int(box["y"] + box["height"] / 2))


class ChromiumPage(Page):
    def __init__(self, page):
        super().__init__()
        self._page = page
        page.on("console", lambda message: self.messages.append(message.text))
        page.on("pageerror", lambda error: self.messages.append(str(error)))

    def navigate(self, url):
        self._page.goto(url)

    def go_back(self):
        self._page.go_back()

    def resize(self, width, height):
        self._page.set_viewport_size({"width": width, "height": height})

    def evaluate(self, expression):
        return self._page.evaluate(expression)

    def click_point(self, x, y):
        self._page.mouse.click(x, y)

    def press_keys(self, keys):
        for key in keys:
            (self._page.keyboard.press if key in WEBDRIVER_KEYS else self._page.keyboard.type)(key)


class FirefoxPage(Page):
    def __init__(self, socket):
        super().__init__()
        self._socket, self._command_ids, self._load_count = socket, count(), 0
        self._send_command("session.new", capabilities={})
        self._send_command("session.subscribe", events=["log.entryAdded", "browsingContext.load"])
        self._context = self._send_command("browsingContext.create", type="tab")["context"]

    def navigate(self, url):
        self._send_command("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def go_back(self):
        """Return to the previous document. The command does not wait for it to load."""
        previous_load_count = self._load_count
        self._send_command("browsingContext.traverseHistory", context=self._context, delta=-1)
        while self._load_count == previous_load_count:
            self._receive_message()

    def resize(self, width, height):
        viewport = {"width": width, "height": height}
        self._send_command("browsingContext.setViewport", context=self._context, viewport=viewport)

    def evaluate(self, expression):
        # JSON is simpler to decode than BiDi's tagged values.
        wrapped = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        target = {"context": self._context}
        response = self._send_command("script.evaluate", expression=wrapped, target=target, awaitPromise=True)
        assert response["type"] == "success", response["exceptionDetails"]["text"]
        return json.loads(response["result"]["value"])

    def click_point(self, x, y):
        buttons = [{"type": event, "button": 0} for event in ("pointerDown", "pointerUp")]
        self._perform_actions("pointer", [{"type": "pointerMove", "x": x, "y": y}, *buttons])

    def press_keys(self, keys):
        values = [WEBDRIVER_KEYS.get(key, key) for key in keys]
        self._perform_actions(
            "key", [{"type": event, "value": value} for value in values for event in ("keyDown", "keyUp")]
        )

    def _perform_actions(self, device, actions):
        sources = [{"type": device, "id": device, "actions": actions}]
        self._send_command("input.performActions", context=self._context, actions=sources)

    def _send_command(self, method, **params):
        command_id = next(self._command_ids)
        self._socket.send(json.dumps({"id": command_id, "method": method, "params": params}))
        while (message := self._receive_message()).get("id") != command_id:
            pass
        assert message["type"] == "success", f"{method}: {message['message']}"
        return message["result"]

    def _receive_message(self):
        message = json.loads(self._socket.recv(TIMEOUT_SECONDS))
        if message.get("method") == "log.entryAdded":
            self.messages.append(message["params"]["text"])
        self._load_count += message.get("method") == "browsingContext.load"
        return message


@contextmanager
def start_chromium(executable_path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path)
        yield ChromiumPage(browser.new_page(permissions=["clipboard-read", "clipboard-write"]))


@contextmanager
def start_firefox(executable_path, profile_directory):
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in FIREFOX_PREFERENCES.items()]
    (profile_directory / "user.js").write_text("".join(lines))
    log_path = profile_directory / "firefox.log"
    command = [
        executable_path,
        "--headless",
        "--no-remote",
        "--remote-debugging-port=0",
        "--profile",
        profile_directory,
    ]
    with log_path.open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_until(lambda: _find_endpoint(log_path) or process.poll() is not None)
            assert process.poll() is None, log_path.read_text()
            with connect(f"{_find_endpoint(log_path)}/session", proxy=None, open_timeout=TIMEOUT_SECONDS) as socket:
                yield FirefoxPage(socket)
        finally:
            process.terminate()


def _find_endpoint(log_path):
    match = re.search(r"WebDriver BiDi listening on (\S+)\n", log_path.read_text(errors="replace"))
    return match and match[1]
