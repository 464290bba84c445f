"""OpenAI's predicted outputs."""

import openai
import pytest
from support import reciting
from support.servers import serving

WRITTEN = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
CHAT = {"model": "tiny", "messages": [{"role": "user", "content": "Go"}], "temperature": 0}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    model = reciting.dense(tmp_path_factory.mktemp("model") / "tiny.gguf", "]" + WRITTEN)
    with serving("-m", model, "--spec-draft-fixed", "--spec-draft-n-max", 4) as server:
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")


def counts(usage):
    details = usage.completion_tokens_details
    return details.accepted_prediction_tokens, details.rejected_prediction_tokens


@pytest.mark.parametrize(
    "content", [WRITTEN, [{"type": "text", "text": part} for part in ("ABC", WRITTEN[3:])]]
)
def test_a_right_prediction_is_accepted(client, content):
    """The target picks the first token, and one after each draft of four."""
    reply = client.chat.completions.create(**CHAT, prediction={"type": "content", "content": content})
    assert (reply.choices[0].message.content, counts(reply.usage)) == (WRITTEN, (20, 0))


def test_a_wrong_one_changes_nothing_and_a_stream_counts_all_choices(client):
    *chunks, last = client.chat.completions.create(
        **CHAT,
        prediction={"type": "content", "content": "ABC-+*"},
        n=2,
        stream=True,
        stream_options={"include_usage": True},
    )
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(one.delta.content or "" for one in choices if one.index == 1) == WRITTEN
    assert (counts(last.usage), last.usage.completion_tokens) == ((4, 4), 2 * (len(WRITTEN) + 1))


def test_without_one_there_are_no_counts(client):
    assert client.chat.completions.create(**CHAT).usage.completion_tokens_details is None


@pytest.mark.parametrize("prediction", ["text", {"type": "file", "content": ""}, {"content": [{"text": 1}]}])
def test_a_bad_one_is_named(client, prediction):
    with pytest.raises(openai.BadRequestError, match="prediction"):
        client.chat.completions.create(**CHAT, prediction=prediction)
