"""Taking a model from a hub that fails in many ways, with a version on disk and without."""

import errno
import hashlib
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from support import projectors, tiny
from support.hubs import PAGE, REPO, standing_in
from support.servers import eventually

from paceline.cli.discovery import cached_models, models_in
from paceline.core.errors import ModelError
from paceline.core.paths import replacing
from paceline.core.settings import Drafting, Source
from paceline.models.hub_cache import files_in
from paceline.models.locate import locate
from paceline.models.repositories import Repositories

NAME = "m-Q8_0.gguf"


@pytest.fixture(scope="module")
def old(models):
    return models["single"].read_bytes()


@pytest.fixture(scope="module")
def new(models):
    return models["chained"].read_bytes()


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr("paceline.models.hub_client._pause", (taken := []).append)
    return taken


@pytest.fixture
def hub(old, tmp_path, monkeypatch, pauses):
    """A start waits for it without end, unless the test is `impatient`."""
    monkeypatch.setattr("paceline.models.repositories.PATIENCE_SECONDS", None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.delenv("LLAMA_CACHE", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with standing_in({NAME: old}) as stand_in:
        monkeypatch.setenv("MODEL_ENDPOINT", stand_in.url)
        yield stand_in


@pytest.fixture
def impatient(hub, monkeypatch):
    monkeypatch.setattr("paceline.models.repositories.PATIENCE_SECONDS", 0.05)


@pytest.fixture
def blobs(tmp_path):
    return tmp_path / "hub" / "models--some--model" / "blobs"


def found(quant="", **source):
    return locate(Source(hf_repo=f"{REPO}:{quant}".rstrip(":"), **source), Drafting(), sees=True)


def start(quant="", **source):
    return found(quant, **source).target.path.read_bytes()


def answering(kind, *reply):
    return lambda request: request.kind == kind and request.answer(*reply)


FAULTS = {
    "503 for the list": (answering("list", 503), "503"),
    "429 for the facts": (answering("HEAD", 429), "429"),
    "500 for the file": (answering("GET", 500), "500"),
    "a page for the list": (answering("list", 200, PAGE), "sign-in page"),
    "other JSON for the list": (answering("list", 200, b'{"error": 1}'), "no list of files"),
    "a page for the facts": (answering("HEAD", 200, PAGE), "sign-in page"),
    "a page for the file": (answering("GET", 200, PAGE), "sign-in page"),
    "another file": (answering("GET", 200, b"GGUF" * 10**6), "damaged"),
    "a dropped connection": (lambda request: True, "connection broke"),
    "a redirect to itself": (
        lambda request: request.answer(302, b"", {"Location": request.path}),
        "redirects",
    ),
    "a removed repository": (answering("list", 404, b"", {"X-Error-Code": "RepoNotFound"}), "no repository"),
    "an emptied repository": (answering("list", 200, b"[]"), "no GGUF model"),
    "a gate": (answering("HEAD", 403, b"", {"X-Error-Code": "GatedRepo"}), "gated"),
    "a wait of a day": (answering("GET", 429, b"", {"Retry-After": 86400}), "86400 s"),
}


@pytest.mark.parametrize(("fault", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_and_stops_only_a_start_with_nothing_on_disk(hub, old, new, caplog, fault, cause):
    usual, hub.fault = hub.fault, fault
    with pytest.raises(ModelError, match=cause):
        start()
    hub.fault = usual
    assert start() == old
    hub.files[NAME], hub.fault = new, fault
    assert (start(), start("Q8_0"), start(hf_file=NAME)) == (old, old, old)
    assert cause in caplog.text
    hub.fault = usual
    assert start() == start(offline=True) == new


def test_a_hub_that_is_out_of_reach_is_not_tried_again(hub, old, monkeypatch, pauses, caplog):
    start()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MODEL_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert (start(), pauses, caplog.text.count("out of reach")) == (old, [], 1)


@pytest.mark.parametrize("kind", ["list", "HEAD", "GET"])
def test_what_is_slow_to_come_is_there_for_the_next_start(hub, impatient, old, new, tmp_path, kind):
    start()
    hub.files |= {NAME: new, "mmproj-F16.gguf": projectors.qwen(tmp_path / "projector.gguf").read_bytes()}
    hub.fault = lambda request: request.kind == kind and not hub.released.wait()
    assert ((files := found()).target.path.read_bytes(), files.projector) == (old, None)
    hub.released.set()
    eventually(lambda: found(offline=True).projector)
    assert start(offline=True) == new


def test_a_first_download_waits_for_all_that_comes_with_the_model(hub, impatient, tmp_path):
    hub.files["mmproj-F16.gguf"] = projectors.qwen(tmp_path / "projector.gguf").read_bytes()
    hub.fault = lambda request: "mmproj" in request.path and hub.released.wait(0.1)
    assert found().projector.name == "mmproj-F16.gguf"


def test_every_quantisation_outlives_new_commits(hub, old, new):
    start("Q8_0")
    hub.files["m-Q2_K.gguf"] = new
    start("Q2_K")
    assert (start("Q8_0", offline=True), start("Q2_K", offline=True)) == (old, new)
    hub.requests.clear()
    assert (start("Q8_0"), start("Q2_K", offline=True)) == (old, new)
    assert "GET" not in dict(hub.requests)


def test_a_bare_name_gets_the_usual_quantisation_or_else_what_is_on_disk(hub, old, new):
    hub.files = {"m-Q2_K.gguf": old}
    start()
    hub.files["m-Q4_K_M.gguf"], hub.allowance = new, 0
    assert start() == old
    hub.allowance = len(new)
    assert start() == new
    hub.files["m-Q8_0.gguf"], hub.allowance = old + b"longer", 2**40
    start("Q8_0")
    assert start(offline=True) == new


def test_a_bare_name_does_not_wait_for_a_more_usual_quantisation(hub, impatient, old, new):
    start()
    hub.files["m-Q4_K_M.gguf"] = new
    hub.fault = lambda request: request.kind == "GET" and not hub.released.wait()
    assert start() == old
    hub.released.set()
    eventually(lambda: start(offline=True) == new)


def test_a_drafter_that_does_not_come_costs_only_itself(hub, caplog):
    hub.files["dflash-m.gguf"] = PAGE
    assert not locate(Source(hf_repo=REPO), Drafting(sources=("dflash",))).drafters
    assert "sign-in page" in caplog.text


def test_a_renamed_file_is_a_newer_version(hub, new):
    start()
    hub.files = {"m-revised-Q8_0.gguf": new}
    assert start("Q8_0") == start("Q8_0", offline=True) == new


def test_a_newer_version_that_does_not_open_is_passed_over(hub, old, new):
    start()
    hub.files[NAME] = new[:-100]
    assert start() == start(offline=True) == old


def test_a_split_model_is_never_made_of_two_versions(hub, tmp_path):
    def version(window):
        tiny.dense(tmp_path / NAME, tensors_per_part=12, window=window)
        return {path.name: path.read_bytes() for path in tmp_path.glob("m-*.gguf")}

    hub.files = version(32)
    before = found().target.path
    hub.files = version(64)
    hub.files[last := max(hub.files)] += b"changed"
    hub.fault = lambda request: request.kind == "GET" and last in request.path
    assert found().target.path == found(offline=True).target.path == before


def test_a_cache_that_cannot_be_written_still_serves(hub, old, new, monkeypatch, caplog):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    start()
    monkeypatch.setattr(os, "mkdir", refuse)
    assert (start(), caplog.text) == (old, "")
    hub.files |= {NAME: new, "m-Q2_K.gguf": new}
    assert start() == old
    with pytest.raises(ModelError, match=r"cannot write to .*: Read-only file system"):
        start("Q2_K")


def test_a_cache_with_no_links_has_the_files_themselves(hub, old, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(Path, "symlink_to", refuse)
    assert start() == start() == old
    assert hub.requests.count(("GET", f"/{REPO}/resolve/main/{NAME}")) == 1


def test_a_page_with_a_files_facts_is_not_cached(hub, blobs):
    hub.files[NAME] = PAGE
    with pytest.raises(ModelError, match="sign-in page"):
        start()
    assert not list(blobs.iterdir())


@pytest.mark.parametrize("damage", [lambda data: PAGE.ljust(len(data)), lambda data: data[:-100]])
def test_a_damaged_file_in_the_cache_is_downloaded_again(hub, old, damage):
    found().target.path.write_bytes(damage(old))
    assert start() == old


@pytest.mark.parametrize("kind", ["list", "HEAD", "GET"])
@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [(503, {}, 0.5), (429, {"Retry-After": 7}, 7), (429, {"RateLimit": '"resolvers";r=0;t=55'}, 55)],
)
def test_a_busy_hub_is_asked_again_when_it_says(hub, old, pauses, kind, status, headers, seconds):
    hub.fault = lambda request: not pauses and answering(kind, status, b"", headers)(request)
    assert (start(), pauses) == (old, [seconds])


def test_a_revoked_token_is_named_and_never_shown(hub, old, caplog):
    hub.fault = lambda request: "Authorization" in request.headers and request.answer(401)
    with pytest.raises(ModelError, match="refuses the token"):
        start(hf_token="hf_secret")
    start()
    assert start(hf_token="hf_secret") == start(hf_token="hf_secret\n") == old
    assert ("refuses the token" in caplog.text, "hf_secret" in caplog.text) == (True, False)


@pytest.mark.parametrize("obeys_ranges", [True, False])
def test_an_interrupted_download_goes_on_and_leaves_others_files_alone(hub, old, blobs, obeys_ranges):
    blob = blobs / hashlib.sha256(old).hexdigest()
    blobs.mkdir(parents=True)
    for path in (
        theirs := [blob.with_suffix(one) for one in (".incomplete", ".partial", ".downloadInProgress")]
    ):
        path.write_text("Theirs")
    usual, hub.allowance, hub.obeys_ranges = hub.fault, 1000, obeys_ranges
    for hub.fault in (usual, answering("GET", 200, PAGE)):
        with pytest.raises(ModelError, match="goes on from where this stopped"):
            start()
    hub.fault, hub.allowance = usual, len(old) - 1000 * obeys_ranges
    assert start() == old
    assert {path: path.read_bytes() for path in blobs.iterdir()} == {blob: old} | dict.fromkeys(
        theirs, b"Theirs"
    )


def test_starts_at_the_same_time_get_the_same_file(hub, old, blobs):
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(start, [""] * 4)) == {old}
    assert len(list(blobs.iterdir())) == 1


def test_a_file_that_another_start_is_writing_is_not_listed(hub, old):
    snapshot = found().target.path.parent
    with replacing(snapshot / "another-Q4_0.gguf") as unfinished:
        unfinished.write_bytes(old)
        assert files_in(snapshot) == [NAME]
        assert len(models_in(snapshot)) == len(cached_models()) == 1


def test_a_paged_list_and_a_store_behind_a_redirect_which_gets_no_token(hub, old):
    facts = {
        "X-Repo-Commit": "a" * 40,
        "X-Linked-Size": len(old),
        "X-Linked-Etag": hashlib.sha256(old).hexdigest(),
    }

    def as_the_hub(request):
        if request.kind != "list":
            return request.answer(302, b"", facts | {"Location": f"{store.url}/signed"})
        link = {"Link": f'<{hub.url}{request.path}&cursor=2>; rel="next"'}
        return "cursor" not in request.path and request.answer(200, b"[]", link)

    with standing_in({}) as store:
        hub.fault = as_the_hub
        store.fault = lambda request: request.answer(400 if "Authorization" in request.headers else 200, old)
        assert start(hf_token="hf_secret") == old


def test_a_name_cannot_lead_out_of_the_cache(hub):
    hub.fault = answering("list", 200, json.dumps([{"type": "file", "path": f"../../{NAME}"}]).encode())
    with pytest.raises(ModelError, match="no name of a file"):
        start()


def test_the_hubs_own_client_reads_the_cache(hub, tmp_path):
    path, cache = found().target.path, tmp_path / "hub"
    assert huggingface_hub.try_to_load_from_cache(REPO, NAME, cache) == str(path)
    assert not huggingface_hub.scan_cache_dir(cache).warnings


def test_a_huge_file_comes_through_the_hubs_own_client(hub, old, monkeypatch):
    monkeypatch.setattr("paceline.models.downloads.constants", SimpleNamespace(MAX_HTTP_DOWNLOAD_SIZE=1))
    assert start() == start(offline=True) == old
    assert ("GET", f"/{REPO}/resolve/{hub.commit}/{NAME}") in hub.requests


def test_a_checkpoints_files_come_once_and_into_one_folder(hub):
    hub.files = {"config.json": b"{}", "model.safetensors": PAGE}
    with pytest.raises(ModelError, match="sign-in page"):
        Repositories(Source()).together(REPO, list(hub.files))
    hub.files["model.safetensors"] = b"weights"
    folder = Repositories(Source()).together(REPO, list(hub.files))
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == hub.files
    hub.requests.clear()
    assert (Repositories(Source()).together(REPO, list(hub.files)), hub.requests) == (folder, [])
