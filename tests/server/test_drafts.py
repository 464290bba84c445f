"""Drafting as a client sees it."""

import json

import pytest
from support.servers import eventually, serving

ENDLESS = {"prompt": "Go on", "n_predict": -1, "ignore_eos": True}


@pytest.mark.parametrize("fields", [{"speculative": {"n_max": 1}}, {"speculative.n_max": 1}])
def test_a_request_lowers_the_cap(server, fields):
    timings = server.post("/completion", prompt="Count", n_predict=61, **fields)["timings"]
    assert 0 < timings["draft_n_accepted"] < timings["draft_n"]
    assert timings["draft_n"] + timings["draft_n_accepted"] in (59, 60)


@pytest.mark.parametrize("wish", [{"n_max": -1}, {"n_min": "many"}, {"p_min": 2}])
def test_a_bad_limit_is_named(server, wish):
    response = server.client.post("/completion", json={"prompt": "Count", "speculative": wish})
    assert (response.status_code, f"speculative.{next(iter(wish))}" in response.text) == (400, True)


def test_slots_show_the_plan(server):
    with server.stream("/completion", **ENDLESS, id_slot=0):
        plan = eventually(lambda: server.get("/slots")[0].get("plan"))
    assert plan == {"draft_length": 3, "reason": "fixed", "why": "the length is fixed"}
    eventually(lambda: not server.get("/slots")[0]["is_processing"])


def test_the_limits_outlive_a_worker(models):
    """What one worker derives, such as a cap of one draft for each chained head, is not passed on."""
    with serving("-m", models["chained"], "--spec-draft-n-max", 7, "--spec-draft-window", 64) as server:
        before, worker = server.get("/props"), server.worker
        worker.kill()
        eventually(lambda: server.log.count("Ready:") == 2)
        assert server.get("/props") == before
        assert before["paceline"]["draft_max"] == 7


def test_a_collapse_is_counted(models, tmp_path):
    """The stored costs make steps free, so that the head is used whatever the clock says."""
    flags, cache = ("-m", models["headless"], "-md", models["broken head"]), {"PACELINE_CACHE": str(tmp_path)}
    with serving(*flags, environment=cache):
        (path,) = tmp_path.glob("costs/*")
    stored = json.loads(path.read_text())
    stored["curves"][0]["step_ms"] = 1e-6
    path.write_text(json.dumps(stored))
    with serving(*flags, "--metrics", environment=cache) as server:
        assert "paceline:draft_collapses_total 0" in server.client.get("/metrics").text
        server.post("/completion", **ENDLESS | {"n_predict": 400, "seed": 1})
        metrics = server.client.get("/metrics").text
    assert "paceline:draft_collapses_total 1" in metrics
    assert "paceline:draft_collapsed 1" in metrics
