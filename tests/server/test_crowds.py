"""One client's huge request, or a crowd of clients, spoils nothing for the others."""

import asyncio
import json
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from support import tiny
from support.servers import eventually, metric, serving

from paceline.core import limits
from paceline.core.settings import Loading, Placement
from paceline.native import vocabulary
from paceline.native.model import Model

MOST_GROWTH = 300 * 2**20  # Each of these requests took a gigabyte or more.


@pytest.fixture(scope="module")
def server(models):
    with serving("-m", models["quantised"], "-c", 4096, "-np", 2, "--metrics", "--ignore-eos") as served:
        yield served


def peak_bytes(process):
    return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])


@pytest.mark.parametrize(
    ("path", "make", "status", "words"),
    [
        ("/completion", lambda: {"prompt": [5.0] * 10**6}, 400, "'prompt.0'"),
        ("/completion", lambda: {"prompt": "a", "logit_bias": [[1.5, 1]] * 200_000}, 400, "'logit_bias.0"),
        (
            "/v1/chat/completions",
            lambda: {"messages": [{"role": "user", "content": "a"}] * 900_000},
            400,
            str(limits.BODY_OBJECTS),
        ),
        ("/completion", lambda: {"prompt": "a", "other": [0] * 3_000_000}, 400, str(limits.BODY_VALUES)),
        ("/completion", lambda: {"prompt": "word {" * 5_000_000}, 400, "exceeds the available context size"),
        ("/completion", lambda: {"prompt": "word " * 200_000, "n": 128}, 400, "request (1000"),
        ("/completion", lambda: {"prompt": "a", "n_predict": 1100, "n_probs": 1024}, 200, "top_logprobs"),
        (
            "/v1/completions",
            lambda: {"prompt": ["a" * 1000] * 256, "echo": True, "logprobs": 1024, "max_tokens": 0},
            400,
            "score fewer prompts",
        ),
        (
            "/v1/chat/completions",
            lambda: {
                "messages": [{"role": "user", "content": "a"}],
                "n": 128,
                "n_probs": 1024,
                "n_predict": 999,
            },
            400,
            "at most 127 tokens",
        ),
        (
            "/completion",
            lambda: {"prompt": "a", "n_predict": 1, "n": 16, "logit_bias": [[1, 0]] * 50_000},
            200,
            "bias",
        ),
    ],
    ids=[
        "floats",
        "pairs",
        "messages",
        "values",
        "prompt",
        "choices",
        "rivals",
        "scores",
        "answers",
        "biases",
    ],
)
def test_a_huge_request_takes_little_memory(server, path, make, status, words):
    processes = server.process, server.worker
    before = list(map(peak_bytes, processes))
    response = server.client.post(path, json=make())
    assert (response.status_code, words in response.text) == (status, True), response.text[:300]
    assert response.json()
    assert max(peak_bytes(one) - peak for one, peak in zip(processes, before, strict=True)) < MOST_GROWTH


def test_a_short_request_does_not_wait_for_a_long_text_to_be_tokenized(server):
    with ThreadPoolExecutor() as clients:
        before = server.worker.cpu_times().user
        long = clients.submit(server.post, "/tokenize", content="word " * 1_000_000)
        eventually(lambda: server.worker.cpu_times().user > before + 0.1)
        server.post("/completion", prompt="Hello", n_predict=1)
        assert not long.done()
        assert long.result()["tokens"] == list(b"word ") * 1_000_000


def test_banning_every_token_is_the_clients_mistake(server):
    bans = [[token, False] for token in range(tiny.N_VOCAB)]
    error = server.client.post("/completion", json={"prompt": "a", "logit_bias": bans}).json()["error"]
    assert (error["code"], "ban every token" in error["message"]) == (400, True)


def test_a_text_has_the_same_tokens_in_runs(demo, monkeypatch):
    text = Path(vocabulary.__file__).read_text() + "<|im_end|>\n  日本 語, é!\n\n" * 9
    with closing(Model(demo, Loading(), Placement(), with_head=False, is_dry_run=True)) as model:
        whole = model.vocabulary.tokenize((text,), add_special=True)
        monkeypatch.setattr(vocabulary, "_RUN_CHARACTERS", 400)
        assert len(list(model.vocabulary.runs((text,), add_special=True))) > 10
        assert model.vocabulary.tokenize((text,), add_special=True) == whole


async def status_of_raw_request(port, body):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"POST /completion HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(body)}"
    writer.write(f"{head}\r\n\r\n{body}".encode())
    reply = await reader.read()
    writer.close()
    return int(reply.split()[1])


def test_more_clients_than_files_are_answered_and_a_worker_can_still_be_replaced(models):
    def with_few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    async def crowd(server):
        port, body = int(server.url.rpartition(":")[2]), json.dumps({"prompt": "a", "n_predict": 30})
        (worker := server.worker).suspend()
        asking = asyncio.gather(*(status_of_raw_request(port, body) for _ in range(200)))
        await asyncio.to_thread(eventually, lambda: "too many clients" in server.log)
        assert psutil.Process(server.process.pid).num_fds() < 128
        worker.kill()
        return await asking

    with serving("-m", models["quantised"], "--metrics", before_start=with_few_files) as server:
        statuses = asyncio.run(crowd(server))
        assert (set(statuses), statuses.count(200) > 64) == ({200, 503}, True)
        assert metric(server, "paceline:restarts_total") == 1
