"""A model's file that goes missing or is replaced while its server runs, and flags' files that are broken."""

import shutil
from itertools import islice

import pytest
from support import projectors, tiny
from support.projectors import image, in_base64
from support.routers import endless_model, workers
from support.servers import eventually, metric, refusal, serving

ASK = {"prompt": "Hello", "n_predict": 40, "ignore_eos": True, "temperature": 0}


def test_a_file_that_is_missing_for_a_while_steps_nothing_down(models, tmp_path):
    shutil.copytree(models["sidecar"].parent, folder := tmp_path / "model")
    with serving("-m", folder / "tiny.gguf", "--spec-draft-fixed") as server:
        for name in ("tiny.gguf", "mtp-tiny.gguf"):
            (folder / name).rename(tmp_path / name)
            server.worker.kill()
            eventually(lambda name=name: server.log.count(f"/{name}: No such file") >= 2)
            (tmp_path / name).rename(folder / name)
            assert server.post("/completion", **ASK)["timings"]["draft_n_accepted"] > 0
        assert server.get("/props")["paceline"].items() >= {"stepped_down": "", "drafter": "single"}.items()


def test_an_answer_never_goes_on_with_other_weights(tmp_path):
    model = endless_model(tmp_path / "tiny.gguf")
    with serving("-m", model, "-np", 1) as server:
        with server.stream("/completion", **ASK | {"n_predict": -1}) as events:
            list(islice(events, 5))
            tiny.dense(tmp_path / "other.gguf").replace(model)
            server.worker.kill()
            assert "file was replaced" in list(events)[-1]["error"]["message"]
        assert server.post("/completion", **ASK)["tokens_predicted"] == 40


@pytest.mark.parametrize(
    ("name", "tensor", "has_image", "goes_on"),
    [
        ("tiny.gguf", "token_embd.weight", False, False),
        ("lora.gguf", "blk.1.ffn_down.weight.lora_b", False, False),
        ("mmproj.gguf", "mm.2.weight", True, False),
        ("mmproj.gguf", "mm.2.weight", False, True),
    ],
)
def test_an_answer_goes_on_only_with_the_files_that_began_it(
    tmp_path, monkeypatch, name, tensor, has_image, goes_on
):
    monkeypatch.setattr(tiny, "CONTEXT", 2**18)
    flags = ("-m", tiny.dense(tmp_path / "tiny.gguf"), "--lora", tiny.adapter(tmp_path / "lora.gguf"))
    flags += ("--mmproj", projectors.qwen(tmp_path / "mmproj.gguf"), "-np", 1, "--metrics")
    seen = {"prompt_string": "See <__media__>", "multimodal_data": [in_base64(image(1).data)]}
    asked = ASK | {"n_predict": -1} | ({"prompt": seen} if has_image else {})
    with serving(*flags) as server, server.stream("/completion", **asked) as events:
        next(events)
        tiny.retrain(tmp_path / name, tensor)
        server.worker.kill()
        if goes_on:
            eventually(lambda: metric(server, "paceline:resumed_requests_total") == 1)
        else:
            assert "file was replaced" in list(events)[-1]["error"]["message"]


@pytest.mark.parametrize(
    ("write", "route", "asked"),
    [
        (tiny.dense, "/completion", ASK | {"n_predict": 1, "n_probs": 5}),
        (tiny.encoder, "/v1/embeddings", {"input": "Hello"}),
    ],
)
def test_a_mapped_model_that_is_overwritten_is_loaded_again(tmp_path, write, route, asked):
    def result(server):
        reply = server.post(route, **asked)
        return reply.get("completion_probabilities") or reply["data"]

    model, other = write(tmp_path / "tiny.gguf"), write(tmp_path / "other.gguf")
    tiny.retrain(other, "blk.0.ffn_up.weight")
    with serving("-m", other) as server:
        expected = result(server)
    with serving("-m", model) as server:
        first_worker = server.worker.pid
        model.chmod(0o600)
        assert result(server) != expected and server.worker.pid == first_worker
        shutil.copyfile(other, model)
        assert result(server) == expected and server.worker.pid != first_worker


def test_a_saved_slot_names_the_weights_that_made_it(models, tmp_path):
    model = shutil.copy(models["single"], tmp_path / "tiny.gguf")
    with serving("-m", model, "-np", 1, "--slot-save-path", tmp_path) as server:
        server.post("/completion", **ASK)
        tiny.hybrid(tmp_path / "other.gguf").replace(model)
        server.post("/slots/0?action=save", filename="kept")
    with serving("-m", model, "--slot-save-path", tmp_path) as server:
        assert (
            "another model" in server.client.post("/slots/0?action=restore", json={"filename": "kept"}).text
        )


def test_a_save_after_a_sleep_keeps_the_good_file(models, tmp_path):
    flags = ("-np", 1, "--slot-save-path", tmp_path, "--sleep-idle-seconds", 1)
    with serving("-m", models["single"], *flags) as server:
        server.post("/completion", **ASK)
        n_saved = server.post("/slots/0?action=save", filename="kept")["n_saved"]
        eventually(lambda: not workers(server))
        assert "kept was kept" in server.client.post("/slots/0?action=save", json={"filename": "kept"}).text
        assert server.post("/slots/0?action=restore", filename="kept")["n_restored"] == n_saved > 0
        server.post("/slots/0?action=erase")
        assert server.post("/slots/0?action=save", filename="kept")["n_saved"] == 0


@pytest.mark.parametrize(
    ("flag", "text", "words"),
    [
        ("--grammar-file", 'root ::= "a', "line 1 of the grammar needs"),
        ("--grammar-file", "root ::= other", "no rule 'other'"),
        ("--json-schema-file", '{"type": "text"}', "the schema is not valid"),
        ("--chat-template-file", "{{ messages }}\n{% if %}", "valid Jinja (line 2"),
    ],
)
def test_a_broken_file_is_refused_at_the_start(models, tmp_path, flag, text, words):
    (tmp_path / "broken").write_text(text)
    assert words in refusal("-m", models["single"], flag, tmp_path / "broken")
