"""What a client may bring, and that nothing it brings is the server's error."""

import json
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
from support.servers import metric, serving

from paceline.core import limits
from paceline.core.errors import UnavailableError
from paceline.core.events import Logprob, Token
from paceline.core.requests import Generate, Sampling
from paceline.core.settings import Settings
from paceline.front.supervisor.lull import Lull
from paceline.front.supervisor.supervisor import Supervisor


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"n": limits.CHOICES + 1}, limits.CHOICES),
        ({"n": 100, "prompt": ["a"] * 3}, limits.ANSWERS),
        ({"stop": ["a"] * 99}, limits.STOP_STRINGS),
        ({"stop": "a" * 999}, limits.STOP_CHARACTERS),
        ({"stop": ["a" * 999]}, limits.STOP_CHARACTERS),
        ({"n_probs": 10**30}, limits.TOP_LOGPROBS),
        ({"logit_bias": [[1, 0]] * (limits.BIASES + 1)}, limits.BIASES),
        ({"grammar": "#" * 2**21}, limits.GRAMMAR_CHARACTERS),
        ({"json_schema": {"title": "a" * 2**21}}, limits.GRAMMAR_CHARACTERS),
        ({"grammar_triggers": [{"type": 1, "value": "a"}] * 99}, limits.TRIGGERS),
        ({"other": json.loads("[" * 300 + "]" * 300)}, 200),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_limit_is_named(server, fields, limit):
    error = server.client.post("/completion", json={"prompt": "a"} | fields).json()["error"]
    assert (error["code"], str(limit) in error["message"]) == (400, True), error


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_that_is_too_large(server, is_chunked):
    pieces = [b" " * 2**20] * 33
    response = server.client.post("/tokenize", content=iter(pieces) if is_chunked else b"".join(pieces))
    assert (response.status_code, str(limits.BODY_BYTES) in response.text) == (413, True)


def test_the_queue_and_unread_output_are_bounded(monkeypatch):
    monkeypatch.setattr(limits, "QUEUE", 1)
    monkeypatch.setattr(limits, "UNREAD", 10)
    supervisor, request = Supervisor(Settings(), Lull()), Generate(("a",), Sampling())
    supervisor._refusal = None
    with supervisor.submit(request) as ticket:
        with pytest.raises(UnavailableError, match="its limit is 1 requests"), supervisor.submit(request):
            pass
        for n_to_read in (0, 1, 1, 0, 0):
            assert not ticket.outcome
            assert len(list(islice(ticket.read_tokens(), n_to_read))) == n_to_read
            supervisor._deliver(ticket, Token(1, "a", top_logprobs=(Logprob(1, b"a", 0),) * 3))
    assert (isinstance(ticket.outcome.error, UnavailableError), supervisor.tickets) == (True, {})


def test_half_a_character_and_a_trigger_without_an_end_bring_nothing_down(server):
    call = {"function": {"name": "f", "arguments": '{"a": "\\ud800"}'}}
    messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "user", "content": "\0"}]
    assert (
        server.post("/v1/chat/completions", messages=messages, max_tokens=1)["usage"]["completion_tokens"]
        == 1
    )
    lazy = {
        "grammar": 'root ::= "a"',
        "grammar_lazy": True,
        "ignore_eos": False,
        "logit_bias": [[ord("x"), 99]],
    }
    triggers = [{"type": 2, "value": r"(x|xx)+\1{2}(?<!x)"}]
    response = server.client.post("/completion", json={"prompt": "a", "grammar_triggers": triggers} | lazy)
    assert "takes too long to match" in response.text
    assert metric(server, "paceline:restarts_total") == 0


def test_schemathesis_finds_no_server_error(models, tmp_path):
    marks = ",".join(f"tokenizer.ggml.fim_{name}_token_id=int:65" for name in ("pre", "suf", "mid"))
    flags = ("-c", 256, "--metrics", "--slot-save-path", tmp_path, "--override-kv", marks)
    (tmp_path / "schemathesis.toml").write_text(CHECKS)
    with serving("-m", models["hybrid"], *flags) as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        options = ["--exclude-path", "/models/sse", "--phases", "fuzzing", "-n", "10", "--seed", "1"]
        result = subprocess.run(
            [*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=600
        )
        assert result.returncode == 0, result.stdout[-5000:]
        assert (
            metric(server, "llamacpp:tokens_predicted_total") > metric(server, "paceline:restarts_total") == 0
        )


CHECKS = """
[checks]
enabled = false
status_code_conformance.enabled = true
"""
