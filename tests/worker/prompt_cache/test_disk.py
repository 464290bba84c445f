"""What comes back from the disk after a restart, and what is written for that."""

import shutil
from statistics import median

import numpy as np
import pytest
from support import counting, projectors, tiny
from support.conversations import answer_once, keeping, kept, n_bytes_kept, n_cached, settle
from support.engines import assert_mixed_drafting, distributions, ids, manage, prompt, request, running
from support.guesses import assert_as_from_scratch, spy_on_guesses
from support.projectors import image

from paceline.core.owners import Owner
from paceline.core.settings import Adapter
from paceline.native.context import Context
from paceline.native.outline import Outline
from paceline.native.state import find_cells
from paceline.worker.engine import backups
from paceline.worker.prompt_cache.disk import files
from paceline.worker.prompt_cache.disk.chain import BLOCK
from paceline.worker.prompt_cache.prefix import MARGIN

pytestmark = pytest.mark.usefixtures("conversations")

OPENING = prompt(99, 4)  # of an answer; the next turn's template may leave it out
SCORED = {"top_logprobs": tiny.N_VOCAB}


def session(answer, is_rewritten, n_turns=4):
    history, tickets = prompt(0, 500), []
    for turn in range(n_turns):
        tickets.append(answer(request(history + OPENING, 20, **SCORED)))
        history += (() if is_rewritten else OPENING) + tuple(ids(tickets[-1])) + prompt(turn + 1, 110)
    return tickets


@pytest.mark.parametrize("is_rewritten", [False, True])
@pytest.mark.parametrize("name", ["single", "chained", "shared", "hybrid", "windowed", "mamba"])
def test_a_restart_between_any_two_turns_changes_nothing(models, tmp_path, name, is_rewritten):
    model = models.get(name) or tiny.mamba(tmp_path / "tiny.gguf")
    with running(model, context_size=2048, draft_fixed=True) as engine:
        expected, is_exact = session(engine.answer, is_rewritten), not engine.info.inexact_because
    restarted = session(lambda asked: answer_once(model, asked, draft_fixed=True), is_rewritten)
    for ours, theirs in zip(restarted, expected, strict=True):
        assert n_cached(ours) >= n_cached(theirs) - MARGIN * is_rewritten
        np.testing.assert_allclose(distributions(ours), distributions(theirs), atol=0 if is_exact else 0.03)
    assert n_cached(restarted[-1]) >= len(restarted[-2].request.prompt) - MARGIN - 1
    assert name == "mamba" or sum(ticket.outcome.usage.n_accepted for ticket in restarted[1:])


@pytest.mark.parametrize("name", ["single", "chained", "hybrid"])
def test_the_head_comes_back(models, monkeypatch, name):
    first = answer_once(models[name], request(prompt(0, 300), 9), draft_fixed=True)
    with keeping(models[name], draft_fixed=True) as engine:
        guesses = spy_on_guesses(monkeypatch)
        again = engine.answer(request(prompt(0, 300) + tuple(ids(first)) + prompt(2, 5), 12))
    assert n_cached(again) == 308
    assert_as_from_scratch(models[name], list(guesses))


@pytest.mark.parametrize("name", ["headless", "hybrid"])
def test_a_draft_model_comes_back_and_only_its_new_cells_are_written(models, name):
    """It is the target itself, so each of its guesses is right if its cache is."""
    settings = {"head": models[name], "drafters": ("model",), "draft_fixed": True}
    first = answer_once(models[name], request(prompt(0, 1500), 20), **settings)
    before, n_bytes = set(kept()), n_bytes_kept()
    with keeping(models[name], **settings) as engine:
        context = engine.loaded.speculator.drafter.context
        n_rows = context.n_rows
        again = engine.answer(request(prompt(0, 1500) + tuple(ids(first)) + prompt(1, 10), 20))
        assert context.n_rows - n_rows < 100
    assert n_cached(again) == 1519
    assert again.outcome.usage.n_accepted == again.outcome.usage.n_drafted > 0
    assert sum(path.stat().st_size for path in set(kept()) - before) < n_bytes / 2


