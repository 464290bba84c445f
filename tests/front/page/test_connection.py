"""Keys, and a server that goes and comes back."""

import shutil

from playwright.sync_api import expect
from support import pages
from support.pages import ask, press, send
from support.routers import endless_model
from support.servers import serving


def test_a_wrong_key_gets_another_try(page, models):
    flags = ("-m", models["single"], "--api-key", "sécret", "--api-prefix", "/llm", "-n", 9, *pages.LETTERS)
    with serving(*flags, wait=False) as server:
        page.goto(f"{server.url}/llm/")
        status, key = page.locator("#connection"), page.get_by_label("API key")
        for wrong in ("wrong", "\u201csécret\u201d"):
            expect(status).to_have_text("This server needs an API key.")
            expect(key).to_be_focused()
            key.fill(wrong)
            key.press("Enter")
            expect(status).to_contain_text("Not accepted")
            page.reload()
        key.fill(" sécret ")
        key.press("Enter")
        expect(page.locator("#setup")).to_contain_text("MTP head")
        expect(pages.box(page)).to_be_focused()
        page.reload()
        ask(page, "Hello")
        expect(page.locator(".mark")).to_contain_text("limit on its length")
        expect(key).to_be_hidden()


def test_the_page_says_that_the_server_is_gone_and_takes_up_the_next_ones_models(page, models, tmp_path):
    status, choices = page.locator("#connection"), page.locator("#model option")
    with serving("-m", endless_model(tmp_path / "endless.gguf"), "-np", 1, *pages.LETTERS) as server:
        page.goto(server.url)
        send(page, "Go on")
        expect(page.locator(".answer > .markdown p")).to_be_visible()
    expect(page.locator(".mark")).to_contain_text("the connection to the server was lost")

    for names in (["ash", "birch"], ["birch", "cedar"]):
        expect(status).to_contain_text("The server is not answering")
        (folder := tmp_path / names[0]).mkdir()
        for name in names:
            shutil.copy(models["single"], folder / f"{name}.gguf")
        with serving(
            "--models-dir", folder, "--port", server.url.rpartition(":")[2], "-n", 9, *pages.LETTERS
        ):
            expect(choices).to_have_text(names)
            expect(status).to_be_empty()
            page.get_by_label("Model").select_option(names[1])
            press(page, "Retry")
            expect(page.locator(".mark")).to_contain_text("limit on its length")
            expect(page.locator("#setup")).to_contain_text(names[1])
