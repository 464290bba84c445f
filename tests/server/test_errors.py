"""Bad input gets one clear message."""

import json
import socket

import pytest
from support import tiny
from support.servers import refusal

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    ("path", "body", "code", "message"),
    [
        ("/completion", b'{"prompt": "Hel', 400, "not valid JSON: EOF while parsing"),
        ("/completion", b"", 400, "not valid JSON"),
        ("/completion", b'{"prompt": "\xff"}', 400, "not valid JSON"),
        ("/completion", b'{"prompt": "\\ud800', 400, "not valid JSON"),
        ("/completion", b"[" * 100_000, 400, "limit of 200 levels"),
        ("/completion", b"[]", 400, "must be a JSON object"),
        (
            "/completion",
            b'{"prompt": "a", "temperature": NaN}',
            400,
            "'temperature': Input should be a finite",
        ),
        ("/completion", {}, 400, "'prompt': Field required"),
        ("/completion", {"prompt": 5}, 400, "'prompt': "),
        ("/completion", {"prompt": []}, 400, "the prompt is empty"),
        ("/completion", {"prompt": [1, 99999]}, 400, "token 99999 is not in the vocabulary"),
        ("/completion", {"prompt": [-1], "stream": True}, 400, "token -1 is not in the vocabulary"),
        (
            "/completion",
            {"prompt": "a", "n_predict": "many"},
            400,
            "'n_predict': Input should be a valid integer",
        ),
        (
            "/completion",
            {"prompt": "a", "repeat_penalty": 0},
            400,
            "'repeat_penalty': Input should be greater",
        ),
        ("/completion", {"prompt": ["a", [99999]], "stream": True}, 400, "token 99999 is not"),
        ("/completion", {"prompt": {"prompt_string": "a", "multimodal_data": ["AA"]}}, 501, "a projector"),
        ("/completion", {"prompt": "a", "n": 0}, 400, "'n': Input should be greater"),
        (
            "/completion",
            {"prompt": "a", "samplers": ["top_q"]},
            400,
            "'samplers': there is no sampler 'top_q'",
        ),
        ("/completion", {"prompt": "a", "dry_sequence_breakers": []}, 400, "'dry_sequence_breakers': "),
        ("/completion", {"prompt": "a", "lora": [{"id": 0, "scale": 1}]}, 400, "there is no adapter 0"),
        ("/completion", {"prompt": "a", "grammar": 'root ::= "a"', "grammar_lazy": True}, 400, "needs 'gr"),
        ("/completion", {"prompt": "a", "grammar": "x", "json_schema": {"type": "null"}}, 400, "not both"),
        ("/completion", {"prompt": "a", "reasoning_budget_tokens": 5}, 400, "needs 'reasoning_budget_start"),
        ("/v1/completions", {"prompt": "a", "suffix": "b"}, 501, "'suffix' is not supported"),
        (
            "/v1/completions",
            {"prompt": "a", "echo": True, "logprobs": 1, "post_sampling_probs": True},
            400,
            "not sampled",
        ),
        ("/infill", {"input_prefix": "a", "input_suffix": "b"}, 501, "no token for the prefix"),
        (CHAT, {"messages": []}, 400, "'messages': List should have at least 1 item"),
        (CHAT, {"messages": [{"content": "a"}]}, 400, "'messages.0.role': Field required"),
        (CHAT, {"messages": [{"role": "user"}]}, 400, "needs 'content'"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 501, "'image_url'"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "poem"}]}]}, 400, "'poem'"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "text"}]}]}, 400, "needs its text"),
        (CHAT, {"messages": HELLO, "modalities": ["text", "audio"]}, 501, "'modalities'"),
        (CHAT, {"messages": HELLO, "functions": [{"name": "f"}]}, 501, "'functions'"),
        (CHAT, {"messages": HELLO, "tools": [{"function": {}}]}, 400, "'tools.0.function.name': Field req"),
        (CHAT, {"messages": HELLO, "response_format": {"type": "xml"}}, 400, "'response_format.type'"),
        ("/v1/messages", {}, 400, "'messages': Field required"),
        ("/v1/messages", {"messages": HELLO, "n": 2}, 400, "'n' must be 1"),
        ("/v1/messages", {"messages": [{"role": "user", "content": [{"type": "image"}]}]}, 501, "'image'"),
        ("/v1/messages", {"messages": [{"role": "user", "content": []}]}, 400, "no message to answer"),
        ("/v1/responses", {"input": []}, 400, "no message to answer"),
        ("/v1/responses", {"input": [{"content": "a"}]}, 400, "needs a 'role'"),
        ("/v1/responses", {"input": [{"type": "item_reference"}]}, 400, "no message to answer"),
        ("/v1/responses", {"input": "a", "previous_response_id": "resp_1"}, 400, "are not stored"),
        ("/v1/responses", {"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, 501, "image"),
        (CHAT, {"messages": HELLO, "top_logprobs": 2}, 400, "needs 'logprobs'"),
        ("/detokenize", {"tokens": [99999]}, 400, "not in the vocabulary"),
        ("/nowhere", {}, 404, "POST /nowhere"),
        ("/health", {}, 404, "POST /health"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_is_told_what_is_wrong(server, path, body, code, message):
    response = server.client.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == response.json()["error"]["code"] == code
    assert message in response.json()["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_over_the_context_is_given_both_sizes(server, stream):
    response = server.client.post("/completion", json={"prompt": [65] * 600, "stream": stream})
    expected = {"code": 400, "type": "exceed_context_size_error", "n_prompt_tokens": 600, "n_ctx": 512}
    assert response.status_code == 400
    assert response.json()["error"].items() >= expected.items()


def test_harmless_differences_in_a_body_change_nothing(server):
    clean = {"prompt": "Hello", "n_predict": 9}
    untidy = clean | {"stop": None, "seed": None, "n": 1, "tools": [], "user": "x", "model": "any"}
    content = b"\xef\xbb\xbf" + json.dumps(untidy, indent=1).replace("\n", "\r\n").encode()
    form = {"content-type": "application/x-www-form-urlencoded"}
    reply = server.client.post("/completion", content=content, headers=form).json()
    assert reply["content"] == server.post("/completion", **clean)["content"]


@pytest.mark.parametrize(
    "fields",
    [
        {"top_k": 10**30, "n_probs": 1000, "repeat_last_n": 10**30, "seed": -(10**30)},
        {"temperature": 1e308, "top_k": -5, "top_p": 0, "min_p": 7},
        {"temperature": 1e-308, "top_k": 0, "top_p": 1e308, "min_p": -1},
        {"repeat_penalty": 1e-308, "presence_penalty": -1e308, "logit_bias": [[5, 1e308], [5, 1e308]]},
    ],
    ids=str,
)
def test_extreme_settings_still_get_an_answer(server, fields):
    reply = server.post("/completion", **{"prompt": "Hello", "n_predict": 6, "temperature": 1} | fields)
    assert reply["tokens_predicted"] == 6


def test_a_missing_model(tmp_path):
    assert f"cannot open {tmp_path / 'no.gguf'}: No such file" in refusal("-m", tmp_path / "no.gguf")
    assert "Is a directory" in refusal("-m", tmp_path)


def test_a_file_that_is_not_gguf(tmp_path):
    (path := tmp_path / "page.gguf").write_text("<html>Sign in</html>")
    assert "is not a GGUF file" in refusal("-m", path)


@pytest.mark.parametrize("length", [4, 1000, -1000])
def test_a_model_that_is_cut_short(models, tmp_path, length):
    (path := tmp_path / "short.gguf").write_bytes(models["single"].read_bytes()[:length])
    assert "is cut short" in refusal("-m", path)


def test_a_model_that_libllama_refuses(tmp_path):
    model = tiny.Builder(tmp_path / "odd.gguf", "made-up", 1)
    model.ends()
    assert "unknown model architecture: 'made-up'" in refusal("-m", model.finish())


def test_a_head_that_does_not_fit(models, tmp_path):
    wide = tiny.dense(tmp_path / "wide.gguf", trunk=False, width=96)
    assert "its hidden width is 96, not 64" in refusal("-m", models["headless"], "-md", wide)
    assert "its architecture is mimo2, not qwen35" in refusal("-m", models["hybrid"], "-md", wide)
    assert "has no MTP head" in refusal(
        "-m", models["hybrid"], "-md", models["headless"], "--spec-type", "mtp"
    )
    assert "is only an MTP head" in refusal("-m", wide)


def test_a_port_in_use(models):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} on 127.0.0.1 is in use" in refusal("-m", models["single"], "--port", port)


def test_settings_that_libllama_refuses(models):
    assert "flash_attn" in refusal("-m", models["single"], "-fa", "off", "-ctv", "q8_0")
