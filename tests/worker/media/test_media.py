"""Images in the engine. With M-RoPE, which the hybrid has, an image has fewer positions than tokens."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import counting, projectors, tiny
from support.engines import assert_mixed_drafting, distributions, ids, manage, prompt, request, running
from support.folders import SAMPLES
from support.projectors import image

from paceline.core.errors import ContextExceededError, NotSupportedError, RequestError
from paceline.models.projectors import projector_beside
from paceline.native.projector import ProjectorNeeds
from paceline.worker.loading import layout
from paceline.worker.media import store
from paceline.worker.prompt_cache import slot_file

ASKED = (*prompt(0, 30), image(1), *prompt(1, 3))
ALL = {"top_logprobs": tiny.N_VOCAB}


@pytest.fixture(scope="module")
def pairs(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("projectors")
    qwen, gemma = projectors.qwen(folder / "qwen.gguf"), projectors.gemma(folder / "gemma.gguf")
    return {
        "m-rope": (models["hybrid"], qwen),
        "plain": (models["single"], qwen),
        "two-way": (models["shared"], gemma),
    }


@pytest.fixture(params=["m-rope", "plain", "two-way"])
def serve(request, pairs, tmp_path):
    model, projector = pairs[request.param]
    usual = {"projector": projector, "draft_fixed": True, "slot_folder": tmp_path}
    return lambda **settings: running(model, **usual | settings)


def n_encoded(engine):
    return engine.loaded.media.projector.n_encoded


def test_the_answer_depends_on_the_image_and_drafts_change_no_token(serve):
    with serve(drafters=()) as engine:
        plain, other = (engine.answer(request((*ASKED[:30], image(n), *ASKED[31:]), **ALL)) for n in (1, 2))
    with serve() as engine:
        drafted = engine.answer(request(ASKED, **ALL))
    assert other.outcome.usage.n_cached <= 30 + len("<start_of_image>")
    assert np.abs(distributions(plain)[0] - distributions(other)[0]).max() > 0.01
    assert ids(drafted) == ids(plain)
    assert_mixed_drafting(drafted)


@pytest.mark.parametrize("name", ["m-rope", "plain"])
def test_exact_mode_holds_whatever_the_chunks_and_the_neighbours(pairs, name):
    model, projector = pairs[name]
    asked = request((image(3), *ASKED, image(2, (140, 280)), 5), **ALL)
    with running(model, projector=projector, drafters=()) as engine:
        alone = engine.answer(asked)
    with running(model, projector=projector, slots=3, context_size=3072, batch_size=20) as engine:
        assert engine.info.inexact_because is None
        _, crowded, _ = engine.answer_all([request(prompt(5, 9), 90), asked, request(ASKED)], stagger=2)
    np.testing.assert_array_equal(distributions(crowded), distributions(alone))
    assert_mixed_drafting(crowded)


@pytest.mark.parametrize("drafter", [None, "eagle3", "dflash"])
def test_drafts_are_accepted_after_an_image_as_often_as_before(pairs, tmp_path, drafter):
    model = counting.hybrid(tmp_path / "tiny.gguf")
    head = drafter and counting.DRAFTERS[drafter](tmp_path / "made.gguf")
    with running(model, projector=pairs["m-rope"][1], head=head, draft_fixed=True) as engine:
        shares = []
        for middle in ((), (image(1),)):
            usages = [
                engine.answer(request((*prompt(0, 20), *middle, *prompt(seed, 12)), 100)).outcome.usage
                for seed in range(6)
            ]
            shares.append(sum(one.n_accepted for one in usages) / sum(one.n_drafted for one in usages))
    assert shares[0] > 0.3 and abs(shares[1] - shares[0]) < 0.05


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_a_follow_up_runs_only_its_new_tokens(serve, is_rewritten):
    with serve() as engine:
        first = engine.answer(request(ASKED, 10))
        follow_up = request((*ASKED, *ids(first)[: 2 if is_rewritten else None], *prompt(2, 7)), **ALL)
        second = engine.answer(follow_up)
        assert second.outcome.usage.n_cached >= first.outcome.usage.n_prompt - 8
        fresh = engine.answer(replace(follow_up, cache_prompt=False))
        assert n_encoded(engine) == 1
    np.testing.assert_allclose(distributions(second), distributions(fresh), atol=0.03)
    assert_mixed_drafting(second)


def test_a_request_that_is_cancelled_within_an_image_spoils_nothing(pairs):
    model, projector = pairs["m-rope"]
    with running(model, projector=projector, batch_size=20) as engine:
        expected = engine.answer(request(ASKED, cache_prompt=False, **ALL))
        for n_rounds in range(1, 8):
            engine.engine.pool.slots[0].cut(0)
            ticket = engine.submit(request(ASKED))
            for _ in range(n_rounds):
                engine.step()
            engine.engine.cancel(ticket.id)
            np.testing.assert_array_equal(
                distributions(engine.answer(request(ASKED, **ALL))), distributions(expected)
            )


@pytest.mark.parametrize(("settings", "n_to_encode"), [({}, 0), ({"slots": 2}, 1)])
def test_a_saved_slot_keeps_its_image(serve, settings, n_to_encode):
    follow_up = request((*ASKED, *prompt(2, 20)), **ALL)
    with serve() as engine:
        n_prompt = engine.answer(request(ASKED, 10)).outcome.usage.n_prompt
        saved = manage(engine, "save")
        expected = engine.answer(follow_up)
    with serve(**settings) as engine:
        assert manage(engine, "restore").n_tokens == saved.n_tokens
        answer = engine.answer(follow_up)
        assert n_encoded(engine) == n_to_encode
    assert answer.outcome.usage.n_cached >= n_prompt - 8 and ids(answer) == ids(expected)
    with serve(has_projector=False) as engine, pytest.raises(NotSupportedError, match="no projector"):
        manage(engine, "restore")


def test_a_slot_of_format_2_opens(pairs, tmp_path):
    sample = Path(shutil.copy(SAMPLES / "slot-2.safetensors", tmp_path))
    (attachment,) = slot_file.read(sample).dump.prefix.attachments
    asked = request((*prompt(0, 30), attachment.medium, *prompt(1, 20)))
    with running(pairs["m-rope"][0], projector=pairs["m-rope"][1], slot_folder=tmp_path) as engine:
        manage(engine, "restore", sample.name)
        answer, fresh = engine.answer(asked), engine.answer(replace(asked, cache_prompt=False))
    assert answer.outcome.usage.n_cached >= attachment.stop - 8 and ids(answer) == ids(fresh)


def test_images_that_cannot_fit_are_refused(pairs):
    with running(pairs["two-way"][0], projector=pairs["two-way"][1], batch_size=8, drafters=()) as engine:
        with pytest.raises(RequestError, match="16 tokens must be read in one pass"):
            engine.submit(request(ASKED))
        with pytest.raises(ContextExceededError):
            engine.submit(request(tuple(map(image, range(40)))))


@pytest.mark.parametrize("fault", ["missing", "a model", "damaged", "another width", "no room"])
def test_a_projector_that_cannot_be_used_is_left_out(models, tmp_path, monkeypatch, caplog, fault):
    path = projectors.qwen(tmp_path / "mmproj.gguf", width=96 if fault == "another width" else tiny.WIDTH)
    if fault == "damaged":
        path.write_bytes(path.read_bytes()[:-100])
    if fault == "no room":
        needs = ProjectorNeeds({"CPU": layout.available_memory()}, 0)
        monkeypatch.setattr("paceline.worker.loading.projectors.projector_needs", lambda *_: needs)
    path = {"missing": tmp_path / "gone.gguf", "a model": models["single"]}.get(fault, path)
    with caplog.at_level(logging.WARNING), running(models["hybrid"], projector=path) as engine:
        assert not engine.info.media_kinds and len(ids(engine.answer(request(prompt(0, 5))))) == 40
    assert "Serving without images or audio" in caplog.text


@pytest.mark.parametrize(
    ("others", "found"),
    [
        ("mmproj-F16 mmproj-BF16 Qwen-27B-UD-Q8_K_XL", "mmproj-F16"),
        ("mmproj-model-f16 mtp-Qwen-27B", "mmproj-model-f16"),
        ("mmproj-F16 Gemma-12B-Q4_0", None),
        ("mmproj-Gemma-12B-F16", None),
        ("mmproj-Gemma-12B-Q8_0 Qwen-27B.mmproj-f16 Gemma-12B-Q4_0", "Qwen-27B.mmproj-f16"),
        ("mmproj-Qwen-27B-F16 mmproj-Qwen-27B-Q8_0 ._mmproj-Qwen-27B-Q8_0", "mmproj-Qwen-27B-Q8_0"),
    ],
)
def test_only_the_models_own_projector_is_found_beside_it(tmp_path, others, found):
    for name in ("Qwen-27B-Q4_K_M", *others.split()):
        (tmp_path / f"{name}.gguf").touch()
    assert projector_beside(tmp_path / "Qwen-27B-Q4_K_M.gguf") == (found and tmp_path / f"{found}.gguf")


def test_a_long_history_of_images_is_not_decoded_again(pairs, monkeypatch):
    """The store has room for the pixels and the rows of only the latest."""
    for name in ("_MOST_SIGNAL_BYTES", "_MOST_ROW_BYTES"):
        monkeypatch.setattr(store, name, 1)
    decoded, read_image = [], store.read_image
    monkeypatch.setattr(store, "read_image", lambda data: decoded.append(data) or read_image(data))
    with running(pairs["m-rope"][0], projector=pairs["m-rope"][1]) as engine:
        for n_images in range(1, 6):
            asked = request(
                tuple(part for n in range(n_images) for part in (image(n), *prompt(n, 20))), **ALL
            )
            latest = engine.answer(asked)
        assert len(decoded) == n_encoded(engine) == 5
        fresh = engine.answer(replace(asked, cache_prompt=False))
    np.testing.assert_array_equal(distributions(fresh), distributions(latest))


def test_an_image_that_needs_one_pass_is_kept_within_a_batch(pairs, monkeypatch):
    needs = ProjectorNeeds({"CPU": 1}, most_tokens_at_once=1120)
    monkeypatch.setattr("paceline.worker.loading.projectors.projector_needs", lambda *_: needs)
    with running(pairs["plain"][0], projector=pairs["plain"][1], batch_size=40) as engine:
        (chunk,) = engine.loaded.new_job(0, request((image(0, (800, 600)),))).chunks.values()
    assert 20 < chunk.n_cells <= 40
