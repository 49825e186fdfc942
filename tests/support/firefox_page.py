"""Drives Firefox over WebDriver BiDi, with the part of Playwright's page interface that the player's tests use.

Playwright itself sends a command that Firefox ESR lacks whenever it creates a context.
"""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace
from urllib.parse import urlencode

from websockets.sync.client import connect

from cluster_fixtures import skip_missing_dependency

_TIMEOUT_SECONDS = 60
# Firefox must contact no other host. The server's address is numeric, so it needs no name resolution.
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "dom.ipc.processPrelaunch.enabled": False,
    "media.autoplay.default": 0,
}


def wait_until(predicate, description):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.05)


@contextmanager
def launch_firefox(profile_directory, server_url):
    """Yield a `FirefoxPage` of a new headless Firefox."""
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        skip_missing_dependency("Firefox is not installed")
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
    (profile_directory / "user.js").write_text("".join(lines))
    command = [path, "--headless", "--remote-debugging-port=0", "--profile", profile_directory, "about:blank"]
    # A release build ignores `services.settings.server` without this variable.
    environment = os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    address_path = profile_directory / "WebDriverBiDiServer.json"
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: address_path.exists() and address_path.stat().st_size, address_path)
            url = "ws://{ws_host}:{ws_port}/session".format_map(json.loads(address_path.read_text()))
            with connect(url, proxy=None, open_timeout=_TIMEOUT_SECONDS, ping_interval=None) as socket:
                yield FirefoxPage(socket, server_url)
        finally:
            process.kill()


class FirefoxPage:
    """The first tab of a Firefox."""

    def __init__(self, socket, server_url):
        self._socket, self._server_url, self._command_ids = socket, server_url, count(1)
        self._send_command("session.new", capabilities={})
        self._context = self._send_command("browsingContext.getTree")["contexts"][0]["context"]
        self.keyboard = SimpleNamespace(press=self._press_key)

    def show(self, view, **params):
        for url in ("about:blank", f"{self._server_url}#/{view}?{urlencode(params)}"):
            self._send_command("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, function, arg=None):
        expression = f"(async () => JSON.stringify((await ({function})({json.dumps(arg)})) ?? null))()"
        response = self._send_command(
            "script.evaluate", expression=expression, target={"context": self._context}, awaitPromise=True
        )
        assert response["type"] == "success", response
        return json.loads(response["result"]["value"])

    def wait_for_function(self, function, arg=None):
        wait_until(lambda: self.evaluate(function, arg), f"{function} with {arg}")

    def wait_for_selector(self, selector):
        self.wait_for_function("(selector) => Boolean(document.querySelector(selector))", selector)

    def locator(self, selector):
        def evaluate(function):
            return self.evaluate(f"(selector) => ({function})(document.querySelector(selector))", selector)

        return SimpleNamespace(
            evaluate=evaluate,
            get_attribute=lambda name: evaluate(f"(element) => element.getAttribute({json.dumps(name)})"),
            inner_text=lambda: evaluate("(element) => element.innerText"),
        )

    def _press_key(self, key):
        actions = [{"type": action, "value": key} for action in ("keyDown", "keyUp")]
        source = {"type": "key", "id": "keyboard", "actions": actions}
        self._send_command("input.performActions", context=self._context, actions=[source])

    def _send_command(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._command_ids), "method": method, "params": params}))
        response = json.loads(self._socket.recv(_TIMEOUT_SECONDS))
        assert response["type"] == "success", response
        return response["result"]
