"""Tool round trips through the official clients, in each dialect."""

import json
import sys

import anthropic
import openai
import pytest
from support.servers import serving
from support.templates import QWEN_JSON, QWEN_XML, template_file

from paceline.worker.prompt_cache.prefix import FEWEST_WORTH_A_COPY, MARGIN

CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Rome"]}, "days": {"enum": [1, 2]}},
    "required": ["city", "days"],
}
QUESTION = {"role": "user", "content": "Rain?"}
LETTERS = {"logit_bias": [[ord(letter), 60] for letter in "nopq"]}


@pytest.fixture(scope="module")
def server(models):
    """The model's weights are random, so a budget ends its reasoning and the grammar makes its calls."""
    flags = ("--chat-template-file", template_file(QWEN_XML), "--reasoning-budget", 5, "--temp", 0)
    with serving(
        "-m", models["hybrid"], "-c", 4096, "--rope-scale", 2, "--spec-draft-fixed", *flags
    ) as served:
        yield served


@pytest.fixture
def one_slot(models, tmp_path):
    flags = ("--chat-template-file", template_file(QWEN_JSON), "--slot-save-path", tmp_path, "-np", 1)
    with serving("-m", models["hybrid"], "--spec-draft-fixed", *flags) as served:
        yield served


def client(kind, server, path=""):
    direct = sys.modules[kind.__module__].DefaultHttpxClient(trust_env=False)
    return kind(base_url=server.url + path, api_key="none", http_client=direct)


def assert_suits_the_schema(arguments):
    assert arguments.keys() == {"city", "days"}
    assert all(value in CITY["properties"][key]["enum"] for key, value in arguments.items())


def test_chat_completions(server):
    chat = client(openai.OpenAI, server, "/v1").chat.completions
    asked = {
        "model": "any",
        "tools": [{"type": "function", "function": {"name": "rain", "parameters": CITY, "strict": True}}],
        "extra_body": LETTERS,
    }
    calling = {"messages": [QUESTION], "tool_choice": "required", "parallel_tool_calls": False, **asked}
    with chat.stream(**calling) as stream:
        (choice,) = stream.get_final_completion().choices
    (call,), whole = choice.message.tool_calls, chat.create(**calling)
    assert (choice.finish_reason, call.function.name, len(choice.message.reasoning_content)) == (
        "tool_calls",
        "rain",
        5,
    )
    assert_suits_the_schema(json.loads(call.function.arguments))
    assert whole.choices[0].message.tool_calls[0].function.arguments == call.function.arguments
    assert whole.timings["draft_n_accepted"] > 20

    messages = [
        QUESTION,
        choice.message.model_dump(),
        {"role": "tool", "tool_call_id": call.id, "content": "None"},
    ]
    chunks = list(chat.create(messages=messages, stream=True, max_tokens=30, **asked))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert chunks[-1].timings["prompt_n"] < chunks[-1].timings["cache_n"] / 4


def test_anthropic_messages(server):
    messages = client(anthropic.Anthropic, server).beta.messages
    asked = {"model": "any", "tools": [{"name": "rain", "input_schema": CITY}], "extra_body": LETTERS}
    one_call = {"type": "any", "disable_parallel_tool_use": True}
    with messages.stream(messages=[QUESTION], tool_choice=one_call, max_tokens=200, **asked) as stream:
        thinking, call = (reply := stream.get_final_message()).content
    assert (reply.stop_reason, len(thinking.thinking), call.name) == ("tool_use", 5, "rain")
    assert_suits_the_schema(call.input)

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "None"}
    turns = [QUESTION, {"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    with messages.stream(messages=turns, max_tokens=30, **asked) as stream:
        assert "".join(stream.text_stream)
        usage = stream.get_final_message().usage
    n_counted = messages.count_tokens(messages=turns, **asked).input_tokens
    assert n_counted == usage.input_tokens + usage.cache_read_input_tokens


def test_responses(server):
    responses = client(openai.OpenAI, server, "/v1").responses
    tools = [{"type": "function", "name": "rain", "parameters": CITY}, {"type": "web_search"}]
    asked = {"model": "any", "tools": tools, "instructions": "Be brief", "extra_body": LETTERS}
    with responses.stream(
        input="Rain?", tool_choice="required", parallel_tool_calls=False, **asked
    ) as stream:
        reasoning, call = stream.get_final_response().output
    assert (reasoning.type, call.name) == ("reasoning", "rain")
    assert_suits_the_schema(json.loads(call.arguments))

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "None"}
    items = [QUESTION, reasoning.model_dump(), call.model_dump(), result]
    reply = responses.create(input=items, max_output_tokens=30, **asked)
    assert (reply.status, bool(reply.output_text)) == ("incomplete", True)
    assert responses.input_tokens.count(input=items, **asked).input_tokens == reply.usage.input_tokens


def test_a_billing_line_that_changes_does_not_defeat_the_cache(server):
    for code in ("a1", "b2"):
        system = [
            {"type": "text", "text": f"x-anthropic-billing-header: cch={code};"},
            {"type": "text", "text": "Help"},
        ]
        usage = server.post("/v1/messages", system=system, messages=[QUESTION], max_tokens=1)["usage"]
    assert usage["input_tokens"] < FEWEST_WORTH_A_COPY


def test_each_of_ten_turns_runs_only_what_is_new(one_slot):
    """Meanwhile another conversation takes the slot, and a saved slot is restored."""
    messages, timings = [{"role": "system", "content": "You are an agent. " * 30}], []
    fields = {
        "max_tokens": 40,
        "temperature": 1,
        "seed": 1,
        "logit_bias": [[t, 8] for t in b"nopqrstuvwxyz"],
        "ignore_eos": True,
    }
    for turn in range(10):
        messages.append({"role": "user", "content": f"Step {turn}"})
        reply = one_slot.post("/v1/chat/completions", messages=messages, **fields)
        messages.append(reply["choices"][0]["message"])
        timings.append(reply["timings"])
        if turn % 3 == 1:
            one_slot.post("/completion", prompt="Something else entirely. " * 9, n_predict=5)
        elif turn % 3 == 2:
            for action in ("save", "erase", "restore"):
                one_slot.post(f"/slots/0?action={action}", filename="agent")
    lengths = [one["cache_n"] + one["prompt_n"] for one in timings]
    for one, before, now in zip(timings[1:], lengths, lengths[1:], strict=False):
        assert one["prompt_n"] <= now - before + MARGIN
    early, late = (
        sum(t["draft_n_accepted"] for t in half) / sum(t["draft_n"] for t in half)
        for half in (timings[:5], timings[5:])
    )
    assert 0 < late == pytest.approx(early, rel=0.5)


@pytest.mark.parametrize(
    ("path", "body"),
    [("/v1/responses", {"input": "Hi"}), ("/v1/messages", {"messages": [QUESTION], "max_tokens": 9})],
)
def test_every_dialect_takes_max_completion_tokens(server, path, body):
    assert server.post(path, **body, max_completion_tokens=2, **LETTERS)["usage"]["output_tokens"] == 2


def test_blocks_that_hold_only_text_are_text_and_hosted_tools_are_left_out(server):
    def count(*blocks):
        messages = [{"role": "user", "content": list(blocks)}]
        return server.post("/v1/messages/count_tokens", messages=messages)["input_tokens"]

    text = {"type": "text", "text": "Rain"}
    assert count(text, text) == count(
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Rain"}},
        {"type": "search_result", "source": "there", "title": "It", "content": [text]},
        {"type": "server_tool_use", "id": "a", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "a", "content": {"type": "error"}},
    )
