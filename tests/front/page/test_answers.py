"""How an answer is shown, and how it can end."""

import re

from playwright.sync_api import expect
from support import pages, projectors, tiny
from support.pages import ask, dictating, press, send
from support.routers import endless_model
from support.servers import serving

MARKUP = "<img src=x onerror=alert(1)>"
CODE = 'if a < b:\n    print("<b>")\n'


def test_markdown_is_shown_and_html_stays_text(page, server):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(server.url)
    table = "| a | b |\n| - | -: |\n| 1 | 2 |"
    links = "[run](javascript:alert(1)) ![far](http://far.example/a.png)"
    dictating(page, f"- one\n- **two**\n\n```python\n{CODE}```\n\n{MARKUP} {links}\n\n{table}")
    ask(page, MARKUP)
    answer = page.locator(".answer")
    expect(answer.locator("li")).to_have_text(["one", "two"])
    expect(answer.locator("pre code")).to_have_css("font-family", re.compile("monospace"))
    expect(answer.locator("td").last).to_have_css("text-align", "right")
    expect(answer).to_contain_text(MARKUP)
    expect(page.locator(".bubble")).to_have_text(MARKUP)
    assert page.locator("img, a[href^=javascript]").count() == 0
    assert [url for url in requests if not url.startswith(server.url)] == []

    answer.locator("figure").get_by_role("button", name="Copy").click()
    expect(answer.locator("figcaption")).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == CODE


def test_what_the_server_changed_is_shown_as_text_and_kept(page, server):
    page.goto(server.url)
    earlier = {"role": "user", "content": [{"type": "image_url"}, {"type": MARKUP}]}
    later = [{"role": "assistant", "content": "No"}, {"role": "user", "content": "Again"}]
    pages.adding_to_requests(page, messages=[earlier, *later])
    ask(page, "Again")
    for _ in range(2):
        expect(page.locator(".answer .mark")).to_contain_text(
            ["image_url was left out", f"{MARKUP} was left out"]
        )
        page.reload()


def test_code_is_copied_where_plain_http_hides_the_clipboard(page, server):
    page.goto(server.url)
    page.evaluate("window.real = navigator.clipboard; delete Navigator.prototype.clipboard")
    dictating(page, f"```\n{CODE}```")
    ask(page, "Code")
    page.locator("figure").get_by_role("button").click()
    assert page.evaluate("real.readText()") == CODE


def test_tints_cover_whole_words_and_are_off_until_asked_for(page, server):
    page.goto(server.url)
    dictating(page, "**walnut** orchard " * 12)
    ask(page, "Trees")
    tinted = page.locator(".answer span[class]")
    expect(tinted).to_have_count(0)
    page.get_by_label("Tint words").check()
    assert set(tinted.all_inner_texts()) == {"walnut", "orchard"}
    expect(page.locator(".answer strong")).to_have_count(12)
    page.get_by_label("Tint words").uncheck()
    expect(tinted).to_have_count(0)


def test_the_figures_are_those_of_the_open_chats_last_answer(page, server):
    page.goto(server.url)
    expect(page.locator("#setup")).to_contain_text("MTP head and copies")
    pages.set_settings(page, {"Most tokens": 300})
    ask(page, "Go")
    counts = list(map(int, page.locator("#origins dd").all_inner_texts()))
    assert (sum(counts), counts[0] < 300) == (300, True)
    assert all(float(page.locator(one).inner_text()) > 0 for one in ("#speed", "#speedup"))
    expect(page.locator("#costs .bar")).to_have_count(8)
    assert page.locator("#acceptance .bar").count()

    def assert_no_figures():
        expect(page.locator("#speed")).not_to_have_text(re.compile(r"\d"))
        expect(page.locator(".bar")).to_have_count(0)
        expect(page.locator("#origins dd")).to_have_text(["0"] * 5)

    press(page, "New chat")
    assert_no_figures()
    page.go_back()
    expect(page.locator("#costs .bar")).to_have_count(8)
    pages.holding_requests(page)
    send(page, "Again")
    assert_no_figures()


