"""Keeping chats, and changing them."""

import json

from playwright.sync_api import expect
from support import pages
from support.folders import SAMPLES
from support.pages import CHAT, ask, box, press, roles_and_texts

SAMPLE = SAMPLES / "chat-1.json"


def test_chats_and_unsent_text_outlast_a_reload_and_going_back(page, server):
    page.goto(server.url)
    ask(page, "First")
    answer = page.locator(".answer > .markdown").inner_text()
    box(page).fill("Unsent to the first")
    press(page, "New chat")
    box(page).fill("Unsent to a new one")
    page.reload()
    expect(box(page)).to_have_value("Unsent to a new one")
    page.get_by_role("link", name="First").click()
    page.goto(f"{server.url}/health")
    page.go_back()
    expect(page.locator(".answer > .markdown")).to_have_text(answer)
    expect(box(page)).to_have_value("Unsent to the first")
    assert roles_and_texts(ask(page, "Next")) == [("user", "First"), ("assistant", answer), ("user", "Next")]
    page.reload()
    expect(page.locator(".bubble")).to_have_text(["First", "Next"])
    expect(box(page)).to_have_value("")


def test_a_chat_of_format_1_opens(page, server):
    page.goto(server.url)
    store = "async (chat) => (await import('./store.js')).storedChats.put(chat.id, chat)"
    page.evaluate(store, json.loads(SAMPLE.read_text()))
    page.reload()
    page.get_by_role("link", name="Name a tree.").click()
    expect(page.locator(".answer strong")).to_have_text("walnut")
    expect(page.locator("#acceptance .bar")).to_have_text(["1001", "502"])
    assert ask(page, "More")["messages"][1]["reasoning_content"] == "Any will do."


def test_retrying_or_editing_the_last_turn_replaces_it_and_an_earlier_one_starts_a_new_chat(page, server):
    def edit(index, text):
        page.get_by_role("button", name="Edit").nth(index).click()
        page.get_by_label("Edited message").fill(text)
        press(page, "Ask again")
        pages.wait_for_the_end(page)

    page.goto(server.url)
    ask(page, "One")
    first_time = ask(page, "Two")
    with page.expect_request(CHAT) as sent:
        press(page, "Retry")
    assert sent.value.post_data_json == first_time
    pages.wait_for_the_end(page)
    edit(1, "Deux")
    expect(page.locator(".bubble")).to_have_text(["One", "Deux"])
    edit(0, "Un")
    expect(page.locator(".bubble")).to_have_text(["Un"])
    page.get_by_role("link", name="One").click()
    expect(page.locator(".bubble")).to_have_text(["One", "Deux"])


def test_settings_reach_the_request_and_are_kept(page, server):
    page.goto(server.url)
    expect(page.get_by_label("Top-k")).to_have_attribute("placeholder", "40")
    pages.set_settings(page, {"System prompt": "Be brief.", "Temperature": 0, "Top-p": 7})
    expect(page.get_by_role("dialog")).to_be_visible()
    page.get_by_label("Top-p").fill("0.5")
    press(page, "Save")
    page.reload()
    body = ask(page, "Hello")
    assert roles_and_texts(body) == [("system", "Be brief."), ("user", "Hello")]
    assert (body["temperature"], body["top_p"], "top_k" in body) == (0, 0.5, False)


def test_two_tabs_share_chats_and_one_that_is_deleted_stays_gone(page, server):
    page.goto(server.url)
    ask(page, "Kept")
    (other := page.context.new_page()).goto(page.url)
    ask(other, "From the other tab")
    expect(page.locator(".bubble")).to_have_text(["Kept", "From the other tab"])

    press(page, "New chat")
    pages.holding_requests(page)
    pages.send(page, "Doomed")
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Delete Doomed")
    expect(page.locator("#transcript")).to_be_empty()
    page.reload()
    for tab in (page, other):
        expect(tab.locator("#chats a")).to_have_text(["Kept"])


HOLD_THE_STORE = """() => new Promise((isHeld) => {
  indexedDB.open("paceline:/").onsuccess = ({ target }) => {
    const store = target.result.transaction("chats", "readwrite").objectStore("chats");
    const hold = () => { isHeld(); if (!window.released) store.count().onsuccess = hold; };
    hold();
  };
})"""


def test_other_tabs_hear_of_a_deletion_at_once_and_its_own_shows_it_when_it_is_stored(page, server):
    page.goto(server.url)
    ask(page, "Doomed")
    (other := page.context.new_page()).goto(server.url)
    expect(other.locator("#chats a")).to_have_text(["Doomed"])
    other.evaluate(HOLD_THE_STORE)
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Delete Doomed")
    expect(other.locator("#chats a")).to_have_count(0)
    expect(page.locator("#chats a")).to_have_text(["Doomed"])
    other.evaluate("window.released = true")
    expect(page.locator("#chats a")).to_have_count(0)


def test_the_box_takes_no_text_until_the_page_can_keep_it(page, server):
    page.goto(server.url)
    ask(page, "First")
    page.evaluate(HOLD_THE_STORE)
    (other := page.context.new_page()).goto(server.url)
    expect(box(other)).not_to_be_editable()
    page.evaluate("window.released = true")
    assert roles_and_texts(ask(other, "Second")) == [("user", "Second")]


def test_on_a_phone_the_list_unfolds_and_nothing_scrolls_sideways(page, server):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(server.url)
    pages.dictating(page, "```\n" + "wide " * 40 + "\n```")
    ask(page, "w" * 100)
    assert page.evaluate("[document.body, transcript].map((one) => one.scrollWidth)") == [360, 360]
    press(page, "New chat")
    press(page, "Chats")
    page.locator("#chats a").click()
    expect(page.locator("pre")).to_be_visible()
    expect(page.locator("#chats")).to_be_hidden()
