"""Using the page as a person does."""

import json

from playwright.sync_api import expect

LETTERS = ["--ignore-eos", *(word for letter in b"nopqrstuvwxyz" for word in ("-l", f"{letter}+8"))]
CHAT = "**/v1/chat/completions"


def press(page, name):
    """Clicks the last button of this name."""
    page.get_by_role("button", name=name, exact=True).last.click()


def box(page):
    return page.get_by_label("Message", exact=True)


def send(page, text):
    box(page).fill(text)
    box(page).press("Enter")


def ask(page, text):
    """Returns the request's body, once it has been answered."""
    with page.expect_request(CHAT) as sent:
        send(page, text)
    wait_for_the_end(page)
    return sent.value.post_data_json


def wait_for_the_end(page):
    expect(page.get_by_role("button", name="Send")).to_be_enabled()


def adding_to_requests(page, **fields):
    page.route(CHAT, lambda route: route.continue_(post_data=route.request.post_data_json | fields))


def dictating(page, text):
    """Has a grammar make the model answer with this text."""
    grammar = f"root ::= {json.dumps(text)}"
    adding_to_requests(page, grammar=grammar, max_tokens=len(text), ignore_eos=False)


def holding_requests(page):
    """No answer begins until `page.unroute(CHAT)`."""
    page.route(CHAT, lambda route: None)


def set_settings(page, values):
    press(page, "Settings")
    for label, value in values.items():
        page.get_by_label(label).fill(str(value))
    press(page, "Save")


def roles_and_texts(body):
    return [(message["role"], message["content"]) for message in body["messages"]]