@pytest.mark.parametrize("drafter", ["eagle3", "dflash"])
def test_a_drafter_of_layers_comes_back_beside_a_head(tmp_path, drafter):
    model, made = counting.hybrid(tmp_path / "tiny.gguf"), counting.DRAFTERS[drafter](tmp_path / "made.gguf")
    *_, last = session(lambda asked: answer_once(model, asked, head=made, draft_fixed=True), False, 2)
    assert n_cached(last) > 500 and last.outcome.usage.n_accepted


@pytest.mark.parametrize("name", ["single", "chained", "hybrid", "windowed"])
def test_another_session_takes_the_start_that_it_shares(models, name):
    with keeping(models[name], draft_fixed=True) as engine:
        engine.answer(request(prompt(0, 400) + prompt(1, 300)), forks=[400])
    asked = request(prompt(0, 400) + prompt(2, 50), 60)
    with running(models[name]) as engine:
        expected = engine.answer(asked)
    second = answer_once(models[name], asked, draft_fixed=True)
    assert n_cached(second) >= 399 and ids(second) == ids(expected)
    assert_mixed_drafting(second)


@pytest.mark.parametrize("kind", ["qwen", "gemma"])
def test_an_image_is_not_encoded_again_and_no_other_is_taken_for_it(models, tmp_path, kind):
    make, model = getattr(projectors, kind), models["hybrid" if kind == "qwen" else "windowed"]
    projector = make(tmp_path / "mmproj.gguf")

    def ask(seed, *more):
        return request((*prompt(0, 250), image(seed), *prompt(1, 60), *more), **SCORED)

    answer_once(model, ask(1), projector=projector)
    with keeping(model, projector=projector) as engine:
        engine.loaded.media.rows_of = None
        again = engine.answer(ask(1, 7))
    with running(model, projector=projector, context_size=2048) as engine:
        np.testing.assert_allclose(distributions(again), distributions(engine.answer(ask(1, 7))), atol=0.03)
    assert again.outcome.usage.n_evaluated <= MARGIN + 1
    assert n_cached(answer_once(model, ask(2), projector=projector)) <= 252
    with projector.open("ab") as file:
        file.write(bytes(32))
    assert n_cached(answer_once(model, ask(1), projector=projector)) <= 252


@pytest.mark.parametrize("flash_attention", ["on", "off"])
@pytest.mark.parametrize("name", ["single", "hybrid", "shared"])
def test_an_outline_gives_the_bytes_that_libllama_saves(models, name, flash_attention):
    """Two streams share the cache, so a slot's cells are not neighbours."""
    with running(models[name], slots=2, unified_cache=True, flash_attention=flash_attention) as engine:
        engine.answer_all([request(prompt(seed, 50), 60) for seed in (0, 1)])
        target, n_cells = engine.loaded.target, engine.engine.pool.slots[1].depth
        saved, whole = target.save(1, fleeting=False), target.save_in_parts(1, n_cells)
        outline = Outline(target.handle, 1)
        assert outline[:] == saved
        cells = find_cells(outline, n_cells, target.fleeting_bytes(1)).cells(40, 100)
    assert [one.tobytes() for one in cells.columns] == [one.tobytes() for one in whole.cells(40, 100).columns]
    assert cells.n_bytes


