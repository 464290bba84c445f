"""Streamed Responses through openai-node, which builds the response from the events and throws at a gap."""

import json
import shutil
import subprocess
from itertools import groupby
from pathlib import Path

import pytest
from support.servers import serving
from support.templates import QWEN_XML, template_file

CLIENT = "openai@6.49.0"  # later major versions need a newer Node than Debian 12 has
RAIN = {"properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
ONE_CALL = {"tool_choice": "required", "parallel_tool_calls": False}


@pytest.fixture(scope="module")
def streamed(models, tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    folder = tmp_path_factory.mktemp("node")
    subprocess.run(
        ["npm", "install", "--prefix", folder, "--no-audit", "--ignore-scripts", CLIENT], check=True
    )
    script = shutil.copy(Path(__file__).parents[1] / "support" / "responses_stream.mjs", folder)

    def stream(**fields):
        body = {"model": "any", "input": "Rain?", "logit_bias": [[ord("n"), 60]], **fields}
        done = subprocess.run(["node", script, f"{server.url}/v1", json.dumps(body)], capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        printed = json.loads(done.stdout)
        return [event["type"].removeprefix("response.") for event in printed["events"]], printed["response"]

    flags = ("--chat-template-file", template_file(QWEN_XML), "--reasoning-budget", 5, "--temp", 0)
    with serving("-m", models["hybrid"], "-c", 4096, "--rope-scale", 2, *flags) as server:
        yield stream


def test_reasoning_and_text_each_have_a_part(streamed):
    kinds, response = streamed(max_output_tokens=30)

    def item(text):
        inner = "content_part.added", f"{text}.delta", f"{text}.done", "content_part.done"
        return "output_item.added", *inner, "output_item.done"

    expected = ["created", "in_progress", *item("reasoning_text"), *item("output_text"), "completed"]
    assert [kind for kind, _ in groupby(kinds)] == expected
    reasoning, message = response["output"]
    assert (reasoning["content"][0]["text"], set(response["output_text"])) == ("nnnnn", {"n"})
    assert (reasoning["status"], message["status"]) == ("completed", "incomplete")


def test_a_call_follows_its_reasoning(streamed):
    tool = {"type": "function", "name": "rain", "parameters": RAIN, "strict": True}
    _, response = streamed(tools=[tool], **ONE_CALL)
    assert response["output"][1]["parsed_arguments"] == {"city": "Oslo"}


def test_a_call_that_breaks_its_strict_schema_is_a_refusal(streamed):
    tool = {"type": "function", "name": "rain", "parameters": RAIN | {"not": RAIN}, "strict": True}
    kinds, response = streamed(tools=[tool], **ONE_CALL)
    assert (response["status"], response["output"][-1]["content"][0]["type"]) == ("incomplete", "refusal")
    assert "function_call_arguments.delta" not in kinds


def test_a_ping_in_mid_answer_keeps_what_the_client_has_built(streamed):
    tool = {"type": "custom", "name": "patch"}
    kinds, response = streamed(tools=[tool], max_output_tokens=300, sse_ping_interval=1e-6, **ONE_CALL)
    assert (
        "in_progress" in kinds[kinds.index("output_item.done") : kinds.index("custom_tool_call_input.delta")]
    )
    assert set(response["output"][1]["input"]) == {"n"}
