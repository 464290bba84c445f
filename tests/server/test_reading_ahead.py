"""A template that drops a turn's reasoning at the user's next message, and a server that has read that."""

import signal
import time

import pytest
from support import projectors
from support.projectors import data_url, image
from support.routers import endless_model
from support.servers import eventually, metric, serving
from support.templates import QWEN_XML, template_file

PATH = {"type": "object", "properties": {"path": {"enum": ["a", "b"]}}, "required": ["path"]}
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": PATH}}]
COMMIT = {"role": "user", "content": "Ok, commit it"}
# The weights are random: a budget ends the reasoning, and a grammar gives the answer.
ANSWERS = {"tool_choice": "none", "grammar": 'root ::= "It is all done now, and the tests pass."'}
CALLS = {"tool_choice": "required", "parallel_tool_calls": False}
N_NEW = len(COMMIT["content"]) + 25  # with the opening of the answer
FLAGS = (
    *("--chat-template-file", template_file(QWEN_XML), "--reasoning-budget", 5, "--temp", 0, "--metrics"),
    *(word for letter in b"nopq" for word in ("-l", f"{letter}+60")),
)
# Once the user speaks again, the history takes minutes to read.
_GROWING = "{{ 'xy' * 100000 if messages | length > 1 }}{% for m in messages %}{{ m.content }}{% endfor %}"
ENDLESS = "--chat-template", _GROWING, "-c", 2**18, "--metrics"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return endless_model(tmp_path_factory.mktemp("endless") / "tiny.gguf")


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    projector = projectors.qwen(tmp_path_factory.mktemp("projector") / "qwen.gguf")
    with serving("-m", model, "-c", 2**15, "--mmproj", projector, *FLAGS) as served:
        yield served


def turn(task, n_files=14, n_characters=100):
    messages = [{"role": "user", "content": task}]
    for number in range(n_files):
        call = {"id": str(number), "type": "function", "function": {"name": "read", "arguments": "{}"}}
        messages += [
            {"role": "assistant", "content": "", "reasoning_content": "Next file", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": str(number), "content": f"{number % 10}" * n_characters},
        ]
    return messages


def chat(server, messages, fields=ANSWERS, **more):
    reply = server.post("/v1/chat/completions", messages=messages, tools=TOOLS, **fields, **more)
    return reply["choices"][0]["message"], reply["timings"]["prompt_n"]


def n_ahead(server, query=""):
    text = server.client.get(f"/metrics{query}").text
    return float(text.partition("\npaceline:read_ahead_tokens_total ")[2].split()[0])


def after_reading_ahead(server, ask):
    before, reply = n_ahead(server), ask()
    eventually(lambda: n_ahead(server) > before)
    return reply


def test_ok_commit_it_reads_only_itself_and_clients_see_no_request(server):
    messages, before = turn("Fix the bug"), n_ahead(server)
    answer, _ = chat(server, messages)
    names = "prompt_tokens_total", "n_decode_total", "requests_processing"
    seen = server.get("/slots"), [metric(server, f"llamacpp:{name}") for name in names]
    eventually(lambda: n_ahead(server) > before + 1400)
    assert (server.get("/slots"), [metric(server, f"llamacpp:{name}") for name in names]) == seen
    assert chat(server, [*messages, answer, COMMIT])[1] <= N_NEW


def test_a_pause_for_a_tool_reads_the_turn_so_far(server):
    messages, before = turn("Find the bug"), n_ahead(server)
    call, _ = chat(server, messages, CALLS)
    eventually(lambda: n_ahead(server) > before + 1400)
    messages += [call, {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "Found"}]
    before = n_ahead(server)
    answer, n_read = after_reading_ahead(server, lambda: chat(server, messages))
    assert n_read < 100
    assert n_ahead(server) - before < 300
    assert chat(server, [*messages, answer, COMMIT])[1] <= N_NEW


def test_images_and_the_salt_go_with_it(server):
    messages = turn("Look", n_files=3)
    messages[2]["content"] = [{"type": "image_url", "image_url": {"url": data_url(image(1).data)}}]
    answer, _ = after_reading_ahead(server, lambda: chat(server, messages, cache_salt="mine"))
    assert chat(server, [*messages, answer, COMMIT], cache_salt="other", max_tokens=1)[1] > 1000
    assert chat(server, [*messages, answer, COMMIT], cache_salt="mine")[1] <= N_NEW


def test_anthropic_messages(server):
    thought, use = {"type": "thinking", "thinking": "Hm"}, {"type": "tool_use", "id": "a", "name": "read"}
    messages = [
        {"role": "user", "content": "By Messages"},
        {"role": "assistant", "content": [thought, use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "1" * 300}]},
    ]
    fields = {"grammar": ANSWERS["grammar"]}
    streamed = {"messages": messages, "stream": True, **fields}
    after_reading_ahead(server, lambda: server.client.post("/v1/messages", json=streamed))
    messages += [{"role": "assistant", "content": ANSWERS["grammar"].split('"')[1]}, COMMIT]
    assert server.post("/v1/messages", messages=messages, **fields)["usage"]["input_tokens"] <= N_NEW