@pytest.mark.parametrize(
    ("make", "options"), [(tiny.dense, {}), (tiny.hybrid, {}), (tiny.dense, {"window": 32})]
)
def test_a_turn_copies_and_writes_no_more_when_the_conversation_is_long(tmp_path, monkeypatch, make, options):
    n_written, n_copied, write, read, save = [0], [0], files.write, Outline.read, Context.save

    def counted(function, counts, size):
        def spy(*arguments, **keywords):
            result = function(*arguments, **keywords)
            counts[-1] += size(result, *arguments)
            return result

        return spy

    n_file_bytes = lambda _, folder, name, sections: (folder / str(name)).stat().st_size  # noqa: E731
    monkeypatch.setattr(files, "write", counted(write, n_written, n_file_bytes))
    monkeypatch.setattr(Outline, "read", counted(read, n_copied, lambda result, *_: len(result)))
    monkeypatch.setattr(Context, "save", counted(save, n_copied, lambda result, *_: len(result)))
    monkeypatch.setattr(tiny, "CONTEXT", 8192)
    model, history = make(tmp_path / "tiny.gguf", **options), prompt(0, 300)
    with keeping(model, context_size=8192, draft_window=64) as engine:
        for turn in range(24):
            n_written.append(0), n_copied.append(0)
            history += tuple(ids(engine.answer(request(history + OPENING, 16)))) + prompt(
                turn + 1, BLOCK - 16
            )
            settle(engine)
        whole = engine.engine.pool.slots[0].n_bytes()
    assert n_written[-1] <= 1.1 * n_written[4]
    assert median(n_copied[-5:]) - median(n_copied[3:8]) < whole / 4  # Each cell's position is looked at.
    assert n_bytes_kept() < whole + 4 * n_written[-1]
    assert len(kept("*.ending")) == 1 and len(kept("*.cells")) == -(
        -engine.engine.pool.slots[0].depth // BLOCK
    )


@pytest.mark.parametrize("name", ["single", "hybrid", "windowed"])
def test_a_turn_that_has_lost_its_slot_is_written_from_the_store(models, name):
    with keeping(models[name]) as engine:
        firsts = [engine.answer(request(prompt(seed, 600), 9)) for seed in range(3)]
        assert not kept()
    for first in firsts:
        asked = request(first.request.prompt + tuple(ids(first)) + prompt(5, 30))
        with running(models[name]) as engine:
            expected = engine.answer(asked)
        again = answer_once(models[name], asked)
        assert (n_cached(again), ids(again)) == (608, ids(expected))


def test_a_block_may_have_cells_that_different_slots_made(models):
    settings, texts = {"slots": 2, "context_size": 4096}, [prompt(0, 100), prompt(0, 100) + prompt(1, 500)]
    with keeping(models["headless"], **settings) as engine:
        for slot, text in enumerate(texts):
            expected = engine.answer(request(text, slot=slot, **SCORED))
            engine.answer(request(prompt(2 + slot, 50), slot=slot))
    again = answer_once(models["headless"], request(texts[1], **SCORED), **settings)
    assert n_cached(again) == 599
    np.testing.assert_allclose(distributions(again), distributions(expected), atol=0.03)


def test_the_disk_serves_a_conversation_that_memory_had_no_room_for(models):
    with keeping(models["hybrid"], cache_ram_mib=0) as engine:
        for seed in (0, 1, 0):
            last = engine.answer(request(prompt(seed, 400)))
            settle(engine)
    assert n_cached(last) == 400 - MARGIN


def test_requests_that_come_together_read_their_start_once(models, monkeypatch):
    answer_once(models["headless"], request(prompt(0, 600)), slots=3, context_size=6144)
    with keeping(models["headless"], slots=3, context_size=6144) as engine:
        reads, read = [], engine.loaded.disk.read
        monkeypatch.setattr(engine.loaded.disk, "read", lambda *given: reads.append(given) or read(*given))
        tickets = engine.answer_all([request(prompt(0, 600) + prompt(seed, 30)) for seed in (1, 2, 3)])
    assert min(map(n_cached, tickets)) >= 599 and len(reads) <= 2


def test_copying_takes_only_its_share_of_a_running_stream(models, monkeypatch):
    """A copy takes 50 ms and a round 100, on a clock that only copies advance."""
    now = [0.0]

    def slow_outline(*given):
        now[0] += 0.05
        return Outline(*given)

    with (
        keeping(models["hybrid"], slots=3, context_size=6144, drafters=()) as engine,
        monkeypatch.context() as patch,
    ):
        patch.setattr(backups, "Outline", slow_outline)
        patch.setattr(backups, "perf_counter", lambda: now[0])
        stream, n_rounds = engine.submit(request(prompt(0, 9), 300, slot=0)), 0
        while not stream.outcome:
            if n_rounds % 5 == 0:
                engine.submit(request(prompt(n_rounds, 300), 1, slot=1))
            engine.step()
            engine.engine.pool.backups.after_round(0.1, is_last=False)
            n_rounds += 1
        engine.finish()
    assert 0 < now[0] < 0.02 * 0.1 * n_rounds


