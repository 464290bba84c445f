"""`-hf`, against a stand-in for the hub on loopback."""

import pytest
from support import counting, projectors, tiny
from support.hubs import standing_in
from support.servers import eventually, refusal, serving

from paceline.core.errors import ModelError
from paceline.core.settings import DRAFTERS
from paceline.models.hub import choose_drafter
from paceline.models.names import choose_file


@pytest.fixture
def stand_in(tmp_path):
    """Its model is split, in a folder, with a separate head."""
    (folder := tmp_path / "repo" / "Q8_0").mkdir(parents=True)
    tiny.dense(folder / "tiny-Q8_0.gguf", n_heads=0, tensors_per_part=12)
    tiny.dense(folder.parent / "mtp-tiny.gguf", trunk=False)
    files = {str(one.relative_to(folder.parent)): one.read_bytes() for one in folder.parent.rglob("*.gguf")}
    with standing_in(files) as server:
        yield server


@pytest.fixture
def hub(stand_in, tmp_path):
    """The environment that points at the stand-in."""
    return {
        "HF_ENDPOINT": stand_in.url,
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_CACHE": str(tmp_path / "home" / "hub"),
        "NO_PROXY": "127.0.0.1",
    }


def test_a_model_and_its_head_are_downloaded_and_then_work_offline(hub):
    for flags in ((), ("--offline",)):
        with serving("-hf", "some/model:q8_0", "--spec-draft-fixed", *flags, environment=hub) as server:
            reply = server.post("/completion", prompt="Hello", n_predict=40, ignore_eos=True, temperature=0)
        assert reply["model"] == "some/model:q8_0"
        assert reply["timings"]["draft_n_accepted"] > 0


def test_what_the_hub_lacks_is_named(hub):
    assert "has no Q2_K file. It has: Q8_0/tiny-Q8_0-00001" in refusal(
        "-hf", "some/model:Q2_K", environment=hub
    )
    assert "no repository some/other" in refusal("-hf", "some/other", environment=hub)
    assert "--offline is set" in refusal("-hf", "some/model", "--offline", environment=hub)


def test_a_quantisation_is_matched_whole():
    names = [
        "mmproj-F16.gguf",
        "mtp-m-Q8_0.gguf",
        "m-BF16.gguf",
        "m-IQ4_XS.gguf",
        "m-Q4_K_M.gguf",
        "m-UD-Q4_K_XL.gguf",
    ]
    for quant, expected in (("", "m-Q4_K_M"), ("iq4_xs", "m-IQ4_XS"), ("UD-Q4_K_XL", "m-UD-Q4_K_XL")):
        assert choose_file("a/b", names, quant) == f"{expected}.gguf"
    for quant in ("F16", "Q8_0", "Q4_K", "Q4_XS"):
        with pytest.raises(ModelError, match=f"no {quant} file"):
            choose_file("a/b", names, quant)


def test_a_drafter_is_never_taken_for_the_model():
    names = [f"{kind}-m-Q8_0.gguf" for kind in ("eagle3", "dflash", "DSpark", "mtp")] + [
        "a-long-name-MXFP4.gguf"
    ]
    assert choose_file("a/b", [*names, "m-DFlash-Q8_0.gguf"], "") == names[-1]


def test_a_layer_drafter_is_downloaded_only_when_asked_for_and_then_used(stand_in, hub, tmp_path):
    stand_in.files["dflash-tiny.gguf"] = counting.dflash(tmp_path / "drafter.gguf").read_bytes()
    for flags, modes in (
        ((), ["single"]),
        (("--spec-type", "draft-dflash"), ["dflash"]),
        (("--offline",), ["single", "dflash"]),
        (("-hfd", "some/model", "--spec-type", "draft-dflash"), ["dflash"]),
    ):
        with serving("-hf", "some/model", *flags, environment=hub) as server:
            assert server.get("/props")["paceline"]["drafters"] == modes
            assert ("--spec-type draft-dflash downloads it" in server.log) == (not flags)


def test_a_draft_models_own_drafter_is_not_taken_for_it():
    names = ["eagle3-m-Q8_0.gguf", "m-Q8_0.gguf"]
    assert [choose_drafter("a/b", names, "", sources) for sources in (("eagle3",), DRAFTERS)] == names


def test_a_heads_quantisation_is_matched_whole_too():
    assert choose_drafter("a/b", ["mtp-m-BF16.gguf", "mtp-m-F16.gguf"], "F16", ["head"]) == "mtp-m-F16.gguf"


def test_a_server_is_ready_while_the_hub_has_yet_to_answer(stand_in, hub):
    with serving("-hf", "some/model", environment=hub):
        stand_in.fault = lambda request: stand_in.released.wait()
    with serving("-hf", "some/model", environment=hub | {"HF_HUB_ETAG_TIMEOUT": "3600"}) as server:
        assert server.get("/props")["paceline"]["drafter"] == "single"
        assert "Starting with what is on disk" in server.log


def test_llama_servers_variables_are_obeyed_and_the_usual_cache_is_still_searched(stand_in, hub, tmp_path):
    own = {"LLAMA_CACHE": str(tmp_path / "own"), "MODEL_ENDPOINT": hub["HF_ENDPOINT"] + "/"}
    own |= {"HF_ENDPOINT": hub["HF_ENDPOINT"] + "/nowhere"}
    with serving("-hf", "some/model", environment=hub | own) as server:
        assert server.get("/props")["model_path"].startswith(own["LLAMA_CACHE"])
    (tmp_path / "home").mkdir(exist_ok=True)
    (tmp_path / "own").rename(tmp_path / "home" / "moved")
    stand_in.allowance, moved = 0, {"HF_HUB_CACHE": str(tmp_path / "home" / "moved")}
    with serving("-hf", "some/model", environment=hub | own | moved) as server:
        assert server.get("/props")["model_path"].startswith(moved["HF_HUB_CACHE"])


def test_the_hub_is_asked_only_once(stand_in, hub):
    with serving("-hf", "some/model", "--sleep-idle-seconds", 1, environment=hub) as server:
        n_requests = len(stand_in.requests)
        eventually(lambda: server.get("/props")["is_sleeping"])
        server.post("/completion", prompt="Hello", n_predict=1)
        assert (len(stand_in.requests), server.get("/props")["paceline"]["drafter"]) == (n_requests, "single")


def test_the_repositorys_projector_comes_with_its_model(stand_in, hub, tmp_path):
    stand_in.files["mmproj-F16.gguf"] = projectors.qwen(tmp_path / "projector.gguf").read_bytes()
    for flags, sees in (((), True), (("--no-mmproj",), False), (("--offline",), True)):
        with serving("-hf", "some/model", *flags, environment=hub) as server:
            assert server.get("/props")["modalities"]["vision"] == sees
