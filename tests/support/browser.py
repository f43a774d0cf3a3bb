"""Drives headless Chromium over the DevTools protocol, on loopback."""

import itertools
import json
import os
import signal
import socket
import subprocess

import websocket
from harness import TIMEOUT, http_get, tool, wait_for

SWITCHES = [
    "--headless",
    "--no-sandbox",  # It cannot run as root, and only our own page is opened.
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-dev-shm-usage",
    "--disable-extensions",
    "--disable-gpu",
    "--disable-sync",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
]


class Browser:
    """One tab. It records what the page requests, complains of, and opens dialogs for."""

    def __init__(self, folder):
        self.numbers = itertools.count(1)
        self.connection = None
        self.forget()
        profile = folder / "profile"
        with (folder / "chromium.log").open("w") as log:
            self.process = subprocess.Popen(
                [tool("chromium"), *SWITCHES, f"--user-data-dir={profile}", "about:blank"],
                stdout=log,
                stderr=log,
                env={"PATH": "/usr/bin:/bin", "HOME": str(folder)},
                start_new_session=True,
            )
        try:
            self._connect(profile / "DevToolsActivePort", folder / "chromium.log")
        except BaseException:
            self.close()
            raise

    def _connect(self, port_file, log_path):
        def announced():
            assert self.process.poll() is None, log_path.read_text()
            return port_file.exists() and port_file.read_text().split()

        def tabs():
            targets = json.loads(http_get(f"127.0.0.1:{port}", "/json"))
            return [target for target in targets if target["type"] == "page"]

        port = int(wait_for(announced, "Chromium to listen")[0])
        self.connection = websocket.create_connection(
            wait_for(tabs, "a tab")[0]["webSocketDebuggerUrl"],
            socket=socket.create_connection(("127.0.0.1", port), TIMEOUT),  # Past any proxy.
            suppress_origin=True,
        )
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def forget(self):
        self.requests, self.errors, self.dialogs = [], [], []

    def _send(self, method, params):
        number = next(self.numbers)
        self.connection.send(json.dumps({"id": number, "method": method, "params": params}))
        return number

    def _record(self, method, params):
        if method == "Network.requestWillBeSent":
            self.requests.append(params["request"]["url"])
        elif method == "Page.javascriptDialogOpening":
            self.dialogs.append(params["message"])
            self._send("Page.handleJavaScriptDialog", {"accept": False})
        elif method == "Log.entryAdded" and params["entry"]["level"] == "error":
            self.errors.append(params["entry"]["text"])
        elif method in ("Runtime.exceptionThrown", "Runtime.consoleAPICalled"):
            self.errors.append(json.dumps(params))

    def call(self, method, **params):
        number = self._send(method, params)
        while (message := json.loads(self.connection.recv())).get("id") != number:
            self._record(message.get("method"), message.get("params"))
        assert "error" not in message, message
        return message["result"]

    def open(self, url, width=1280, height=900, scheme="light"):
        self.call("Page.navigate", url="about:blank")
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        scheme = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self.call("Page.navigate", url=url)

    def evaluate(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """The expression's value for each element `e` that matches."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map((e) => {expression})")

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def wait_for_text(self, selector, text):
        wait_for(lambda: any(text in found for found in self.texts(selector)), repr(text))

    def hover(self, selector):
        """Moves the pointer to the middle of the first match, and returns that place."""
        self.each(selector, "e.scrollIntoViewIfNeeded()")
        box = self.each(selector, "e.getBoundingClientRect().toJSON()")[0]
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    def click(self, selector):
        place = self.hover(selector)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def press(self, key):
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key)

    def close(self):
        if self.connection:
            self.connection.close()
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait(TIMEOUT)
