"""Opens a report in headless Chromium, and drives it over the DevTools pipe.

with open_page(path) as page:
    page.click("th button")
    assert page.texts("tbody td:first-child") == [...]

Leaving the block fails if a script threw, a dialog opened, or the page asked for another file.
"""

import contextlib
import json
import os
import select
import shutil
import subprocess
import tempfile

import pytest

TIMEOUT_SECONDS = 120
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # the sandbox refuses to run as root, as it is in a container
    "--no-zygote",
    "--no-first-run",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-extensions",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--hide-scrollbars",
]


class Page:
    def __init__(self, process):
        self.process = process
        self.unread = b""
        self.count = 0
        self.session = None
        self.loaded = False
        self.problems = []
        self.requests = []

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0], "no answer"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has ended"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        event, details = message.get("method"), message.get("params")
        assert event != "Page.javascriptDialogOpening", details
        if event in ("Runtime.exceptionThrown", "Log.entryAdded"):
            self.problems.append(details)
        if event == "Network.requestWillBeSent":
            self.requests.append(details["request"]["url"])
        self.loaded |= event == "Page.loadEventFired"
        return message

    def call(self, method, **parameters):
        self.count += 1
        message = {"id": self.count, "method": method, "params": parameters}
        if self.session:
            message["sessionId"] = self.session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self.receive()).get("id") != self.count:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def evaluate(self, script):
        """The value of a JavaScript expression."""
        result = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def each(self, selector, script):
        """The value of an expression in `e`, for each element that matches."""
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{found}].map((e) => {script})")

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def click(self, selector, index=0):
        """Clicks with the mouse, so the element has to be visible and on top."""
        element = f"document.querySelectorAll({json.dumps(selector)})[{index}]"
        self.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
        box = self.evaluate(f"{element}.getBoundingClientRect().toJSON()")
        where = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **where)

    def load(self, path, width, height):
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)[
            "sessionId"
        ]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Page.navigate", url=path.resolve().as_uri())
        while not self.loaded or self.evaluate("location.protocol + document.readyState") != (
            "file:complete"
        ):
            self.receive()


@contextlib.contextmanager
def open_page(path, width=1280, height=900):
    """Skips the test where there is no Chromium."""
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not installed")
    # Chromium reads commands from descriptor 3, and answers on 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        subprocess.Popen(
            [*shell, program, *FLAGS, f"--user-data-dir={folder}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process,
    ):
        try:
            page = Page(process)
            page.load(path, width, height)
            yield page
            page.evaluate("0")  # collects the events that are on their way
            assert not page.problems
            assert page.requests == [path.resolve().as_uri()]
        finally:
            process.terminate()
