"""A client sends its whole history again with each request, so nothing in one may be lost or refused."""

import json
import random

import pytest
from support.servers import serving
from support.templates import EDIT, QWEN_XML, template_file

from paceline.core import limits

ASK = {"role": "user", "content": "Go"}
THOUGHT = "The shed comes first."
CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
CALLING, RESULT = (
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "empty"},
)
USE = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
ITEMS = (
    {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "a", "output": "empty"},
)


@pytest.fixture(scope="module")
def server(models):
    flags = ("--chat-template-file", template_file(QWEN_XML), "--temp", 0, "-n", 9)
    with serving("-m", models["hybrid"], "-c", 4096, "--rope-scale", 2, *flags) as served:
        yield served


def prompt_of(server, *messages):
    return server.post("/apply-template", messages=messages)["prompt"]


def chat_count(server, *messages):
    return server.post("/v1/chat/completions/input_tokens", messages=messages)["input_tokens"]


def messages_count(server, *messages):
    return server.post("/v1/messages/count_tokens", messages=messages)["input_tokens"]


def responses_count(server, *items):
    return server.post("/v1/responses/input_tokens", input=items)["input_tokens"]


def result_block(content="empty", *others):
    return {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "a", "content": content}, *others],
    }


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": THOUGHT},
        {"reasoning": THOUGHT, "reasoning_content": ""},
        {"reasoning": THOUGHT, "reasoning_details": [{"type": "reasoning.text", "text": THOUGHT}]},
        {"reasoning": {"content": THOUGHT}},
        {"reasoning_text": THOUGHT},
        {"thinking": THOUGHT},
        {"reasoning_details": [{"text": THOUGHT[:5]}, {"text": THOUGHT[5:]}, {"data": "encrypted"}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": THOUGHT, "signature": "x"}]},
        {"content": [{"type": "reasoning", "text": THOUGHT}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]}]},
    ],
    ids=lambda fields: str(fields)[:40],
)
def test_reasoning_comes_back_under_any_name_on_every_route(server, fields):
    usual = ASK, CALLING | {"reasoning_content": THOUGHT}, RESULT
    assert THOUGHT in prompt_of(server, ASK, CALLING | fields, RESULT) == prompt_of(server, *usual)
    answer = {"role": "assistant", "content": [], **fields}
    using = answer | {"content": [*answer["content"], USE]}
    n_tokens = chat_count(server, *usual)
    assert messages_count(server, ASK, using, result_block()) == n_tokens
    assert responses_count(server, ASK, answer, *ITEMS) == n_tokens


@pytest.mark.parametrize("field", ["content", "encrypted_content", "summary"])
def test_any_one_field_of_a_reasoning_item_brings_it_back(server, field):
    asked = {"include": ["reasoning.encrypted_content"], "logit_bias": [[ord("n"), 60]]}
    (item,) = server.post("/v1/responses", input="Go", **asked)["output"]
    item["summary"] = [{"type": "summary_text", "text": "n" * 9}]
    n_tokens = responses_count(server, ASK, {"type": "reasoning", field: item[field]}, *ITEMS)
    assert n_tokens == responses_count(server, ASK, *ITEMS) + 9


