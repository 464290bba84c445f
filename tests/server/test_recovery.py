"""Workers that freeze, die, or keep dying."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from threading import Barrier

import pytest
from support import tiny
from support.routers import endless_model
from support.servers import COMMAND, eventually, metric, refusal, serving

LETTERS = {"logit_bias": [[letter, 8] for letter in b"nopqrstuvwxyz"], "max_tokens": 1500}
WORD = {"type": "string", "pattern": "^[n-z]{1400}$"}
TOOL = {"function": {"name": "say", "parameters": {"properties": {"word": WORD}, "required": ["word"]}}}
KINDS = [
    {"temperature": 0, "ignore_eos": True, "presence_penalty": 2},
    {"temperature": 1, "seed": 5, "ignore_eos": True, "mirostat": 2, "stop": ["nopqrstu"]},
    {"temperature": 1, "seed": 6, "json_schema": WORD},
    {"temperature": 1, "seed": 7, "tools": [TOOL], "tool_choice": "required"},
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return endless_model(tmp_path_factory.mktemp("long") / "tiny.gguf", quant=tiny.Q8_0)


@pytest.fixture(scope="module")
def server(model):
    with serving(
        "-m", model, "-c", 32768, "--watchdog-seconds", 2, "--metrics", "--spec-draft-fixed"
    ) as served:
        yield served


def streamed(server, fields, midway=lambda: None):
    body = {"messages": [{"role": "user", "content": "Go"}]} | LETTERS | fields
    with server.stream("/v1/chat/completions", **body) as events:
        chunks = list(islice(events, 20))
        midway()
        *chunks, last, _ = *chunks, *events
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    calls = [call["function"] for delta in deltas for call in delta.get("tool_calls", ())]
    assert last["timings"]["draft_n_accepted"]
    return [delta.get("content") for delta in deltas], calls, last["timings"]["predicted_n"]


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL])
def test_four_streams_and_a_queued_one_end_as_if_nothing_had_happened(server, fault):
    expected, before = (
        [streamed(server, fields) for fields in KINDS],
        metric(server, "paceline:resumed_requests_total"),
    )
    all_begun = Barrier(len(KINDS), lambda: server.worker.send_signal(fault))
    with ThreadPoolExecutor(5) as clients:
        answers = clients.map(lambda fields: streamed(server, fields, all_begun.wait), KINDS)
        assert "worker" in eventually(lambda: server.client.get("/health").json().get("error"))["message"]
        queued = clients.submit(streamed, server, KINDS[0])
        assert [*answers, queued.result()] == [*expected, expected[0]]
    assert metric(server, "paceline:resumed_requests_total") - before == 4
    assert (
        metric(server, "paceline:stalls_total")
        == server.log.count("was frozen for")
        >= (fault == signal.SIGSTOP)
    )
    assert "Among its last messages" in server.log
    assert server.get("/props")["paceline"]["stepped_down"] == ""


def test_a_fault_during_prefill(server):
    body = {"prompt": [65, 66, 67] * 8000, "n_predict": 9, "temperature": 0, "cache_prompt": False}
    with server.stream("/completion", **body, return_progress=True) as events:
        next(events)
        server.worker.kill()
        text = "".join(event["content"] for event in events)
    assert "(stage: prefill)" in server.log or "(stage: idle)" in server.log
    assert text == server.post("/completion", **body)["content"]


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL])
def test_a_fault_while_waking(model, fault):
    body = {"prompt": "Go", "n_predict": 9, "temperature": 0}
    with serving("-m", model, "-c", 512, "--watchdog-seconds", 1, "--sleep-idle-seconds", 1) as server:
        expected = server.post("/completion", **body)["content"]
        eventually(lambda: not server.workers)
        with ThreadPoolExecutor() as client:
            reply = client.submit(server.post, "/completion", **body)
            eventually(lambda: server.workers)[0].send_signal(fault)
        assert (reply.result()["content"], "(stage: load)" in server.log) == (expected, True)


@pytest.fixture
def sabotaged(model, tmp_path):
    """Starts a server whose workers run `fault`, a statement, before each pass and each draft."""

    def serve(fault, *flags):
        (tmp_path / "sitecustomize.py").write_text(SABOTAGE.format(fault=fault))
        return serving(
            "-m", model, "-c", 2048, "--metrics", *flags, environment={"PYTHONPATH": str(tmp_path)}
        )

    return serve


SABOTAGE = """
import os, sys
if "paceline.worker" in sys.orig_argv:
    from paceline.worker.engine.engine import Engine
    from paceline.native.library import FOLDER

    def abort():
        from ctypes import CDLL
        CDLL(next(FOLDER.glob("libggml-base.*"))).ggml_abort(b"kernel.c", 7, b"out of luck")

    def spin():
        while True:
            pass

    def before(method):
        def sabotaged(self, *given):
            jobs = [slot.job for slot in self.pool.busy]
            {fault}
            return method(self, *given)
        return sabotaged

    Engine._collect, Engine._request = before(Engine._collect), before(Engine._request)
