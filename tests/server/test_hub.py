"""`-hf`, against a stand-in for the hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import counting, projectors, tiny
from support.servers import eventually, refusal, serving

from paceline.core.errors import ModelError
from paceline.core.settings import DRAFTERS, Source
from paceline.models.hub import choose_file, download_drafter


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.do_HEAD()
        if self.path.endswith(".gguf"):
            body = body[: self.server.allowance]
            self.server.allowance -= len(body)
        self.wfile.write(body)

    def do_HEAD(self):
        files, path = self.server.files, self.path.partition("?")[0]
        if path == "/api/models/some/model/tree/main":
            listing = [
                {"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()
            ]
            body = json.dumps(listing).encode()
        else:
            body = files.get(path.removeprefix("/some/model/resolve/main/"), b"")
        self.server.n_requests += 1
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        self.send_response(206 if start else 200 if body else 404)
        self.send_header("Content-Length", str(len(body) - start))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header(*(("X-Repo-Commit", "a" * 40) if body else ("X-Error-Code", "RepoNotFound")))
        self.end_headers()
        return body[start:]

    def log_message(self, *_):
        pass


@pytest.fixture
def stand_in(tmp_path):
    """Its model is split, in a folder, with a separate head. It breaks off after `allowance` bytes."""
    (folder := tmp_path / "repo" / "Q8_0").mkdir(parents=True)
    tiny.dense(folder / "tiny-Q8_0.gguf", n_heads=0, tensors_per_part=12)
    tiny.dense(folder.parent / "mtp-tiny.gguf", trunk=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {
            str(p.relative_to(folder.parent)): p.read_bytes() for p in folder.parent.rglob("*.gguf")
        }
        server.allowance, server.n_requests = 2**40, 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def hub(stand_in, tmp_path):
    """The environment that points at the stand-in."""
    return {
        "HF_ENDPOINT": f"http://127.0.0.1:{stand_in.server_port}",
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
    assert choose_file("a/b", names, "") == names[-1]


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


def test_a_draft_models_own_drafter_is_not_taken_for_it(monkeypatch):
    names = ["eagle3-m-Q8_0.gguf", "m-Q8_0.gguf"]
    monkeypatch.setattr("paceline.models.hub._list_files", lambda *_: names)
    monkeypatch.setattr("paceline.models.hub._download_parts", lambda repo, name, source: name)
    assert [download_drafter("a/b", Source(), sources) for sources in (("eagle3",), DRAFTERS)] == names


def test_a_heads_quantisation_is_matched_whole_too(monkeypatch):
    monkeypatch.setattr("paceline.models.hub._list_files", lambda *_: ["mtp-m-BF16.gguf", "mtp-m-F16.gguf"])
    monkeypatch.setattr("paceline.models.hub._download_parts", lambda repo, name, source: name)
    assert download_drafter("a/b:F16", Source(), ["head"]) == "mtp-m-F16.gguf"


def test_an_interrupted_download_goes_on_and_leaves_nothing_behind(stand_in, hub, tmp_path):
    stand_in.allowance = 1000
    assert "goes on from where this stopped" in refusal("-hf", "some/model", environment=hub)
    stand_in.allowance = sum(map(len, stand_in.files.values())) - 1000
    with serving("-hf", "some/model", environment=hub):
        blobs = {path.read_bytes() for path in (tmp_path / "home").glob("hub/models--*/blobs/*")}
    assert blobs == set(stand_in.files.values())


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
        n_requests = stand_in.n_requests
        eventually(lambda: server.get("/props")["is_sleeping"])
        server.post("/completion", prompt="Hello", n_predict=1)
        assert (stand_in.n_requests, server.get("/props")["paceline"]["drafter"]) == (n_requests, "single")


def test_the_repositorys_projector_comes_with_its_model(stand_in, hub, tmp_path):
    stand_in.files["mmproj-F16.gguf"] = projectors.qwen(tmp_path / "projector.gguf").read_bytes()
    for flags, sees in ((("--no-mmproj",), False), ((), True), (("--offline",), True)):
        with serving("-hf", "some/model", *flags, environment=hub) as server:
            assert server.get("/props")["modalities"]["vision"] == sees
