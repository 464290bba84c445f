"""Slots in files."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import tiny
from support.engines import (
    actions_of,
    assert_mixed_drafting,
    distributions,
    ids,
    manage,
    prompt,
    request,
    running,
)
from support.folders import SAMPLES

from paceline.cli.parser import parse
from paceline.core.errors import ForbiddenError, NotSupportedError, RequestError
from paceline.core.events import Failed
from paceline.core.owners import Owner, key_digest, salt_digest
from paceline.core.requests import ManageSlot
from paceline.worker.prompt_cache import slot_file
from paceline.worker.prompt_cache.prefix import MARGIN

FIRST = request(prompt(0, 150), 10)
NEXT = request(prompt(0, 146) + prompt(1, 20), 40, top_logprobs=tiny.N_VOCAB)


@pytest.fixture
def serve(tmp_path):
    return lambda model, **settings: running(model, slot_folder=tmp_path, **{"draft_fixed": True} | settings)


@pytest.mark.parametrize("name", ["single", "chained", "shared", "hybrid", "windowed"])
def test_a_restored_slot_goes_on_as_if_it_had_never_left(models, serve, tmp_path, name):
    with serve(models[name], slots=2) as engine:
        engine.answer(replace(FIRST, slot=0))
        saved = manage(engine, "save")
        expected = engine.answer(NEXT)
    with serve(models[name], slots=2) as engine:
        restored = manage(engine, "restore", slot=1)
        assert not engine.engine.has_work
        answer = engine.answer(NEXT)
    assert (saved.n_tokens, saved.n_bytes) == (restored.n_tokens, restored.n_bytes)
    assert (saved.n_tokens, saved.n_bytes) == (159, (tmp_path / "kept.bin").stat().st_size)
    assert (answer.admission.slot, answer.outcome.usage.n_cached >= 150 - MARGIN) == (1, True)
    assert answer.outcome.usage.accepted_by_position == expected.outcome.usage.accepted_by_position
    assert_mixed_drafting(answer)
    np.testing.assert_allclose(distributions(answer), distributions(expected), atol=0.03)


@pytest.mark.parametrize("settings", [{}, {"slots": 2}, {"key_type": "f32"}, {"drafters": ()}])
def test_a_file_opens_after_a_move_and_under_other_settings(models, serve, tmp_path, settings):
    with serve(models["hybrid"]) as engine:
        engine.answer(FIRST)
        manage(engine, "save")
        expected = engine.answer(NEXT)
    with serve(shutil.copy(models["hybrid"], tmp_path / "moved.gguf"), **settings) as engine:
        assert manage(engine, "restore").n_tokens == 159
        answer = engine.answer(NEXT)
    assert answer.outcome.usage.n_cached == 150 - MARGIN
    assert ids(answer)[:10] == ids(expected)[:10]


def test_a_file_of_format_1_opens_whole(models, serve, tmp_path):
    shutil.copy(SAMPLES / "slot-1.safetensors", tmp_path / "kept.bin")
    with serve(models["hybrid"]) as engine:
        expected = engine.answer(NEXT)
    with serve(models["hybrid"]) as engine:
        assert manage(engine, "restore").n_tokens == 159
        answer = engine.answer(NEXT)
    assert answer.outcome.usage.n_cached == 150 - MARGIN
    assert ids(answer)[:10] == ids(expected)[:10]


def test_a_file_with_an_owner_opens_whole_for_that_owner(models, serve, tmp_path):
    shutil.copy(SAMPLES / "slot-2-owned.safetensors", tmp_path / "kept.bin")
    owner = Owner(key_digest(b"a key"), salt_digest("a salt"))
    with serve(models["single"]) as engine:
        with pytest.raises(ForbiddenError):
            manage(engine, "restore", key=key_digest(b"another key"))
        assert manage(engine, "restore", key=owner.key).n_tokens == 12
        assert engine.answer(request((*prompt(0, 12), 1), owner=owner)).outcome.usage.n_cached >= 11


def test_a_slot_with_no_media_is_written_in_the_present_format(models, serve, tmp_path):
    with serve(models["single"]) as engine:
        manage(engine, "save")
    with safetensors.safe_open(tmp_path / "kept.bin", "numpy") as file:
        assert json.loads(file.metadata()["paceline.slot"])["format"] == slot_file.FORMAT


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("My notes"),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"qsgg" + bytes(99)),
        lambda path: path.write_bytes((10**5).to_bytes(8, "little") + b"[" * 10**5),
        lambda path: safetensors.numpy.save_file({"tokens": np.zeros(1)}, path, {"format": "pt"}),
        lambda path: path.symlink_to(SAMPLES / "slot-1.safetensors"),
        lambda path: path.symlink_to("nowhere"),
        Path.mkdir,
        os.mkfifo,
    ],
    ids=["text", "empty", "llama-server's", "nested", "weights", "link", "broken link", "folder", "pipe"],
)
def test_a_save_replaces_nothing_but_a_saved_slot(models, serve, tmp_path, make):
    make(path := tmp_path / "notes.txt")
    before = path.lstat()
    with serve(models["single"]) as engine:
        engine.answer(FIRST)
        with pytest.raises(RequestError, match="is not a slot that Paceline saved"):
            manage(engine, "save", path.name)
    assert (path.lstat().st_ino, path.lstat().st_ctime_ns) == (before.st_ino, before.st_ctime_ns)
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_appears_during_a_save_is_kept(models, serve, tmp_path, monkeypatch):
    with serve(models["single"]) as engine:
        monkeypatch.setattr("os.fsync", lambda _: (tmp_path / "kept.bin").write_text("My notes"))
        with pytest.raises(RequestError, match="so it was kept"):
            manage(engine, "save")
    assert (tmp_path / "kept.bin").read_text() == "My notes"


def test_a_save_replaces_a_slot_of_format_1_that_was_cut_short(models, serve, tmp_path):
    (tmp_path / "kept.bin").write_bytes((SAMPLES / "slot-1.safetensors").read_bytes()[:5000])
    with serve(models["single"]) as engine:
        engine.answer(FIRST)
        assert manage(engine, "save").n_tokens == manage(engine, "restore").n_tokens == 159


@pytest.mark.parametrize("since", ["a request", "a restore", "a save", "nothing, by another key"])
def test_an_erasure_allows_an_empty_save_only_straight_after_it(models, serve, tmp_path, since):
    with serve(models["single"], slots=2, unified_cache=True, context_size=512, cache_ram_mib=0) as engine:
        engine.answer(replace(FIRST, slot=0))
        manage(engine, "save")
        manage(engine, "erase", key="other" if since == "nothing, by another key" else "")
        if since == "a request":
            engine.answer(replace(FIRST, slot=0))
        elif since == "a restore":
            manage(engine, "restore")
        elif since == "a save":
            manage(engine, "save", "empty.bin")
        engine.answer(request(prompt(1, 450), 1, slot=1))  # This takes the first slot's cells.
        with pytest.raises(RequestError, match="the slot is empty"):
            manage(engine, "save")
        assert slot_file.read_label(tmp_path / "kept.bin").n_tokens == 159
        manage(engine, "erase")
        assert manage(engine, "save").n_tokens == 0


def test_saving_waits_for_the_answer_and_erasing_empties_the_slot(models, serve):
    with serve(models["hybrid"]) as engine:
        engine.submit(FIRST)
        engine.step()
        assert manage(engine, "save").n_tokens == manage(engine, "erase").n_tokens == 159
        assert manage(engine, "save", "empty").n_tokens == manage(engine, "restore", "empty").n_tokens == 0
        assert engine.answer(FIRST).outcome.usage.n_cached == 0


def test_a_damaged_or_foreign_file_is_refused_and_the_slot_unharmed(models, serve, tmp_path):
    with serve(tiny.dense(tmp_path / "other.gguf", n_vocab=300)) as engine:
        engine.answer(FIRST)
        manage(engine, "save", "foreign.bin")
    with serve(models["single"], context_size=2048) as engine:
        engine.answer(request(prompt(0, 1100), 1))
        manage(engine, "save", "long.bin")
    with serve(models["single"]) as engine:
        engine.answer(FIRST)
        manage(engine, "save")
        whole, chance = (tmp_path / "kept.bin").read_bytes(), np.random.default_rng(0)
        places = [*chance.integers(600, size=60), *chance.integers(len(whole), size=20)]
        flipped = [whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in places]
        for content in [b"", whole[:50], whole[:-1], whole + b"\0", b"qsgg" + bytes(99), *flipped]:
            (tmp_path / "bad.bin").write_bytes(content)
            with pytest.raises(RequestError, match=r"bad\.bin is (damaged|in format)"):
                manage(engine, "restore", "bad.bin")
        for name, why in (("foreign.bin", "another model"), ("long.bin", "1100 tokens"), ("no", "no saved")):
            with pytest.raises(RequestError, match=why):
                manage(engine, "restore", name)
        assert engine.answer(NEXT).outcome.usage.n_cached >= 145


def test_a_later_format_is_named(tmp_path):
    facts = json.dumps({"format": slot_file.FORMAT + 1})
    safetensors.numpy.save_file({"tokens": np.zeros(1)}, tmp_path / "new", {"paceline.slot": facts})
    with pytest.raises(RequestError, match="later Paceline"):
        slot_file.read(tmp_path / "new")


def test_a_failed_save_leaves_the_old_file(models, serve, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    with serve(models["single"]) as engine:
        manage(engine, "save")
        before = (tmp_path / "kept.bin").read_bytes()
        engine.answer(FIRST)
        monkeypatch.setattr("os.fsync", full_disk)
        with pytest.raises(Exception, match="No space left"):
            manage(engine, "save")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_name_cannot_leave_the_folder(models, serve, tmp_path):
    with serve(models["single"]) as engine:
        for name in (
            "",
            ".",
            "..",
            "../up",
            str(tmp_path / "x"),
            "a/b",
            "a\\b",
            "C:x",
            "a\0b",
            "\ud800",
            "é" * 200,
        ):
            for action in ("save", "restore"):
                with pytest.raises(RequestError, match="not a plain name"):
                    manage(engine, action, name)
        manage(engine, "save", "Zoë's chat (2).bin")
    assert [path.name for path in tmp_path.iterdir()] == ["Zoë's chat (2).bin"]
    with running(models["single"]) as engine, pytest.raises(NotSupportedError, match="--slot-save-path"):
        manage(engine, "save")


def test_an_action_that_was_given_up_is_not_done_later(models, serve):
    with serve(models["single"]) as engine:
        replies = []
        actions = actions_of(engine, lambda _, event: replies.append(event))
        engine.submit(FIRST)
        engine.step()
        actions.take(-1, ManageSlot(0, "erase", ""))
        actions.cancel(-1)
        engine.finish()
        engine.step(actions)
        assert [type(reply) for reply in replies] == [Failed]
        assert manage(engine, "save").n_tokens == 159


def test_a_rereading_keeps_the_scales_of_adapters(models, serve, tmp_path):
    adapters = parse(["--lora", str(tiny.adapter(tmp_path / "lora.gguf"))]).loading.adapters
    with serve(models["single"], adapters=adapters) as engine:
        engine.answer(replace(FIRST, adapter_scales=(0.5,)))
        manage(engine, "save")
    with serve(models["single"], adapters=adapters, key_type="f32") as engine:
        manage(engine, "restore")
        assert engine.answer(replace(NEXT, adapter_scales=(0.5,))).outcome.usage.n_cached >= 145
