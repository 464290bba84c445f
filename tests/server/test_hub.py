"""`-hf`, against a stand-in for the hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import tiny
from support.servers import refusal, serving

from paceline.core.errors import ModelError
from paceline.models.hub import choose_file


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        files, path = self.server.files, self.path.partition("?")[0]
        if path == "/api/models/some/model/tree/main":
            listing = [
                {"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()
            ]
            body = json.dumps(listing).encode()
        else:
            body = files.get(path.removeprefix("/some/model/resolve/main/"), b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header(*(("X-Repo-Commit", "a" * 40) if body else ("X-Error-Code", "RepoNotFound")))
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    """The environment that points at the hub, whose model is split, in a folder, with a separate head."""
    (folder := tmp_path / "repo" / "Q8_0").mkdir(parents=True)
    tiny.dense(folder / "tiny-Q8_0.gguf", n_heads=0, tensors_per_part=12)
    tiny.dense(folder.parent / "mtp-tiny.gguf", trunk=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {
            str(p.relative_to(folder.parent)): p.read_bytes() for p in folder.parent.rglob("*.gguf")
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "home" / "hub"),
            "NO_PROXY": "127.0.0.1",
        }
        server.shutdown()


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
