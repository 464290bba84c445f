"""Flags and fields beyond plain generation."""

import pytest
from support import remote, tiny
from support.servers import refusal, serving

HELLO = [{"role": "user", "content": "Hello"}]


def test_report_as_command_and_request(models, tmp_path):
    flags = (
        "--ctx-size 1024 --cache-type-k q8_0 --cache-type-v q8_0 -ngl 99 --spec-type draft-mtp "
        "--spec-draft-n-max 2 --no-ui"
    )
    with serving(
        "--model", models["hybrid"], *flags.split(), "--log-file", tmp_path / "log", "--mlock"
    ) as server:
        body = {"prompt": "Once", "max_tokens": 256, "temperature": 0.0, "speculative": {"n_max": 2}}
        assert server.post("/v1/completions", **body)["usage"]["completion_tokens"] > 0
        assert server.get("/props")["paceline"]["drafter"] == "single"
        assert server.client.get("/").status_code == 404
    assert all(
        line in (tmp_path / "log").read_text() for line in ("finds no GPU", "Memory on CPU", "Request 0")
    )


def test_an_rpc_worker_gives_the_same_answer(server, models, tmp_path):
    body = {"prompt": "Hello", "n_predict": 12, "temperature": 0, "ignore_eos": True}
    with (
        remote.rpc_worker(tmp_path) as address,
        serving("-m", models["quantised"], "--rpc", address, "--spec-draft-fixed") as far,
    ):
        reply = far.post("/completion", **body)
        assert far.get("/props")["paceline"]["memory"]["RPC0"]["weights"] > 0
    assert reply["content"] == server.post("/completion", **body)["content"]
    assert reply["timings"]["draft_n_accepted"] > 0
    assert f"there is no RPC worker at {address}" in refusal("-m", models["quantised"], "--rpc", address)


@pytest.fixture(scope="module")
def other(models, tmp_path_factory):
    marks = ",".join(
        f"tokenizer.ggml.fim_{name}_token_id=int:{ord(name[0].upper())}" for name in ("pre", "suf", "mid")
    )
    adapter = tiny.adapter(tmp_path_factory.mktemp("lora") / "lora.gguf")
    flags = (
        "--override-kv",
        marks,
        "--chat-template",
        "gemma",
        "--lora",
        adapter,
        "--temp",
        0,
        "--ignore-eos",
        "--cache-reuse",
        32,
    )
    with serving(
        "-m",
        models["single"],
        *flags,
        environment={"LLAMA_ARG_N_PREDICT": "20", "LLAMA_ARG_PROPS": "", "LLAMA_ARG_DEFRAG_THOLD": "9"},
    ) as served:
        yield served


def test_variables_are_read_and_an_ignored_one_is_warned_of_once(other):
    assert other.post("/completion", prompt="a")["tokens_predicted"] == 20
    assert other.log.count("Ignoring LLAMA_ARG_DEFRAG_THOLD") == 1


def test_infill(other):
    reply = other.post(
        "/infill", input_prefix="x = ", input_suffix=";", prompt="1", input_extra=[{"text": "y"}]
    )
    assert reply["prompt"].endswith("Px = 1S;M")


def test_an_editor_that_drops_its_oldest_excerpt_reads_only_the_newest(other):
    def n_read(first, **fields):
        excerpts = [{"text": letter * 60} for letter in "stuvwxyz"[first : first + 4]]
        asked = {"input_prefix": "x = ", "input_suffix": ";", "input_extra": excerpts, "n_predict": 1}
        return other.post("/infill", **asked, **fields)["timings"]["prompt_n"]

    assert n_read(0) > 300 and n_read(1) < 100 and n_read(2, n_cache_reuse=0) > 300


def test_one_of_libllamas_templates(other):
    prompt = other.post("/apply-template", messages=[*HELLO, {"role": "assistant", "content": "Hi"}])[
        "prompt"
    ]
    assert prompt == "<start_of_turn>user\nHello<end_of_turn>\n<start_of_turn>model\nHi"
    refused = other.client.post(
        "/v1/chat/completions", json={"messages": HELLO, "tools": [{"function": {"name": "f"}}]}
    )
    assert "tools need a Jinja template" in refused.json()["error"]["message"]


def test_an_adapter_is_scaled_for_one_request_or_for_all(other):
    def text(**fields):
        return other.post("/completion", prompt="Hello", **fields)["content"]

    on, off = text(), text(lora=[{"id": 0, "scale": 0}])
    other.client.post("/lora-adapters", json=[]).raise_for_status()
    assert on != off == text()
    assert other.get("/lora-adapters")[0]["scale"] == 0


def test_several_prompts_and_choices(server):
    reply = server.post(
        "/v1/completions", prompt=["One", [65, 66]], n=2, max_tokens=20, temperature=2, seed=1
    )
    assert [choice["index"] for choice in reply["choices"]] == [0, 1, 2, 3]
    assert len({choice["text"] for choice in reply["choices"]}) == 4
    assert (reply["usage"]["completion_tokens"], reply["usage"]["prompt_tokens"]) == (80, 6)


def test_progress_and_timings_in_a_stream(server):
    fields = {"return_progress": True, "timings_per_token": True, "cache_prompt": False}
    events = server.events("/completion", prompt=[65] * 90, n_predict=9, **fields)
    assert [event["prompt_progress"]["processed"] for event in events if "prompt_progress" in event][-1] == 90
    assert [event["timings"]["predicted_n"] for event in events if "timings" in event] == [*range(10), 9]


def test_a_stream_that_waits_gets_pings(server):
    body = {"prompt": "a", "n_predict": 200, "stream": True, "sse_ping_interval": 1e-4, "id_slot": 0, "n": 3}
    assert "\n\n:\n\n" in "\n\n" + server.client.post("/completion", json=body).text


@pytest.mark.parametrize("path", ["/v1/embeddings", "/v1/rerank", "/v1/audio/transcriptions"])
def test_what_is_not_offered_says_so(server, path):
    assert server.client.post(path, json={"input": "a"}).json()["error"]["type"] == "not_supported_error"


def test_infill_trims_a_long_file_to_leave_room_for_the_answer(other):
    reply = other.post("/infill", input_prefix="x = " * 900, input_suffix="y = " * 900)
    assert reply["tokens_predicted"] == 20