def test_a_note_after_a_result_keeps_the_reasoning_on_every_route(server):
    text = "<system-reminder>9000 tokens remain</system-reminder>"
    note = {"role": "system", "content": text}
    usual = ASK, CALLING | {"reasoning_content": THOUGHT}, RESULT, note
    assert all(words in prompt_of(server, *usual) for words in (THOUGHT, text))
    using = {"role": "assistant", "content": [{"type": "thinking", "thinking": THOUGHT}, USE]}
    reasoning = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": THOUGHT}]}
    assert {
        messages_count(server, ASK, using, result_block(), note),
        messages_count(server, ASK, using, result_block("empty", {"type": "text", "text": text})),
        responses_count(server, ASK, reasoning, *ITEMS, note | {"role": "developer"}),
    } == {chat_count(server, *usual)}


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ({"rows": 2}, '{"rows": 2}'),
        ({"type": "folder", "name": 5}, '{"type": "folder", "name": 5}'),
        ({"type": "text", "text": "a"}, "a"),
        ([{"type": "text", "text": "a"}, "b", 3], "a\nb\n3"),
        ([1, 2], "[1, 2]"),
        (
            [{"type": "file", "name": "a"}, {"type": "dir"}],
            '[{"type": "file", "name": "a"}, {"type": "dir"}]',
        ),
        ([{"type": "text", "text": "a"}, {"type": "issue", "id": 5}], 'a\n{"type": "issue", "id": 5}'),
        ({"type": "textbox", "label": "a"}, '{"type": "textbox", "label": "a"}'),
        ([{"type": "file", "file": {"file_data": "AAAA"}}], "[file left out: this model cannot read it]"),
        (False, "false"),
        ([], ""),
    ],
    ids=str,
)
def test_a_result_may_be_any_json(server, result, shown):
    assert f"<tool_response>\n{shown}\n</" in prompt_of(server, ASK, CALLING, RESULT | {"content": result})
    assert {
        messages_count(server, ASK, {"role": "assistant", "content": [USE]}, result_block(result)),
        responses_count(server, ASK, ITEMS[0], ITEMS[1] | {"output": result}),
    } == {chat_count(server, ASK, CALLING, RESULT | {"content": shown})}


def test_a_computers_screenshot_is_an_image_and_not_its_base64(server):
    screenshot = {"type": "computer_screenshot", "image_url": "data:image/png;base64," + "AB" * 5000}
    items = [
        {"type": "computer_call", "call_id": "a"},
        {"type": "computer_call_output", "output": screenshot},
    ]
    assert responses_count(server, ASK, *items) < 500


def test_an_agent_may_resume_with_calls_that_have_no_results(server):
    for reply in (
        server.post("/v1/chat/completions", messages=[ASK, CALLING]),
        server.post("/v1/messages", messages=[ASK, {"role": "assistant", "content": [USE]}]),
        server.post("/v1/responses", input=[ASK, ITEMS[0]]),
    ):
        assert "have no results" in reply["warnings"][0]


@pytest.mark.parametrize(
    "broken",
    [
        {"role": "user"},
        {"role": "user", "content": [{"type": "text"}]},
        {"role": "system", "content": [{"type": "image_url", "image_url": "AAAA"}]},
        {"role": "assistant", "tool_calls": [{"id": "a", "function": {"arguments": "{"}}]},
        {"role": "assistant", "content": [USE | {"input": '{"pa'}]},
    ],
    ids=lambda message: str(message)[:50],
)
def test_a_broken_earlier_message_is_no_dead_end(server, broken):
    messages = [ASK, broken, {"role": "assistant", "content": "Well"}, ASK]
    for count in (chat_count, messages_count, responses_count):
        assert count(server, *messages) > count(server, ASK)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (rb"To do: \ud83d", "To do: \ufffd"),
        (rb"\uDE00\ud83d\ude00\ud83d\ud83d\ude00", "\ufffd\U0001f600\ufffd\U0001f600"),
        (rb"\\ud83d\ude00 \\\ud83d", "\\ud83d\ufffd \\\ufffd"),
        (b"cut \xf0\x9f", "cut \ufffd"),
    ],
)
def test_a_broken_character_anywhere_is_replaced(server, written, read):
    def post(path, **body):
        response = server.client.post(path, content=json.dumps(body).encode().replace(b"HERE", written))
        return response.raise_for_status().json()

    result, tool = RESULT | {"content": "HERE", "HERE": 1}, {"name": "look", "description": "HERE"}
    prompt = post("/apply-template", messages=[ASK, CALLING, result], tools=[{"function": tool}])["prompt"]
    assert f"<tool_response>\n{read}\n</" in prompt
    for reply in (
        post("/v1/chat/completions", messages=[ASK, CALLING, result]),
        post("/v1/messages", messages=[ASK, result_block("HERE")], system="HERE"),
        post("/v1/responses", input=[ASK, ITEMS[0], ITEMS[1] | {"output": "HERE"}]),
    ):
        assert "became U+FFFD" in reply["warnings"][0]