"""
ASK = {"prompt": "Go", "n_predict": 30, "temperature": 0, "ignore_eos": True}


def test_a_drafter_that_hangs_is_stepped_down_until_it_is_off(sabotaged):
    with sabotaged(
        'if method.__name__ == "_request": spin()', "--watchdog-draft-ms", 500, "--spec-draft-fixed"
    ) as server:
        assert server.post("/completion", **ASK)["tokens_predicted"] == 30
        steps = "--spec-draft-n-max 2 --spec-draft-p-min 0.9 --spec-type none"
        assert server.get("/props")["paceline"]["stepped_down"] == steps
        assert f"To keep all steps, add: {steps}" in server.log
        assert server.log.count("(stage: draft)") == metric(server, "paceline:stalls_total") == 3


def test_a_request_that_keeps_killing_the_worker_fails_alone(sabotaged):
    with sabotaged('if any(job.prompt_text == "Poison" for job in jobs): abort()') as server:
        expected = server.post("/completion", **ASK | {"n_predict": 2000})["content"]
        with server.stream("/completion", **ASK | {"n_predict": 2000}) as events:
            text = next(events)["content"]
            error = server.client.post("/completion", json=ASK | {"prompt": "Poison"}).json()["error"]
            assert text + "".join(event["content"] for event in events) == expected
        assert (error["code"], "this request keeps bringing" in error["message"]) == (500, True)
        assert "Among its last messages: kernel.c:7: out of luck" in server.log
        assert server.post("/completion", **ASK)["tokens_predicted"] == 30


def test_when_nothing_works_it_says_so_and_backs_off(sabotaged):
    with sabotaged("abort()", "--spec-type", "none", "-np", 1, "-ub", 64, "--kernels", "ggml") as server:
        first, second = (server.client.post("/completion", json=ASK).json()["error"] for _ in range(2))
        assert (first["code"], second["code"]) == (500, 503)
        assert "keeps failing under every setting" in server.client.get("/health").json()["error"]["message"]
        assert "No safer setting helps" in server.log


CRASH_IN_A_LOAD = """
import os, signal, sys
if "paceline.worker" in sys.orig_argv:
    from paceline.worker.loading import load

    def sabotaged(files, settings, *others):
        if {condition}:
            os.kill(os.getpid(), signal.SIGSEGV)
        return load_drafters(files, settings, *others)

    load_drafters, load.load_drafters = load.load_drafters, sabotaged
"""


def crashing_if(condition, folder):
    (folder / "sitecustomize.py").write_text(CRASH_IN_A_LOAD.format(condition=condition))
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize(
    ("condition", "steps"),
    [
        ("settings.drafting.is_enabled", "--spec-type none"),
        ("settings.compute.pass_size() > 256", "--spec-type none --batch-size 256"),
    ],
)
def test_a_crash_in_the_first_load_steps_down(model, tmp_path, condition, steps):
    with serving("-m", model, "-c", 512, environment=crashing_if(condition, tmp_path)) as server:
        assert server.get("/props")["paceline"]["stepped_down"] == steps
        server.worker.kill()
        assert server.post("/completion", **ASK)["tokens_predicted"] == 30
        assert server.get("/props")["paceline"]["stepped_down"] == steps


def test_a_first_load_that_crashes_under_every_setting_ends_the_server(model, tmp_path):
    command = [COMMAND, "--port", "0", "-m", model, "-c", "512", "-ub", "64", "--spec-type", "none"]
    environment = os.environ | crashing_if("True", tmp_path)
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (result.returncode, "runs with --kernels ggml" in result.stderr) == (1, True)
    assert "died of signal 11" in result.stderr.splitlines()[-1]


def test_a_file_on_which_libllama_aborts_is_refused_with_no_steps(tmp_path):
    model = tiny.Builder(tmp_path / "odd.gguf", "llama", 1)
    model.out.add_expert_count(2)
    model.out.add_expert_used_count(3)
    model.ends()
    assert "n_expert_used" in refusal("-m", model.finish())


def test_a_short_soak(models):
    amounts = "--minutes 0.1 --requests 100 --faults 6 --kinds 12".split()  # noqa: SIM905
    command = [sys.executable, "-m", "benchmarks.soak", models["quantised"], *amounts, "--disk-mib=1"]
    result = subprocess.run(
        [*command, "--flags=-t 1 --watchdog-seconds 2"], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    assert "6 faults," in result.stdout
    assert re.search("[1-3] faults in mid-write", result.stdout)
    assert "6 restarts" in result.stdout