def test_a_full_chat_is_marked_and_offers_a_new_one(page, server):
    page.goto(server.url)
    ask(page, "Short")
    expect(page.locator(".mark")).to_have_text("This answer reached the limit on its length.")
    pages.set_settings(page, {"Most tokens": 1000})
    ask(page, "Long")
    expect(page.locator(".mark").last).to_contain_text("filled the model's context")
    expect(page.get_by_role("button", name="Start a new chat")).to_be_visible()
    ask(page, "Go on")
    expect(page.locator(".mark").last).to_have_text("This chat has filled the model's context.")
    press(page, "Ask in a new chat")
    expect(page.locator(".bubble")).to_have_text(["Go on"])
    expect(page.locator("#chats a")).to_have_text(["Go on", "Short"])


def test_a_refused_question_is_not_sent_again_and_its_error_stays_in_its_chat(page, server):
    page.goto(server.url)
    ask(page, "long " * 200)
    expect(page.locator(".mark.error")).to_contain_text("512")
    assert pages.roles_and_texts(ask(page, "Short")) == [("user", "Short")]
    press(page, "New chat")
    expect(page.locator(".error")).to_have_count(0)


def test_a_double_click_sends_once_and_an_early_stop_keeps_the_question(page, server):
    page.goto(server.url)
    pages.holding_requests(page)
    pages.box(page).fill("First")
    page.get_by_role("button", name="Send").dblclick()
    expect(page.locator(".answer")).to_have_attribute("aria-busy", "true")
    page.get_by_role("link", name="First").click()
    press(page, "Edit")
    page.get_by_label("Edited message").fill("Half an edit")
    press(page, "Stop")
    expect(page.get_by_label("Edited message")).to_have_value("Half an edit")
    press(page, "Cancel")
    expect(page.locator(".bubble")).to_have_text(["First"])
    expect(page.locator(".mark")).to_have_text("You stopped this answer.")
    page.unroute(pages.CHAT)
    assert pages.roles_and_texts(ask(page, "Second")) == [("user", "First\n\nSecond")]


def test_an_answer_that_is_left_keeps_its_text_and_is_marked(page, tmp_path):
    with serving("-m", endless_model(tmp_path / "endless.gguf"), "-np", 1, *pages.LETTERS) as server:
        page.goto(server.url)
        begun = page.locator(".answer").last.locator("> .markdown p")
        send(page, "Stop me")
        expect(begun).to_be_visible()
        press(page, "Stop")
        send(page, "Leave me")
        expect(begun).to_be_visible()
        press(page, "New chat")
        expect(page.locator("#transcript")).to_be_empty()
        page.go_back()
        send(page, "Reload me")
        expect(begun).to_be_visible()
        page.wait_for_timeout(1200)  # An answer is stored each second.
        page.reload()
        expect(page.locator(".mark")).to_contain_text(["stopped", "stopped", "unfinished"])
        expect(page.locator(".answer > .markdown p")).to_have_count(3)


PASTE = """([bytes, name]) => {
  const clipboardData = new DataTransfer();
  clipboardData.items.add(new File([new Uint8Array(bytes)], name, { type: "image/png" }));
  document.activeElement.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
}"""


def test_a_pasted_image_is_kept_and_sent(page, server, tmp_path):
    png = projectors.image(1).data
    page.goto(server.url)
    expect(page.locator("#setup")).not_to_be_empty()
    page.evaluate(PASTE, [list(png), "cat.png"])
    expect(page.get_by_role("alert")).to_have_text("This model takes no images.")

    model = tiny.hybrid(tmp_path / "tiny-Q8_0.gguf", quant=tiny.Q8_0)
    projectors.qwen(tmp_path / "mmproj-tiny-F32.gguf")
    with serving("-m", model, "-n", 9, *pages.LETTERS) as seeing:
        page.goto(seeing.url)
        expect(page.get_by_role("button", name="Image")).to_be_visible()
        page.evaluate(PASTE, [list(b"no picture"), "notes.png"])
        expect(page.get_by_role("alert")).to_contain_text("notes.png is not an image")
        page.evaluate(PASTE, [list(png), "cat.png"])
        page.locator("#image-files").set_input_files(
            {"name": "b.png", "mimeType": "image/png", "buffer": png}
        )
        expect(page.locator("#attachments img")).to_have_count(2)
        page.reload()
        press(page, "Remove this image")
        (message,) = ask(page, "See")["messages"]
        assert message["content"][0]["image_url"]["url"] == projectors.data_url(png)
        expect(page.locator(".bubble img")).to_have_count(1)
        expect(page.locator(".answer > .markdown")).to_have_text(re.compile("^[n-z]{9}"))