def test_a_slow_turn_is_on_disk_before_its_reply_and_its_prompt_before_its_answer(models, monkeypatch):
    monkeypatch.setattr(backups, "_MOST_CREDIT_S", 60)
    with keeping(models["hybrid"], drafters=()) as engine:
        ticket = engine.submit(request(prompt(0, 600), 9))
        while not ticket.outcome:
            engine.loaded.disk.wait(60)
            before_the_end = [path.name.partition("-")[0] + path.suffix for path in kept()]
            engine.step()
            engine.engine.pool.backups.after_round(4000, is_last=not engine.engine.has_work)
        assert engine.engine.pool.backups.is_done and kept("608-*.checkpoint") and kept("*.ending")
    assert before_the_end == ["256.cells", "512.cells", "596.checkpoint", "600.cells"]


def test_the_disk_is_not_used_where_reading_again_is_faster(models):
    answer_once(models["headless"], request(prompt(0, 600)))
    with keeping(models["headless"]) as engine:
        engine.engine.pool.restores.token_s = 1e-9
        assert n_cached(engine.answer(request(prompt(0, 600)))) == 0
        assert engine.engine.pool.restores.token_s > 1e-8  # It has now timed a prefill.


def test_owners_and_adapter_scales_are_kept_apart(models, tmp_path):
    settings = {"adapters": (Adapter(tiny.adapter(tmp_path / "lora.gguf"), 1),)}
    mine = {"owner": Owner("key", "salt"), "adapter_scales": (1.0,)}
    others = [{"owner": Owner("other", "salt")}, {"owner": Owner("key")}, {"adapter_scales": (0.5,)}]
    asked = [request(prompt(0, 300), **mine | change) for change in ({}, *others, {})]
    assert [n_cached(answer_once(models["headless"], one, **settings)) for one in asked] == [0, 0, 0, 0, 299]


def test_no_other_model_or_setting_gets_the_state(models, tmp_path):
    model, asked = shutil.copy(models["headless"], tmp_path / "tiny.gguf"), request(prompt(0, 300))
    answer_once(model, asked)
    assert n_cached(answer_once(model, asked, rope_freq_base=500.0)) == 0
    assert n_cached(answer_once(model, asked, key_type="q8_0")) == 0
    assert n_cached(answer_once(model, asked)) == 299
    with keeping(model) as engine:
        before = kept()
        tiny.retrain(model, "token_embd.weight")
        engine.answer(request(prompt(1, 300)))
    assert kept() == before and n_cached(answer_once(model, asked)) == 0


def test_nothing_is_kept_or_used_when_it_is_switched_off(models, conversations):
    model, asked = models["hybrid"], request(prompt(0, 300))
    answer_once(model, asked, disk_mib=0)
    answer_once(model, request(prompt(0, 300), cache_prompt=False))
    answer_once(model, request(prompt(0, 100)))
    assert not conversations.exists()
    answer_once(model, asked)
    assert n_cached(answer_once(model, asked, disk_mib=0)) == 0
    assert n_cached(answer_once(model, request(prompt(0, 300), cache_prompt=False))) == 0


def test_an_erased_text_leaves_the_disk_but_for_what_another_needs(models):
    with keeping(models["headless"]) as engine:
        for seed in (1, 2):
            engine.answer(request(prompt(0, 300) + prompt(seed, 300)))
            settle(engine)
        manage(engine, "erase")
    asked = [request(prompt(0, 300) + prompt(seed, 300)) for seed in (2, 1)]
    assert [n_cached(answer_once(models["headless"], one)) for one in asked] == [300, 599]
