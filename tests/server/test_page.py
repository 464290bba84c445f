"""The page at /, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.servers import serving

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
MARKUP = "<img src=x onerror=alert(1)>"


def test_a_chat_shows_origins_speed_acceptance_and_costs(models):
    flags = ("-m", models["single"], "--api-key", "secret", "--api-prefix", "/llm", "-n", 300, "--ignore-eos")
    with serving(*flags, "--temp", 0, wait=False) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        expect.set_options(timeout=60_000)
        page.goto(f"{server.url}/llm/")
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Enter")
        expect(page.locator("#setup")).to_contain_text("MTP head and copies")
        page.get_by_label("Message").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator("#acceptance")).to_contain_text("1")
        expect(page.locator("#send")).to_have_text("Send")

        counts = list(map(int, page.locator("#origins b").all_inner_texts()))
        assert (sum(counts), counts[0] < 300) == (300, True)
        assert page.locator(".assistant .head, .assistant .copy").count()
        assert float(page.locator("#speed").inner_text()) > 0
        assert page.locator("#costs > *").count()
        assert (page.locator(".user").inner_text(), page.locator("img").count()) == (MARKUP, 0)
        assert (errors, [url for url in requests if not url.startswith(server.url)]) == ([], [])
