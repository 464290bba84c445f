"""What agents match on and send back: error texts, unknown items, images, and Codex's own tools and timer."""

import json

import pytest
from support.servers import eventually, serving
from support.templates import QWEN_XML, template_file

ASK = {"role": "user", "content": "Go"}
LONG = {"role": "user", "content": "x" * 5000}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
PAGE = {"properties": {"page": {"enum": ["index"]}}, "required": ["page"]}
DOCS = {
    "type": "namespace",
    "name": "mcp__docs",
    "tools": [{"type": "function", "name": "open", "parameters": PAGE}],
}
PATCH = {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "definition": "start: /.+/"}}
AT_ONCE = {"reasoning": {"effort": "none"}, "tool_choice": "required", "parallel_tool_calls": False}


@pytest.fixture(scope="module")
def server(models):
    flags = ("--chat-template-file", template_file(QWEN_XML), "--temp", 0, "-np", 1, "-b", 64)
    with serving("-m", models["hybrid"], "-c", 4096, "--rope-scale", 2, *flags) as served:
        yield served


def named_events(server, path, headers=None, **body):
    text = server.client.post(path, json=body | {"stream": True}, headers=headers).raise_for_status().text
    return [
        json.loads(line.removeprefix("data: ")) for line in text.splitlines() if line.startswith("data: ")
    ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": [LONG]}),
        ("/v1/messages", {"messages": [LONG]}),
        ("/v1/responses", {"input": [LONG]}),
        ("/completion", {"prompt": "x" * 5000}),
    ],
)
def test_a_full_context_is_told_in_the_words_that_clients_look_for(server, path, body, stream):
    error = server.client.post(path, json=body | {"stream": stream}).json()["error"]
    n_tokens = error["n_prompt_tokens"]
    assert (error["code"], error["type"]) == (400, "exceed_context_size_error")
    assert f"request ({n_tokens} tokens) exceeds the available context size (4096 tokens)" in error["message"]
    assert f"prompt is too long: {n_tokens} tokens > 4095 maximum" in error["message"]
    assert f"Refused POST {path} with 400: request ({n_tokens} tokens)" in server.log


def test_codex_gets_a_full_context_as_an_event(server):
    events = named_events(server, "/v1/responses", {"originator": "codex_cli_rs"}, input=[LONG])
    (failed,) = (event["response"] for event in events if event["type"] == "response.failed")
    assert failed["error"]["code"] == "context_length_exceeded"


def test_an_image_is_refused_only_in_the_question(server):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "read", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}]}
    showing = {"role": "user", "content": [IMAGE]}
    for messages in ([ASK, call, result], [showing, {"role": "assistant", "content": "No"}, ASK]):
        n_warnings = server.log.count("image was left out")
        assert server.post("/v1/messages", messages=messages, max_tokens=1)["usage"]["output_tokens"] == 1
        assert server.log.count("image was left out") == n_warnings + 1
    error = server.client.post("/v1/messages", json={"messages": [showing]}).json()["error"]
    assert (error["code"], "image input is not supported" in error["message"]) == (501, True)


def test_items_of_every_kind_come_back_in_the_history(server):
    def count(*items):
        return server.post("/v1/responses/input_tokens", input=[ASK, *items, ASK])["input_tokens"]

    def exchange(name, arguments):
        call = {"type": "function_call", "call_id": "a", "name": name, "arguments": json.dumps(arguments)}
        return count(call, {"type": "function_call_output", "call_id": "a", "output": "done"})

    result = {"call_id": "a", "output": "done"}
    custom = {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": "a patch"}
    assert count(custom, result | {"type": "custom_tool_call_output"}) == exchange(
        "apply_patch", {"input": "a patch"}
    )
    within = {"type": "function_call", "call_id": "a", "name": "open", "namespace": "mcp__docs"}
    assert count(within, result | {"type": "function_call_output"}) == exchange("mcp__docs__open", {})
    shell = {"type": "local_shell_call", "call_id": "a", "status": "completed", "action": {"command": ["ls"]}}
    assert count(shell, result | {"type": "local_shell_call_output"}) == exchange(
        "local_shell", {"action": shell["action"]}
    )
    assert count({"type": "compaction", "content": 7}, {"type": "web_search_call", "id": "b"}) == count()


def test_a_tool_in_a_namespace_is_called_by_its_own_name(server):
    (call,) = server.post("/v1/responses", input="Go", tools=[DOCS], **AT_ONCE)["output"]
    assert call.items() >= {"type": "function_call", "name": "open", "namespace": "mcp__docs"}.items()
    assert json.loads(call["arguments"]) == {"page": "index"}


def test_a_custom_tool_gets_free_text(server):
    fields = {
        "input": "Go",
        "tools": [PATCH],
        "max_output_tokens": 90,
        "logit_bias": [[ord("n"), 60]],
        **AT_ONCE,
    }
    events = named_events(server, "/v1/responses", **fields)
    (call,) = events[-1]["response"]["output"]
    assert (call["type"], call["name"], set(call["input"])) == ("custom_tool_call", "apply_patch", {"n"})
    assert [event["input"] for event in events if event["type"].endswith("input.done")] == [call["input"]]


def test_a_long_prefill_sends_real_events_and_reasoning_is_counted(server):
    fields = {"max_output_tokens": 9, "reasoning_budget_tokens": 4, "logit_bias": [[ord("n"), 60]]}
    events = named_events(server, "/v1/responses", input="y" * 3900, sse_ping_interval=1e-3, **fields)
    kinds = [event["type"] for event in events]
    assert (kinds[0], kinds.count("response.created")) == ("response.created", 1)
    assert kinds[: kinds.index("response.output_item.added")].count("response.in_progress") > 2
    assert events[-1]["response"]["usage"]["output_tokens_details"] == {"reasoning_tokens": 4}


def test_a_stop_sequence_is_the_reason(server):
    reply = server.post("/v1/messages", messages=[ASK], stop_sequences=["nn"], logit_bias=[[ord("n"), 60]])
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "nn")


def test_progress_has_timings_and_an_idle_slot_has_no_remainder(server):
    events = server.events(
        "/completion",
        prompt="z" * 200,
        n_predict=5,
        stop=["n"],
        logit_bias=[[ord("n"), 60]],
        return_progress=True,
    )
    progress = [event for event in events if "prompt_progress" in event]
    assert [one["timings"]["prompt_n"] for one in progress] == [
        one["prompt_progress"]["processed"] for one in progress
    ]
    assert server.get("/slots")[0]["next_token"][0]["n_remain"] == -1


def test_a_client_cannot_write_lines_of_its_own_in_the_log(server):
    schema = {"properties": {"a": {"type": "string", "format": "x\n00:00:00 E forged\x1b[2J"}}}
    server.post("/completion", prompt="a", n_predict=1, json_schema=schema)
    eventually(lambda: "forged" in server.log)
    assert "\x1b" not in server.log
    assert "\n00:00:00 E forged" not in server.log


def test_the_log_names_the_format_of_calls(server):
    eventually(lambda: "The format of tool calls: Qwen XML" in server.log)


def test_verbose_adds_the_details_and_a_generic_format_is_explained(models):
    with serving("-m", models["single"], "--verbose", "--alias", "", "--chat-template", "") as served:
        assert "__verbose" in served.post("/v1/chat/completions", messages=[ASK], max_tokens=1)
        eventually(
            lambda: "Tools get a generic format that the model may not know: its template" in served.log
        )
