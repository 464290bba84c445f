"""`--sleep-idle-seconds`."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
from support.routers import endless_model, error_of, following, workers
from support.servers import eventually, serving

ASK = {"prompt": "Hello", "n_predict": 40, "ignore_eos": True, "seed": 1}
POLLED = ("/health", "/props", "/models", "/v1/models", "/metrics", "/slots", "/lora-adapters", "/")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return endless_model(tmp_path_factory.mktemp("sleepy") / "tiny.gguf")


@pytest.fixture(scope="module")
def sleepy(model):
    flags = ("-m", model, "-np", 1, "--metrics", "--spec-draft-fixed", "--spec-draft-n-max", 5)
    with serving(*flags, "--sleep-idle-seconds", 1) as served:
        yield served


def poll_until_asleep(server):
    def is_asleep():
        for path in POLLED:
            server.client.get(path).raise_for_status()
        return server.get("/props")["is_sleeping"] and not workers(server)

    eventually(is_asleep)


def n_predicted(server):
    return float(server.client.get("/metrics").text.split("\nllamacpp:tokens_predicted_total ")[1].split()[0])


def test_polling_neither_keeps_it_awake_nor_wakes_it_and_no_process_keeps_a_draft_context(sleepy):
    assert sleepy.post("/completion", **ASK)["timings"]["draft_n_accepted"] > 0
    poll_until_asleep(sleepy)
    n_loads = sleepy.log.count("Ready:")
    poll_until_asleep(sleepy)
    assert (workers(sleepy), sleepy.log.count("Ready:")) == ([], n_loads)


def test_it_wakes_with_the_same_settings_and_its_counters(sleepy):
    before, props = sleepy.post("/completion", **ASK, cache_prompt=False), sleepy.get("/props")
    poll_until_asleep(sleepy)
    count = n_predicted(sleepy)
    with following(sleepy) as events, ThreadPoolExecutor() as pool:
        answers = [pool.submit(sleepy.post, "/completion", **ASK, cache_prompt=False) for _ in range(2)]
        assert [event["data"]["status"] for event in islice(events, 2)] == ["sleeping", "loading"]
        assert sleepy.get("/health") == {"status": "ok"}
        assert next(events)["data"]["status"] == "loaded"
    for after in (answer.result() for answer in answers):
        assert after["content"] == before["content"]
        assert after["timings"]["draft_n"] == before["timings"]["draft_n"] > 0
    woken = sleepy.get("/props")
    for each in (props, woken):
        del each["is_sleeping"], each["paceline"]["costs"]
    assert woken == props
    assert woken["paceline"]["draft_max"] == 5
    assert n_predicted(sleepy) == count + 80 >= 120


def test_an_answer_that_outlasts_the_timer_is_not_cut_short(sleepy):
    with sleepy.stream("/completion", prompt="Hello", ignore_eos=True) as events:
        next(events)
        time.sleep(1.3)
        assert not sleepy.get("/props")["is_sleeping"]
        assert sleepy.get("/slots")[0]["is_processing"]
        assert error_of(sleepy.client.get("/slots?fail_on_no_slot=1"))[0] == 503


def test_a_wake_that_fails_costs_one_request(sleepy, model):
    poll_until_asleep(sleepy)
    away = shutil.move(model, model.with_suffix(".away"))
    try:
        code, _, message = error_of(sleepy.client.post("/completion", json=ASK))
    finally:
        shutil.move(away, model)
    assert (code, "cannot open" in message) == (500, True)
    assert sleepy.post("/tokenize", content="x") == {"tokens": [120]}