def test_responses(server):
    items = [
        {"role": "user", "content": "By Responses"},
        {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "2" * 300},
    ]
    fields = {"grammar": ANSWERS["grammar"]}
    reply = after_reading_ahead(server, lambda: server.post("/v1/responses", input=items, **fields))
    usage = server.post("/v1/responses", input=[*items, *reply["output"], COMMIT], **fields)["usage"]
    assert usage["input_tokens"] - usage["input_tokens_details"]["cached_tokens"] <= N_NEW


def has_begun(server):
    """Returns whether the one engine that there is has work, although there is no request."""
    before = engine_seconds(server.worker)
    time.sleep(0.2)
    return engine_seconds(server.worker) > before + 0.03


def engine_seconds(worker):
    """The engine has the main thread. Others tokenize the prompt, before any of it is read."""
    main = next(thread for thread in worker.threads() if thread.id == worker.pid)
    return main.user_time + main.system_time


def test_it_gives_way_goes_on_and_keeps_nothing_awake(model):
    with serving("-m", model, *ENDLESS, "--sleep-idle-seconds", 2) as server:
        server.post("/v1/chat/completions", messages=[COMMIT], **ANSWERS)
        for _ in range(2):
            eventually(lambda: has_begun(server))
            after_reading_ahead(server, lambda: server.post("/completion", prompt="Hello", n_predict=2))
        eventually(lambda: not server.workers)
        assert n_ahead(server) < 200_000


def test_it_gives_way_to_another_model(model, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.gguf").symlink_to(model)
    with serving("--models-dir", tmp_path, *ENDLESS) as server:
        server.post("/v1/chat/completions", model="a", messages=[COMMIT], **ANSWERS)
        eventually(lambda: has_begun(server))
        with server.stream("/completion", model="b", prompt="Hello", ignore_eos=True) as events:
            next(events)
            assert eventually(lambda: n_ahead(server, "?model=a")) < 200_000


def test_a_worker_that_dies_of_it_reads_ahead_no_more(model):
    with serving("-m", model, *ENDLESS) as server:
        server.post("/v1/chat/completions", messages=[COMMIT], **ANSWERS)

        def has_died_in_a_pass():
            eventually(lambda: has_begun(server))
            n_loads = server.log.count("Ready:")
            server.worker.send_signal(signal.SIGKILL)
            eventually(lambda: server.log.count("Ready:") > n_loads)
            server.post("/v1/chat/completions", messages=[COMMIT], **ANSWERS)
            return "--no-read-ahead" in server.log

        eventually(has_died_in_a_pass)
        time.sleep(0.5)
        server.post("/completion", prompt="Hello", n_predict=2)
        assert n_ahead(server) == 0


def test_it_can_be_switched_off(model):
    with serving("-m", model, "-c", 8192, "--no-read-ahead", *FLAGS) as server:
        answer, _ = chat(server, messages := turn("Fix the bug"))
        time.sleep(0.5)
        assert chat(server, [*messages, answer, COMMIT])[1] > 1400
        assert n_ahead(server) == 0
