"""Drafting as a client sees it."""

import json

import pytest
from support.servers import eventually, metric, serving

from paceline.commands import run

ENDLESS = {"prompt": "Go on", "n_predict": -1, "ignore_eos": True}
FREE_DRAFTS = """
import sys
if "paceline.worker" in sys.orig_argv:
    from paceline.worker.planning.costs import LoadCosts, Prices
    LoadCosts.prices = lambda self: Prices([1] * len(self.verify), [0] * len(self.verify))
"""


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
    assert plan == {"draft_length": 3, "drafter": "single", "reason": "fixed", "why": "the length is fixed"}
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
    """The planner is told that drafts are free, so that the head is used whatever the clock says."""
    (tmp_path / "sitecustomize.py").write_text(FREE_DRAFTS)
    flags = "-m", models["headless"], "-md", models["broken head"], "--metrics"
    with serving(*flags, environment={"PYTHONPATH": str(tmp_path)}) as server:
        assert "paceline:draft_collapses_total 0" in server.client.get("/metrics").text
        server.post("/completion", **ENDLESS | {"n_predict": 400, "seed": 1})
        metrics = server.client.get("/metrics").text
    assert "paceline:draft_collapses_total 1" in metrics
    assert "paceline:draft_collapsed 1" in metrics


def test_the_reply_the_log_the_metrics_and_the_doctor_give_one_speedup(models, capsys):
    with serving("-m", models["single"], "--metrics") as server:
        timings = server.post("/completion", **ENDLESS | {"n_predict": 300, "temperature": 0})["timings"]
        speedup = metric(server, "paceline:draft_speedup")
        seconds = [metric(server, f"paceline:{name}_seconds_total") for name in ("plain_rounds", "rounds")]
        assert f"about {speedup:.2f}x plain decoding" in server.log
        assert run(["doctor", "--url", server.url, "--json"]) == 0
    assert timings["draft_n"]
    assert (timings["draft_speedup"], seconds[0] / seconds[1]) == pytest.approx((speedup, speedup), abs=1e-3)
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert [one["value"] for one in findings if one["topic"] == "speedup"] == [speedup]
