"""`edgekit lab` in a real browser. Set EDGEKIT_SCREENSHOTS to a folder to keep pictures."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
expect.set_options(timeout=90_000)


def _listening(log):
    """Jupyter prints its address a moment before it listens."""
    found = re.search(r"http://127.0.0.1:([1-9]\d*)\S*token=\w+", log)
    with socket.socket() as probe:
        return found and not probe.connect_ex(("127.0.0.1", int(found[1]))) and found[0]


@contextmanager
def server(home):
    """Yields the address, with its token, that the command prints."""
    for name, settings in _SETTINGS.items():
        file = home / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    folders = {
        f"JUPYTER_{kind.upper()}_DIR": str(home / kind) for kind in ("config", "data", "runtime")
    }
    command = [Path(sys.executable).with_name("edgekit"), "lab", home / "my notebooks"]
    command += ["--no-browser", "--port=0", "--LabApp.expose_app_in_browser=True"]
    command += ["--LabApp.extension_manager=readonly"]
    log = home / "server.log"
    with log.open("w") as file:
        process = subprocess.Popen(command, env=os.environ | folders, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + 90
        while not (address := _listening(log.read_text())):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield address
    finally:
        process.terminate()
        process.wait(60)


@contextmanager
def browser_page(height=1400):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1400, "height": height})
        page.set_default_timeout(90_000)
        yield page
        browser.close()


def run_all(page, address, name):
    """Open a notebook by itself, run every cell, and return the notebook's element."""
    base, token = re.fullmatch(r"(http://[^/]+).*token=(\w+)", address).groups()
    page.goto(f"{base}/lab/workspaces/{name}/tree/{name}.ipynb?token={token}")
    page.wait_for_function(
        """() => window.jupyterapp?.shell.currentWidget?.sessionContext
                     ?.session?.kernel?.status === 'idle'"""
    )
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    return page.locator(".jp-NotebookPanel:visible")


def keep_picture(element, name):
    if folder := os.environ.get("EDGEKIT_SCREENSHOTS"):
        element.screenshot(path=Path(folder) / f"{name}.png")
