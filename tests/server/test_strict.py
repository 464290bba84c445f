"""A reply names what was changed to give it, and nothing that breaks a strict schema is a success."""

import json
from typing import NamedTuple

import pytest
from support.servers import serving
from support.templates import QWEN_XML, template_file

ASK = {"role": "user", "content": "Go"}
BIT = {"type": "integer", "minimum": 0, "maximum": 1}


def having(member):
    return {"type": "object", "properties": {"a": member}, "required": ["a"]}


def distinct(count):
    """No grammar enforces `uniqueItems`. Two bits may differ, and three cannot."""
    return having({"type": "array", "items": BIT, "minItems": count, "maxItems": count, "uniqueItems": True})


@pytest.fixture(scope="module")
def server(models):
    flags = (
        "--chat-template-file",
        template_file(QWEN_XML),
        "--reasoning-budget",
        3,
        "--temp",
        100,
        "-n",
        300,
    )
    with serving("-m", models["hybrid"], "-c", 4096, "--rope-scale", 2, "-np", 1, *flags) as served:
        yield served


class Seen(NamedTuple):
    """What a client has of an answer."""

    is_success: bool
    value: str  # the content, or a call's arguments
    refusal: str
    warnings: list[str]


def events_of(server, path, body):
    text = server.client.post(path, json=body).raise_for_status().text
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]


def chat(server, schema, *, as_call, strict, **body):
    named = {"name": "f", "strict": strict}
    if as_call:
        body |= {"tools": [{"function": named | {"parameters": schema}}], "tool_choice": "required"}
    else:
        body["response_format"] = {"type": "json_schema", "json_schema": named | {"schema": schema}}
    body = {"messages": [ASK], "parallel_tool_calls": False} | body
    path = "/v1/chat/completions"
    chunks = events_of(server, path, body) if body.get("stream") else [server.post(path, **body)]
    pieces = [one["choices"][0].get("delta", one["choices"][0].get("message")) for one in chunks]
    calls = [call["function"]["arguments"] for piece in pieces for call in piece.get("tool_calls", ())]
    value, refusal = ("".join(piece.get(key) or "" for piece in pieces) for key in ("content", "refusal"))
    is_success = chunks[-1]["choices"][0]["finish_reason"] in ("stop", "tool_calls")
    return Seen(is_success, "".join(calls) if as_call else value, refusal, chunks[-1].get("warnings", []))


def responses(server, schema, *, as_call, strict, **body):
    named = {"name": "f", "strict": strict}
    if as_call:
        body |= {"tools": [named | {"type": "function", "parameters": schema}], "tool_choice": "required"}
    else:
        body["text"] = {"format": named | {"type": "json_schema", "schema": schema}}
    body = {"input": body.pop("messages", [ASK]), "parallel_tool_calls": False} | body
    path = "/v1/responses"
    reply = events_of(server, path, body)[-1]["response"] if body.get("stream") else server.post(path, **body)
    parts = [part for item in reply["output"] if item["type"] == "message" for part in item["content"]]
    calls = [item.get("arguments", "") for item in reply["output"]]
    value, refusal = ("".join(part.get(key, "") for part in parts) for key in ("text", "refusal"))
    return Seen(
        reply["status"] == "completed",
        "".join(calls) if as_call else value,
        refusal,
        reply.get("warnings", []),
    )


def messages(server, schema, *, as_call, strict, **body):
    if as_call:
        body["tools"] = [{"name": "f", "strict": strict, "input_schema": schema}]
        body["tool_choice"] = {"type": "any", "disable_parallel_tool_use": True}
    else:
        loose = {} if strict else {"strict": False}
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema, **loose}}
    body = {"messages": [ASK], "max_tokens": 300} | body
    if body.get("stream"):
        *events, last, _ = events_of(server, "/v1/messages", body)
        blocks, reason = [one["delta"] for one in events if "delta" in one], last["delta"]["stop_reason"]
    else:
        last = server.post("/v1/messages", **body)
        blocks, reason = last["content"], last["stop_reason"]
    calls = [json.dumps(one["input"]) if "input" in one else one.get("partial_json", "") for one in blocks]
    text = "".join(one.get("text", "") for one in blocks)
    said, refusal = ("", text) if reason == "refusal" and text.startswith("Refused") else (text, "")
    is_success = reason in ("end_turn", "tool_use", "stop_sequence")
    return Seen(is_success, "".join(calls) if as_call else said, refusal, last.get("warnings", []))


