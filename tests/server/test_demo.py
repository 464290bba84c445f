"""What `make run` serves: real weights, through the official client."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from support.servers import serving

QUESTION = [
    {"role": "user", "content": "What is the capital of France? Then say two things about that city."}
]


@pytest.fixture
def server(demo, flags):
    with serving("-c", 2048, "-t", 0, *flags, environment={"PACELINE_CACHE": str(demo.parent)}) as served:
        yield served


@pytest.mark.parametrize("flags", [[]])
def test_the_openai_client_gets_a_sensible_answer_with_drafts_accepted(server):
    client = openai.OpenAI(
        base_url=f"{server.url}/v1", api_key="none", http_client=httpx.Client(trust_env=False)
    )
    asked = {
        "model": client.models.list().data[0].id,
        "messages": QUESTION,
        "temperature": 0,
        "max_tokens": 60,
    }
    whole = client.chat.completions.create(**asked)
    chunks = list(client.chat.completions.create(**asked, stream=True))
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    for text, timings in ((whole.choices[0].message.content, whole.timings), (streamed, chunks[-1].timings)):
        assert "Paris" in text
        assert timings["draft_n_accepted"] > 0
    assert "this is the demo" in server.log


@pytest.mark.parametrize("flags", [["--spec-draft-fixed", "--spec-draft-n-max", 1, "-ub", 128]])
def test_long_prompts_at_once_keep_their_acceptance(server):
    def acceptance(ask_all):
        timings = [reply["timings"] for reply in ask_all(ask, ("bakery", "harbour", "library"))]
        return sum(t["draft_n_accepted"] for t in timings) / sum(t["draft_n"] for t in timings)

    def ask(place):
        diary = " ".join(f"On day {day} the {place} had {day * 37 % 90} visitors." for day in range(1, 20))
        messages = [{"role": "user", "content": f"{diary}\nWrite a friendly paragraph about the {place}."}]
        return server.post(
            "/v1/chat/completions", messages=messages, temperature=0, max_tokens=48, cache_prompt=False
        )

    with ThreadPoolExecutor(3) as clients:
        together = acceptance(clients.map)
    assert together > 0.25
    assert together == pytest.approx(acceptance(map), abs=0.12)
