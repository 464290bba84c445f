"""A saved slot's raw state is used only under the identity that made it. Else its tokens are run again."""

import shutil
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import psutil
import pytest
from support import projectors, tiny
from support.engines import distributions, manage, prompt, request, running

from paceline.core.owners import Owner
from paceline.core.settings import Adapter
from paceline.models.identity import FileIdentity
from paceline.native.library import library_files
from paceline.worker.loading import identity

OWNER = Owner("key", "salt")
TEXT, IMAGE = prompt(0, 150), replace(projectors.image(1), owner=OWNER)


@pytest.fixture(params=["small files", "large files"], autouse=True)
def size(request, monkeypatch):
    if request.param == "large files":
        monkeypatch.setattr("paceline.models.identity.MOST_HASHED_BYTES", 0)
    return request.param


def is_reread(model, folder, change, text=TEXT, **settings):
    """Saves, makes the change and restores. What follows must be what it would have been with no cache."""
    with running(model, slot_folder=folder, **settings) as engine:
        engine.answer(request(text, 1, owner=OWNER))
        saved = manage(engine, "save", key=OWNER.key)
    with running(model, slot_folder=folder, **settings | (change() or {})) as engine:
        n_passes = engine.loaded.target.n_passes
        assert manage(engine, "restore", key=OWNER.key).n_tokens == saved.n_tokens
        has_run = engine.loaded.target.n_passes > n_passes
        asked = request((*text, *prompt(1, 5)), 3, top_logprobs=tiny.N_VOCAB, owner=OWNER)
        answer, fresh = engine.answer(asked), engine.answer(replace(asked, cache_prompt=False))
    assert answer.outcome.usage.n_cached >= saved.n_tokens - 1
    np.testing.assert_allclose(distributions(answer), distributions(fresh), atol=0.01)
    return has_run


def test_the_same_files_need_no_pass(tmp_path):
    settings = {"adapters": (Adapter(tiny.adapter(tmp_path / "lora.gguf"), 1),)}
    settings["projector"] = projectors.qwen(tmp_path / "mmproj.gguf")
    text = (*TEXT, IMAGE, 5)
    assert not is_reread(tiny.dense(tmp_path / "tiny.gguf"), tmp_path, lambda: None, text, **settings)


@pytest.mark.parametrize("tensor", ["token_embd.weight", "blk.0.ffn_down_exps.weight"])
def test_a_few_rows_make_another_model(tmp_path, tensor):
    model = tiny.experts(tmp_path / "tiny.gguf")
    assert is_reread(model, tmp_path, lambda: tiny.retrain(model, tensor))


def test_every_part_of_a_split_model_counts(tmp_path):
    model = tiny.dense(tmp_path / "tiny.gguf", tensors_per_part=8)
    assert is_reread(
        model, tmp_path, lambda: tiny.retrain(sorted(tmp_path.glob("*.gguf"))[1], "blk.0.ffn_up.weight")
    )


def test_another_quantisation_runs_the_tokens(tmp_path):
    def quantise():
        tiny.dense(tmp_path / "tiny.gguf", quant=tiny.Q8_0)

    assert is_reread(tiny.dense(tmp_path / "tiny.gguf"), tmp_path, quantise)


def test_an_adapter_that_is_retrained_at_its_path_is_another(models, tmp_path):
    path = tiny.adapter(tmp_path / "lora.gguf")

    def change():
        tiny.retrain(path, "blk.1.ffn_down.weight.lora_b")

    assert is_reread(models["single"], tmp_path, change, adapters=(Adapter(path, 1),))


def test_a_retrained_drafter_is_another(models, tmp_path):
    folder = shutil.copytree(models["sidecar"].parent, tmp_path / "model")

    def change():
        tiny.retrain(folder / "mtp-tiny.gguf", "blk.2.attn_qkv.weight")

    assert is_reread(folder / "tiny.gguf", tmp_path, change)


@pytest.mark.parametrize("has_image", [False, True])
def test_a_retrained_projector_matters_to_a_slot_with_an_image(models, tmp_path, has_image):
    path, text = projectors.qwen(tmp_path / "mmproj.gguf"), (*TEXT, *[IMAGE] * has_image, 5)

    def change():
        tiny.retrain(path, "mm.2.weight")

    assert is_reread(models["single"], tmp_path, change, text, projector=path) == has_image


def test_another_release_is_another_build(models, tmp_path, monkeypatch):
    assert is_reread(models["single"], tmp_path, lambda: monkeypatch.setattr(identity, "VERSION", "9"))


def test_a_rebuilt_library_is_another_build(models, tmp_path, monkeypatch):
    names = {path.name.partition(".")[0] for path in library_files()}
    assert names >= {"libllama", "libggml-base", "libggml-cpu", "libmtmd", "binding"}
    (library := tmp_path / "libllama.so").write_text("one build")
    monkeypatch.setattr(identity, "library_files", lambda: [library])

    def rebuild():
        library.write_text("the other")

    assert is_reread(models["single"], tmp_path, rebuild)


def test_the_size_of_the_context_matters_only_to_long_rope(models, tmp_path):
    model = tiny.Builder(tmp_path / "tiny.gguf", "llama", 1)
    model.out.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE)
    model.out.add_rope_scaling_orig_ctx_len(512)
    model.add("rope_factors_short", np.ones(tiny.HEAD_SIZE // 2))
    model.add("rope_factors_long", np.full(tiny.HEAD_SIZE // 2, 8))
    model.ends()
    model.attention("blk.0.")
    model.feed_forward("blk.0.")
    assert is_reread(model.finish(), tmp_path, lambda: {"context_size": 512})
    assert not is_reread(models["hybrid"], tmp_path, lambda: {"context_size": 512})


def test_a_state_that_libllama_refuses_is_run_again(models, tmp_path, monkeypatch, caplog):
    """The variable changes how keys are stored."""

    def change():
        monkeypatch.setenv("LLAMA_ATTN_ROT_DISABLE", "1")

    monkeypatch.setattr(tiny, "HEAD_SIZE", 64)
    assert is_reread(tiny.dense(tmp_path / "tiny.gguf"), tmp_path, change, key_type="q8_0")
    assert "could not be restored" in caplog.text


def test_a_file_that_changes_under_a_running_model_matches_nothing(tmp_path):
    (path := tmp_path / "weights").write_text("before")
    taken = FileIdentity([path])
    before = taken.digest()
    path.write_text("and after")
    assert taken.digest() not in (before, taken.digest(), FileIdentity([path]).digest())


def test_a_copy_is_the_same_only_if_it_was_read(models, tmp_path, size):
    copy = Path(shutil.copy2(models["single"], tmp_path))
    is_same = FileIdentity([copy]).digest() == FileIdentity([models["single"]]).digest()
    assert is_same == (size == "small files")


def test_a_file_of_17_gb_is_not_read(tmp_path):
    with (path := tmp_path / "sparse.gguf").open("wb") as file:
        file.truncate(17 * 10**9)
    n_read = psutil.Process().io_counters().read_chars
    assert FileIdentity([path]).digest() == FileIdentity([path]).digest()
    assert psutil.Process().io_counters().read_chars - n_read < 2**20
    path.unlink()