every_route = pytest.mark.parametrize("route", [chat, responses, messages])
either_kind = pytest.mark.parametrize("as_call", [False, True], ids=["answer", "call"])
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@every_route
@either_kind
@either_way
def test_a_loosened_schema_and_a_repair_are_named(server, route, as_call, stream):
    picture = {"role": "user", "content": [{"type": "image"}]}
    history = [picture, {"role": "assistant", "content": "No"}, ASK]
    seen = route(server, distinct(3), as_call=as_call, strict=False, stream=stream, messages=history)
    assert (seen.is_success, len(json.loads(seen.value)["a"])) == (True, 3)
    loosened, repair = seen.warnings
    assert "uniqueItems" in loosened and repair == "content of type image was left out"


@every_route
@either_kind
@either_way
def test_what_cannot_keep_its_strict_schema_is_withheld(server, route, as_call, stream):
    seen = route(server, distinct(3), as_call=as_call, strict=True, stream=stream)
    assert (seen.is_success, seen.value) == (False, "")
    assert "non-unique" in seen.refusal and "non-unique" in seen.warnings[-1]


@every_route
@either_kind
@either_way
def test_the_model_gets_to_correct_itself(server, route, as_call, stream):
    for seed in range(0, 90, 3):
        seen = route(server, distinct(2), as_call=as_call, strict=True, stream=stream, seed=seed)
        assert not seen.is_success or sorted(json.loads(seen.value)["a"]) == [0, 1]
        if seen.is_success and "asked again" in seen.warnings[-1]:
            return
    pytest.fail("no second try succeeded")


@either_kind
def test_a_schema_that_is_enforced_streams_at_once_and_has_no_warning(server, as_call):
    function = {"name": "f", "strict": True, "parameters": having(BIT), "schema": having(BIT)}
    bound = {"response_format": {"type": "json_schema", "json_schema": function}}
    calling = {"tools": [{"function": function}], "tool_choice": "required", "parallel_tool_calls": False}
    *chunks, _ = server.events("/v1/chat/completions", messages=[ASK], **(calling if as_call else bound))
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert sum(bool(delta.get("tool_calls" if as_call else "content")) for delta in deltas) > 2
    assert (
        chunks[-1]["choices"][0]["finish_reason"] in ("stop", "tool_calls") and "warnings" not in chunks[-1]
    )


@either_way
def test_a_string_that_its_format_of_calls_cannot_bind_is_checked(server, stream):
    schema = having({"type": "string", "maxLength": 2})
    asked = {"as_call": True, "stream": stream, "logit_bias": [[ord("n"), 1e4]]}
    loose, strict = (chat(server, schema, strict=strict, **asked) for strict in (False, True))
    assert "maxLength" in loose.warnings[0] and "nnn" in loose.value
    assert (strict.is_success, strict.value) == (False, "")


@either_kind
@either_way
def test_a_stop_string_does_not_make_half_a_value_a_success(server, as_call, stream):
    seen = chat(server, distinct(1), as_call=as_call, strict=True, stream=stream, stop="]")
    assert (seen.is_success, seen.value, "not whole JSON" in seen.refusal) == (False, "", True)


def test_reasoning_in_the_content_and_a_continued_answer_are_no_breach(server):
    asked = {"as_call": False, "strict": True}
    assert chat(server, having(BIT), reasoning_format="none", **asked).is_success
    begun = [ASK, {"role": "assistant", "content": '{"a":'}]
    assert chat(server, having(BIT), messages=begun, **asked).is_success


def test_each_choice_is_judged_alone(server):
    strict = {"type": "json_schema", "json_schema": {"strict": True, "schema": distinct(2)}}
    reply = server.post("/v1/chat/completions", messages=[ASK], response_format=strict, n=6, seed=1)
    kept = [one["message"]["content"] for one in reply["choices"] if one["finish_reason"] == "stop"]
    assert kept and all(sorted(json.loads(text)["a"]) == [0, 1] for text in kept)


def test_a_context_with_no_room_for_another_try_gives_the_refusal(server):
    n_tokens = server.post("/v1/chat/completions/input_tokens", messages=[ASK])["input_tokens"]
    long = {"role": "user", "content": "z" * (4096 - n_tokens - 100)}
    terse = {"logit_bias": [[ord(space), False] for space in "\n\t"], "reasoning_effort": "none"}
    seen = chat(server, distinct(3), as_call=False, strict=True, messages=[long], **terse)
    assert seen.refusal and not any("asked again" in warning for warning in seen.warnings)


@pytest.mark.parametrize("path", ["/completion", "/v1/completions"])
def test_a_completion_names_a_loosened_schema_and_fails_if_that_was_strict(server, path):
    assert "uniqueItems" in server.post(path, prompt="a", json_schema=distinct(3))["warnings"][0]
    strict = {"type": "json_schema", "json_schema": {"strict": True, "schema": distinct(3)}}
    error = server.client.post(path, json={"prompt": "a", "response_format": strict}).json()["error"]
    assert (error["code"], "breaks its strict schema" in error["message"]) == (500, True)
    assert server.events(path, prompt="a", response_format=strict)[-1]["error"]["code"] == 500
