"""The page at /, in Chromium, on real servers."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.pages import LETTERS
from support.servers import serving


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=30_000)
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP stranger.example 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """A tab of a new browser profile, whose scripts must not fail or break the page's policy."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield context.new_page()
    assert faults == []


@pytest.fixture(scope="module")
def server(models):
    """Its answers are 20 letters long."""
    with serving("-m", models["single"], "-c", 512, "-np", 1, "-n", 20, "--temp", 0, *LETTERS) as served:
        yield served
