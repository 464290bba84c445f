"""The requests, by the flags of the servers that get them. Their order matters where one changes a server."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import httpx

KEY = "parity"
MODEL = "model"  # This is its name under the router.
CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"

_Variants = dict[str, dict[str, Any]]  # Each variant's name maps to its fields.


@dataclass(frozen=True)
class Case:
    route: str  # It is a path to post to, or a method and a path.
    about: str = ""
    body: Any = None  # Bytes are sent as they are, and anything else as JSON.
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.route} {self.about}".strip()

    def send(self, client: httpx.Client) -> httpx.Response:
        method, _, path = self.route.rpartition(" ")
        content = self.body if isinstance(self.body, bytes | None) else json.dumps(self.body)
        headers = {"Content-Type": "application/json", **self.headers}
        return client.request(method or "POST", path, content=content, headers=headers)


def _both(route: str, about: str, body: Mapping[str, Any]) -> Iterator[Case]:
    yield Case(route, about, body)
    yield Case(route, f"{about}, streamed", {**body, "stream": True})


# The answers must have the same parts whatever the model says, so limits and grammars decide how they end.
_SHORT = {"max_tokens": 8, "ignore_eos": True}
_TEXT = {"prompt": "The capital of France is", **_SHORT}
_YES = {"grammar": 'root ::= "Yes, it is."'}
_SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris"]}},
    "required": ["city"],
    "additionalProperties": False,
}
_FUNCTION = {"name": "weather", "description": "Look it up", "parameters": _SCHEMA}
_QUESTION = [{"role": "user", "content": "Is it sunny in Paris?"}]
_PLAIN = {"chat_template_kwargs": {"enable_thinking": False}}
_THINKING = {"reasoning_budget_tokens": 4, "chat_template_kwargs": {"enable_thinking": True}}
# llama-server lets the model talk before a required call. With a cached prompt, a near-tie prolongs that.
_ONE_CALL = {"parallel_tool_calls": False, "max_tokens": 100, "cache_prompt": False, **_PLAIN}
_USAGE = {"stream_options": {"include_usage": True}}
_PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACw="


def _completions() -> Iterator[Case]:
    variants: _Variants = {
        "plain": {},
        "to its end": {"ignore_eos": False, "max_tokens": 30, **_YES},
        "stop string": {"ignore_eos": False, "stop": [" is"], "max_tokens": 30, **_YES},
        "schema": {"ignore_eos": False, "max_tokens": 60, "json_schema": _SCHEMA},
        "tokens and text": {"prompt": [504, 3575, " of France"], "return_tokens": True},
        "prompt list": {"prompt": ["One, two,", [504, 3575]]},
        "two choices": {"n": 2},
        "probabilities": {"n_probs": 2},
        "probabilities after sampling": {"n_probs": 2, "post_sampling_probs": True},
        "progress and timings": {"return_progress": True, "timings_per_token": True, "cache_prompt": False},
        "verbose": {"verbose": True},
        "too long": {"prompt": [504] * 5000},
    }
    for route in ("/completion", "/v1/completions"):
        for about, fields in variants.items():
            yield from _both(route, about, _TEXT | fields)
    lazy = {"grammar_lazy": True, "grammar_triggers": [{"type": 2, "value": "Yes"}], "ignore_eos": False}
    rare = {"typical_p": 0.9, "dry_multiplier": 0.5, "xtc_probability": 0.1, "min_keep": 2, "seed": 1}
    native: _Variants = {
        "rare samplers": rare | {"temperature": 0.7, "samplers": ["dry", "typ_p", "xtc", "temperature"]},
        "samplers by letter": {"samplers": "kpt"},
        "values out of range": {"top_p": 7, "min_p": -1, "temperature": -1, "top_k": -1, "mirostat": 9},
        "bias": {"logit_bias": [[504, 1.5], [505, False]], "stop": "never"},
        "lazy grammar": _YES | lazy,
        "chosen fields": {"response_fields": ["content", "timings/prompt_n", "nothing"]},
        "prompt object": {"prompt": {"prompt_string": "Hello"}},
        "nulls": {"stop": None, "seed": None, "unknown": 1},
        "no tokens": {"max_tokens": 0},
        "empty list": {"prompt": []},
        "unknown token": {"prompt": [10**7]},
        "text for a number": {"max_tokens": "many"},
        "bad grammar": {"grammar": "root ::= (", "ignore_eos": False},
        "bad schema": {"json_schema": {"type": "colour"}, "ignore_eos": False},
        "no triggers": _YES | lazy | {"grammar_triggers": []},
        "no breakers": {"dry_sequence_breakers": []},
        "no choices": {"n": 0},
        "negative indent": {"n_indent": -1},
        "more choices than slots": {"n": 3},
        "whole-context penalties": {"repeat_last_n": -1},
        "unknown sampler": {"samplers": ["top_q"]},
        "unknown slot": {"id_slot": 7},
        "unknown adapter": {"lora": [{"id": 3, "scale": 1.0}]},
        "image": {"prompt": {"prompt_string": "<__media__>", "multimodal_data": ["AAAA"]}},
    }
    yield from (Case("/completion", about, _TEXT | fields) for about, fields in native.items())
    yield Case("/completions", "plain", _TEXT)
    yield Case("/v1/completions", "usage, streamed", _TEXT | {"stream": True} | _USAGE)
    yield Case("/v1/completions", "suffix", _TEXT | {"suffix": "."})
    gap = {"input_prefix": "def f():", "input_suffix": "\n", "input_extra": [{"text": "x = 1"}], **_SHORT}
    yield from _both("/infill", "plain", gap)
    yield Case("/infill", "no suffix", {"input_prefix": "a"})
    yield Case("/infill", "excerpt without text", gap | {"input_extra": [{"filename": "a"}]})


def _chats() -> Iterator[Case]:
    ask = {"messages": _QUESTION, **_PLAIN}
    tools = {"tools": [{"type": "function", "function": _FUNCTION}]}
    made = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Paris"}'}}
    called = {"role": "assistant", "content": None, "tool_calls": [made]}
    begun = {"role": "assistant", "content": "It is"}
    for about, fields in _Variants(
        {
            "plain": _SHORT,
            "to its end": _YES | _USAGE,
            "reasoning": _THINKING | {"max_tokens": 16, "ignore_eos": True},
            "schema": {"response_format": {"type": "json_schema", "json_schema": {"schema": _SCHEMA}}},
            "tool call": tools | _ONE_CALL | {"tool_choice": "required"},
            "prefill": _SHORT | {"messages": [*_QUESTION, begun]},
            "two choices": _SHORT | {"n": 2},
            "probabilities": _SHORT | {"logprobs": True, "top_logprobs": 2},
            "progress and timings": _SHORT | {"return_progress": True, "timings_per_token": True},
            "verbose": _SHORT | {"verbose": True},
        }
    ).items():
        yield from _both(CHAT, about, ask | fields)
    result = {"role": "tool", "tool_call_id": "1", "content": "Sunny"}
    for about, fields in _Variants(
        {
            "tool result": tools | {"messages": [*_QUESTION, called, result], "tool_choice": "none"},
            "developer": {"messages": [{"role": "developer", "content": "Be brief"}, *_QUESTION]},
            "late system message": {"messages": [*_QUESTION, {"role": "system", "content": "Be brief"}]},
            "no content": {"messages": [{"role": "user"}]},
            "messages as text": {"messages": "Hello"},
            "unknown part": {"messages": [{"role": "user", "content": [{"type": "poem"}]}]},
            "image": _shown({"type": "image_url", "image_url": {"url": _PIXEL}}),
            "two prefills": {"messages": [*_QUESTION, begun, begun]},
            "prefill with a call": {"messages": [*_QUESTION, called]},
            "grammar with tools": tools | _YES,
            "grammar with schema": _YES | {"json_schema": _SCHEMA},
            "unknown tool choice": tools | {"tool_choice": "maybe"},
            "tool without function": {"tools": [{"type": "function"}]},
            "unknown format": {"response_format": {"type": "xml"}},
            "rivals without logprobs": {"top_logprobs": 2},
            "thinking as text": {"chat_template_kwargs": {"enable_thinking": "no"}},
            "too long": {"messages": [{"role": "user", "content": "1 " * 5000}]},
        }
    ).items():
        yield Case(CHAT, about, ask | _SHORT | fields)
    yield Case("/chat/completions", "plain", ask | _SHORT)
    for route in ("/apply-template", f"{CHAT}/input_tokens", "/chat/completions/input_tokens"):
        yield Case(route, "plain", ask | tools)


def _shown(part: Mapping[str, Any], key: str = "messages") -> dict[str, Any]:
    return {key: [{"role": "user", "content": [part]}]}


def _messages() -> Iterator[Case]:
    ask = {"system": [{"type": "text", "text": "Be brief"}], "messages": _QUESTION, **_PLAIN}
    tools = {"tools": [{"name": "weather", "description": "Look it up", "input_schema": _SCHEMA}]}
    for about, fields in _Variants(
        {
            "plain": {"extra_params": _SHORT},
            "to its end": {"extra_params": _YES},
            "stop string": {"extra_params": _YES, "stop_sequences": [" is"]},
            "reasoning": {"extra_params": _THINKING | {"max_tokens": 16, "ignore_eos": True}},
            "tool call": tools | {"tool_choice": {"type": "any"}, "extra_params": _ONE_CALL},
        }
    ).items():
        yield from _both(MESSAGES, about, ask | fields)
    used = {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Paris"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "Sunny"}]}
    turns = [*_QUESTION, {"role": "assistant", "content": [used]}, {"role": "user", "content": [result]}]
    yield Case(f"{MESSAGES}?beta=true", "tool result", ask | {"messages": turns, "extra_params": _SHORT})
    yield Case(MESSAGES, "image", _shown({"type": "image", "source": {"type": "base64", "data": "AAAA"}}))
    yield Case(f"{MESSAGES}/count_tokens", "plain", ask | tools)


def _responses() -> Iterator[Case]:
    ask = {"instructions": "Be brief", "input": _QUESTION, **_PLAIN}
    tools = {"tools": [{"type": "function", **_FUNCTION}, {"type": "web_search"}]}
    for about, fields in _Variants(
        {
            "cut off": {"max_output_tokens": 8, "ignore_eos": True},
            "to its end": _YES,
            "reasoning": _THINKING | {"text": {"format": {"type": "json_schema", "schema": _SCHEMA}}},
            "tool call": tools | _ONE_CALL | {"tool_choice": "required"},
        }
    ).items():
        yield from _both(RESPONSES, about, ask | fields)
    made = {"type": "function_call", "call_id": "1", "name": "weather", "arguments": '{"city": "Paris"}'}
    result = {"type": "function_call_output", "call_id": "1", "output": "Sunny"}
    yield Case("/responses", "tool result", ask | _YES | {"input": [*_QUESTION, made, result]})
    yield Case(RESPONSES, "stored", ask | {"previous_response_id": "resp_1"})
    yield Case(RESPONSES, "unknown item", {"input": [{"type": "item_reference", "id": "1"}]})
    yield Case(RESPONSES, "image", _shown({"type": "input_image", "image_url": _PIXEL}, "input"))
    yield from (Case(f"{route}/input_tokens", "plain", ask | tools) for route in (RESPONSES, "/responses"))


def _utilities() -> Iterator[Case]:
    yield Case("/tokenize", "plain", {"content": "Hello"})
    yield Case("/tokenize", "pieces", {"content": "Hi 🦩", "with_pieces": True, "add_special": True})
    yield Case("/detokenize", "plain", {"tokens": [504, 3575]})
    routes = ("/completion", "/v1/completions", CHAT, MESSAGES, RESPONSES, "/apply-template", "/tokenize")
    for route in (*routes, "/detokenize", f"{MESSAGES}/count_tokens"):
        yield Case(route, "empty object", {})
        yield Case(route, "not JSON", b'{"prompt": ')
    for route in ("/v1/embeddings", "/embedding", "/v1/rerank", "/props", "/nowhere"):
        yield Case(route, body={"input": "a"})
    yield Case("GET /completion")


def _status() -> Iterator[Case]:
    for path in ("/health", "/v1/health", "/props", "/models", "/v1/models", "/slots", "/metrics"):
        yield Case(f"GET {path}")
    yield Case("GET /lora-adapters")
    yield Case("/lora-adapters", "none", [])
    yield Case("/lora-adapters", "not a list", {})
    yield Case("/completion", "before a save", _TEXT | {"id_slot": 0})
    for action in ("save", "erase", "restore", "mend"):
        yield Case(f"/slots/0?action={action}", body={"filename": "slot.bin"})
    yield Case("/slots/0?action=restore", "missing file", {"filename": "none.bin"})
    yield Case("/slots/0?action=save", "path for a name", {"filename": "folder/slot.bin"})
    yield Case("/slots/7?action=erase", body={})
    yield Case("/slots/first?action=erase", body={})


def _guarded() -> Iterator[Case]:
    cases = [Case(f"GET {path}") for path in ("/health", "/v1/models", "/props", "/slots", "/metrics")]
    cases += [Case("/completion", body=_TEXT), Case("/slots/0?action=erase", body={})]
    for about, headers in {
        "no key": {},
        "wrong key": {"Authorization": "Bearer wrong"},
        "key": {"Authorization": f"Bearer {KEY}"},
        "Anthropic's key": {"X-Api-Key": KEY},
    }.items():
        yield from (replace(case, about=about, headers=headers) for case in cases)
    page = {"Origin": "http://localhost:3000", "Access-Control-Request-Method": "POST"}
    yield Case(f"OPTIONS {CHAT}", "preflight", headers=page)
    yield Case("GET /health", "from a page", headers=page)


def _routed() -> Iterator[Case]:
    named, unknown = {"model": MODEL}, {"model": "unknown"}
    yield from (Case(f"GET {path}", "of a router") for path in ("/health", "/props", "/models", "/v1/models"))
    yield Case("/completion", "no model named", _TEXT)
    yield Case("/completion", "unknown model", _TEXT | unknown)
    yield Case("/completion?autoload=false", "not loaded", _TEXT | named)
    yield Case("/models/unload", "not loaded", named)
    yield from _both("/completion", "routed", _TEXT | named)
    yield from _both(CHAT, "routed", {"messages": _QUESTION} | _SHORT | named)
    yield Case("/tokenize", "routed", {"content": "Hello"} | named)
    yield from (Case(f"GET {path}?model={MODEL}") for path in ("/props", "/slots", "/metrics"))
    yield Case("GET /slots", "no model named")
    yield Case("GET /models", "one loaded")
    yield Case("/models/load", "loaded already", named)
    yield from (Case(f"/models/{action}", "unknown model", unknown) for action in ("load", "unload"))
    yield Case("/models/unload", "loaded", named)


CASES = {
    "open": [*_completions(), *_chats(), *_messages(), *_responses(), *_utilities(), *_status()],
    "guarded": [*_guarded()],
    "router": [*_routed()],
}
