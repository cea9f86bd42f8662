"""Headless Chromium on the lab's login host, through chromedriver."""

import base64
import http.client
import json
import os
import socket
import subprocess
from pathlib import Path
from typing import Any

import lab

AXE = Path(__file__).parents[2] / "crates/web/node_modules/axe-core/axe.min.js"
FLAGS = (
    "headless no-sandbox disable-gpu disable-quic no-first-run disable-background-networking disable-component-update "
    "disable-sync disable-dev-shm-usage"
)
# A dialog, while there is one, is all that can be pressed.
FIND = """
    const within = document.querySelector('dialog[open]') ?? document;
    return [...within.querySelectorAll('a, button:enabled, summary')].find(own =>
        own.checkVisibility() && [own.innerText.trim(), own.ariaLabel].includes(arguments[0]))
"""


def call(method: str, path: str, body: object = None) -> Any:
    """The lab's hosts cannot be reached from here, so a shell on one carries the connection."""
    near, far = socket.socketpair()
    carry = "exec 3<>/dev/tcp/127.0.0.1/9515; cat <&3 & cat >&3; kill $!"
    words = lab.words("login", "root", carry)
    with subprocess.Popen(words, stdin=far.fileno(), stdout=far.fileno(), stderr=subprocess.DEVNULL), near:
        far.close()
        connection = http.client.HTTPConnection("127.0.0.1", 9515)
        connection.sock = near
        connection.request(method, path, None if body is None else json.dumps(body))
        return json.load(connection.getresponse())["value"]


class Browser:
    def __init__(self) -> None:
        wishes = {"goog:chromeOptions": {"args": FLAGS.split()}, "acceptInsecureCerts": True}
        self.path = "/session/" + call("POST", "/session", {"capabilities": {"alwaysMatch": wishes}})["sessionId"]
        self.resize(1280, 900)

    def quit(self) -> None:
        call("DELETE", self.path)

    def post(self, path: str, **body: object) -> Any:
        answer = call("POST", self.path + path, body)
        assert not (isinstance(answer, dict) and "stacktrace" in answer), f"{path}: {answer['message']}"
        return answer

    def resize(self, width: int, height: int) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.post("/goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=size)

    def go(self, url: str) -> None:
        self.post("/url", url=url)

    def reload(self) -> None:
        self.post("/refresh")

    def evaluate(self, expression: str) -> Any:
        return self.post("/execute/sync", script=f"return {expression}", args=[])

    def attempt(self, script: str, *arguments: object) -> Any:
        """None if it fails, as it does while the browser is between pages."""
        answer = call("POST", self.path + "/execute/sync", {"script": script, "args": arguments})
        return None if isinstance(answer, dict) and "stacktrace" in answer else answer

    def wait(self, what: str, script: str, *arguments: object) -> None:
        try:
            lab.eventually(what, lambda: self.attempt(script, *arguments))
        except AssertionError as error:
            self.photograph("failure")
            raise AssertionError(f"{error}, on this page:\n{self.text()!r}") from None

    def text(self) -> str:
        return str(self.evaluate("document.body.innerText"))

    def see(self, *texts: str) -> None:
        self.wait(str(texts), "return arguments[0].every(text => document.body.innerText.includes(text))", texts)

    def see_no(self, text: str) -> None:
        self.wait(f"no {text}", "return !document.body.innerText.includes(arguments[0])", text)

    def find(self, selector: str) -> dict[str, str]:
        script = "return (document.querySelector('dialog[open]') ?? document).querySelector(arguments[0])"
        self.wait(selector, script, selector)
        return dict(self.attempt(script, selector))

    def click(self, element: dict[str, str], times: int = 1) -> None:
        """With a real pointer, so that a second click lands on whatever is there by then."""
        self.attempt("arguments[0].scrollIntoView({ block: 'center' })", element)
        clicks: list[object] = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        moves = [{"type": "pointerMove", "origin": element, "x": 0, "y": 0}, *clicks * times]
        self.post("/actions", actions=[{"type": "pointer", "id": "mouse", "actions": moves}])
        call("DELETE", self.path + "/actions")

    def press(self, label: str, times: int = 1) -> None:
        self.attempt("document.getElementById('notices')?.replaceChildren()")
        self.wait(f"something to press: {label}", FIND, label)
        self.click(self.attempt(FIND, label), times)

    def confirm(self, label: str, *says: str) -> None:
        self.press(label)
        self.find("form")
        self.see(*says)
        self.press(label)

    def type_in(self, selector: str, text: str) -> None:
        [element] = self.find(selector).values()
        self.post(f"/element/{element}/value", text=text)

    def fill(self, **values: str) -> None:
        for name, text in values.items():
            self.type_in(f"[name={name}]", f"\ue009a\ue000{text}")

    def status(self, path: str, method: str = "GET") -> int:
        return int(self.evaluate(f"fetch({path!r}, {{ method: {method!r} }}).then(answer => answer.status, () => 0)"))

    def photograph(self, name: str) -> None:
        """Only where SCREENSHOTS names a directory."""
        if folder := os.environ.get("SCREENSHOTS"):
            Path(folder, f"{name}.png").write_bytes(base64.b64decode(call("GET", self.path + "/screenshot")))

    def audit(self, name: str) -> None:
        """Holds the screen to WCAG 2.2 AA in light and in dark, and to a phone's width."""
        self.attempt("document.getElementById('notices').replaceChildren(); scrollTo(0, 0)")
        self.post("/execute/sync", script=f"if (!window.axe) {{ {AXE.read_text()} }}", args=[])
        rules = "{ runOnly: ['wcag2a', 'wcag2aa', 'wcag21a', 'wcag21aa', 'wcag22aa'] }"
        brief = "all => all.violations.map(own => `${own.id}: ${own.nodes[0].html} ${own.nodes[0].failureSummary}`)"
        for scheme, size in [("dark", (390, 800)), ("light", (1280, 900))]:
            self.resize(*size)
            self.evaluate(f"document.documentElement.style.colorScheme = {scheme!r}")
            self.photograph(f"{name}-{scheme}")
            faults = self.evaluate(f"axe.run({rules}).then({brief})")
            assert not faults, f"{name}, {scheme}: {faults}"
            assert self.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{name} is too wide"
