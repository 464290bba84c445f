"""Drafters that read the target's layers, through the real command, and against any llama-server."""

import pytest
from support import counting
from support.engines import prompt
from support.routers import endless_model
from support.servers import COMMAND, eventually, serving

from paceline.tools.sweep.server import start_server

ASK = {"n_predict": 150, "temperature": 0, "ignore_eos": True, "cache_prompt": False}


def test_both_drafters_are_shown_and_come_back_after_a_crash(tmp_path):
    counting.dflash2(tmp_path / "dflash-tiny.gguf")
    with serving(
        "-m", counting.hybrid(tmp_path / "tiny.gguf"), "--spec-type", "draft-mtp,draft-dflash"
    ) as server:
        expected = {"drafter": "single", "drafters": ["single", "dflash2"]}
        assert server.get("/props")["paceline"].items() >= expected.items()
        assert "from a single MTP head and a DFlash2 drafter" in server.log
        before = server.post("/completion", prompt="Hello", **ASK)["content"]
        server.worker.kill()
        assert server.post("/completion", prompt="Hello", **ASK)["content"] == before
        assert server.get("/props")["paceline"].items() >= expected.items()


def test_slots_says_which_drafter_is_at_work(tmp_path):
    flags = ("-md", counting.dspark(tmp_path / "drafter.gguf"), "--spec-draft-fixed", "-np", 1)
    with (
        serving("-m", endless_model(tmp_path / "tiny.gguf"), *flags) as server,
        server.stream("/completion", prompt="Hello", ignore_eos=True),
    ):
        assert eventually(lambda: server.get("/slots")[0].get("plan"))["drafter"] == "dspark"


@pytest.mark.parametrize("target", [counting.dense, counting.hybrid])
@pytest.mark.parametrize("kind", counting.DRAFTERS)
def test_acceptance_is_llama_servers(request, tmp_path, kind, target):
    if not (peer := request.config.getoption("llama_server")):
        pytest.skip("--llama-server names none")
    model, drafter = target(tmp_path / "tiny.gguf"), counting.DRAFTERS[kind](tmp_path / "drafter.gguf")
    flags = f"--spec-type draft-{kind} --spec-draft-n-max 4 --spec-draft-p-min 0 -c 1024 -np 1 -t 1".split()
    shares = []
    for command in ([COMMAND, "--spec-draft-fixed"], [peer]):
        with start_server(command[0], [*command, "-m", str(model), "-md", str(drafter), *flags]) as server:
            bodies = (ASK | {"prompt": prompt(seed, 30)} for seed in range(12))
            timings = [server.client.post("/completion", json=body).json()["timings"] for body in bodies]
        shares.append(
            sum(one["draft_n_accepted"] for one in timings) / sum(one["draft_n"] for one in timings)
        )
    print(f"{kind} on {target.__name__}: {shares[0]:.1%} against {shares[1]:.1%}")
    assert shares[0] == pytest.approx(shares[1], abs=0.03)
    assert shares[0] > 0.2