def test_half_a_pair_is_replaced_on_the_other_routes(server):
    halved = server.client.post("/tokenize", content=rb'{"content": "a\ud83d"}')
    assert halved.json() == server.post("/tokenize", content="a\ufffd")


def test_files_that_the_model_cannot_read_do_not_count_against_the_limit_on_text(server):
    document = {"type": "document", "source": {"type": "base64", "data": "A" * limits.BODY_BYTES}}
    assert (
        messages_count(server, ASK, {"role": "assistant", "content": [USE]}, result_block([document])) < 500
    )


def test_a_translators_languages_come_from_variables_or_from_a_part(models):
    languages = {"source_lang_code": "de", "target_lang_code": "fr"}
    template = template_file("google-translategemma-4b-it")
    with serving("-m", models["headless"], "--chat-template-file", template) as server:
        in_part = prompt_of(
            server, {"role": "user", "content": [{"type": "text", "text": "Go", **languages}]}
        )
        reply = server.post("/apply-template", messages=[ASK], chat_template_kwargs=languages)
    assert "German (de) to French (fr)" in in_part and reply == {"prompt": in_part}


def shuffled(value, chance, *, keeps_order=False):
    if isinstance(value, list):
        return [shuffled(item, chance) for item in value]
    if not isinstance(value, dict):
        return value
    keys = list(value) if keeps_order else chance.sample(list(value), len(value))
    return {
        key: shuffled(value[key], chance, keeps_order=key == "properties" and not keeps_order) for key in keys
    }


def bodies_with(parameters):
    """One conversation in the words of each API."""
    named, system = {"name": "look", "description": "Looks"}, "Be brief."
    return (
        {
            "messages": [{"role": "system", "content": system}, ASK, CALLING, RESULT],
            "tools": [{"type": "function", "function": named | {"parameters": parameters}}],
        },
        {
            "instructions": system,
            "input": [ASK, *ITEMS],
            "tools": [named | {"type": "function", "parameters": parameters}],
        },
        {
            "system": system,
            "messages": [ASK, {"role": "assistant", "content": [USE]}, result_block()],
            "tools": [named | {"input_schema": parameters}],
        },
    )


def test_neither_the_api_nor_the_order_of_a_schemas_keys_changes_the_prompt(server):
    chance = random.Random(0)
    odd = {"type": "object", "x-b": 1, "x-a": 2, "default": {"b": 1, "a": 2}, "description": "Odd names"}
    whole = EDIT | {"properties": {"type": odd, "properties": odd, **EDIT["properties"]}}
    bodies = [body for _ in range(5) for body in bodies_with(shuffled(whole, chance))]
    (prompt,) = {server.post("/apply-template", **body)["prompt"] for body in bodies}
    assert all(text in prompt for text in ("Be brief.", "<function=look>", "<tool_response>\nempty"))
    shown = json.loads(prompt.partition("<tools>")[2].partition("</tools>")[0])["function"]["parameters"]
    assert shown == whole
    assert list(shown["properties"]) == list(whole["properties"])


def test_a_header_says_that_a_body_is_anthropics_where_nothing_else_does(server):
    body = {"messages": [ASK], "thinking": {"type": "disabled"}}
    told = server.client.post("/apply-template", json=body, headers={"anthropic-version": "2023-06-01"})
    assert told.json()["prompt"].endswith("</think>\n\n")
    assert server.post("/apply-template", **body)["prompt"].endswith("<think>\n")


def test_a_stray_field_does_not_make_a_chat_anthropics(server):
    chat, *_ = bodies_with(EDIT)
    assert server.post("/apply-template", **chat, system="Stray") == server.post("/apply-template", **chat)
