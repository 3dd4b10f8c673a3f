"""Headless Chromium and Firefox behind one small interface. Each is skipped, with the reason, where it is missing."""

import base64
import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest


class Chromium:
    def __init__(self, page):
        self.page = page

    def open(self, path, width):
        self.page.set_viewport_size({"width": width, "height": 900})
        self.page.goto(path.as_uri())

    def evaluate(self, expression):
        return self.page.evaluate(expression)

    def pdf(self):
        return self.page.pdf(format="A4")

    def screenshot(self):
        return self.page.screenshot()


class Firefox:
    """Playwright drives only its own build of Firefox. This speaks Marionette, which every build does."""

    def __init__(self, stream, folder):
        self.stream, self.folder = stream, folder
        self.receive()
        self.send("NewSession")
        self.send("SetWindowRect", width=1400, height=1100)

    def receive(self):
        length = b"".join(iter(lambda: self.stream.read(1) or b":", b":"))
        return json.loads(self.stream.read(int(length)))

    def send(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self.receive()
        assert error is None, error
        return result and result.get("value")

    def open(self, path, width):
        """Its window cannot be as narrow as a phone, so a narrow page is opened in a frame."""
        frame = self.folder / "frame.html"
        frame.write_text(f'<iframe src="{path.as_uri()}" width="{width}" height="900" style="border: 0"></iframe>')
        self.send("Navigate", url=(frame if width < 600 else path).as_uri())
        if width < 600:
            self.send("SwitchToFrame", id=0)

    def evaluate(self, expression):
        return self.send("ExecuteScript", script=f"return {expression}", args=[])

    def pdf(self):
        return base64.b64decode(self.send("Print", page={"width": 21, "height": 29.7}, background=True))

    def screenshot(self):
        return base64.b64decode(self.send("TakeScreenshot", full=False))


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]} on PATH")


@contextmanager
def chromium(folder):
    path = program("chromium", "chromium-browser", "google-chrome")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
        yield Chromium(browser.new_page(offline=True))
        browser.close()


@contextmanager
def firefox(folder):
    command = [program("firefox-esr", "firefox"), "--headless", "--marionette", "--offline", "--profile", folder]
    (folder / "user.js").write_text('user_pref("marionette.port", 0);')  # it picks a free one, and writes it down
    port, deadline = folder / "MarionetteActivePort", time.monotonic() + 120
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not (port.exists() and port.read_text()):
                assert process.poll() is None, "Firefox ended as it started"
                assert time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), 120) as connection:
                yield Firefox(connection.makefile("rwb"), folder)
        finally:
            process.terminate()
