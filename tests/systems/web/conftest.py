import shutil
import socket

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
]


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run these with `make test-web`."


@pytest.fixture(scope="session")
def browser(only_loopback):
    program = shutil.which("chromium-headless-shell")
    assert program, "Install Debian's chromium-headless-shell."
    with sync_playwright() as playwright:
        # rebound.test stands for a site whose name has been pointed at this machine.
        flags = [*QUIET, "--host-resolver-rules=MAP rebound.test 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def new_page(browser):
    """Opens a URL in a browser that has stored nothing. A script's error fails the test."""
    contexts, errors = [], []

    def open_page(url, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
