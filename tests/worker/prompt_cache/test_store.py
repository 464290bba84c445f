"""The store holds a shared start once, copies only what is new, and gives back what a slot would have had."""

from dataclasses import replace

import numpy as np
import pytest
from support import projectors, tiny
from support.engines import assert_mixed_drafting, distributions, prompt, request, running
from support.guesses import assert_as_from_scratch, spy_on_guesses
from support.projectors import image

from paceline.core.owners import Owner
from paceline.native.state import Frame, Parts
from paceline.worker.prompt_cache.prefix import MARGIN

START = prompt(0, 400)


def ask(tokens, n_tokens=12, **fields):
    return request(tokens, n_tokens, top_logprobs=tiny.N_VOCAB, **fields)


def n_cached(ticket):
    return ticket.outcome.usage.n_cached


def assert_as_if_read_whole(engine, tickets):
    """In exact mode, not a bit differs."""
    tolerance = 0.01 if engine.info.inexact_because else 0
    for ticket in tickets:
        whole = engine.answer(replace(ticket.request, cache_prompt=False))
        np.testing.assert_allclose(distributions(ticket), distributions(whole), rtol=0, atol=tolerance)


def spy_on_saves(engine, monkeypatch):
    """Returns a list that gains the size of each copy of a slot's cells."""
    sizes, save = [], engine.loaded.target.save

    def spy(slot, *, fleeting):
        state = save(slot, fleeting=fleeting)
        sizes.extend([] if fleeting else [len(state)])
        return state

    monkeypatch.setattr(engine.loaded.target, "save", spy)
    return sizes


@pytest.fixture(scope="module")
def kinds(models, tmp_path_factory):
    return models | {"recurrent": tiny.mamba(tmp_path_factory.mktemp("model") / "tiny.gguf")}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("single", {}),
        ("single", {"key_type": "q8_0", "value_type": "q8_0"}),
        ("single", {"flash_attention": "off"}),
        ("hybrid", {}),
        ("hybrid", {"slots": 2, "unified_cache": True}),
        ("windowed", {}),
        ("windowed", {"full_window_cache": True}),
        ("shared", {}),
        ("recurrent", {"drafters": ()}),
    ],
)
def test_a_shared_start_is_held_once(kinds, name, settings):
    with running(kinds[name], **settings) as engine:
        store, texts = engine.engine.pool.store, [START + prompt(seed, 60) for seed in (1, 2, 3)]
        firsts = [engine.answer(ask(text, slot=0), forks=[400]) for text in texts]
        engine.answer(ask(prompt(9, 30), slot=0))
        assert sum(len(node.keys) for node in store.tree if node.cells) == 400 + 3 * (60 + 11)
        seconds = [engine.answer(ask(text + prompt(4, 9), slot=0)) for text in texts]
        assert min(map(n_cached, firsts[1:])) >= 400 - 1 and min(map(n_cached, seconds)) >= 460 - MARGIN
        assert_as_if_read_whole(engine, [*firsts[1:], *seconds])


@pytest.mark.parametrize("name", ["single", "hybrid", "windowed"])
def test_a_state_of_an_unknown_layout_is_kept_whole(models, monkeypatch, name):
    monkeypatch.setattr(
        "paceline.native.context.take_apart", lambda state, *_: Parts(Frame(whole=state), state)
    )
    with running(models[name]) as engine:
        texts = START + prompt(1, 60), prompt(9, 300), START + prompt(2, 60), START + prompt(1, 70)
        *_, forked, longer = [engine.answer(ask(text), forks=[400]) for text in texts]
        assert n_cached(forked) >= 400 - 1 and n_cached(longer) >= 460 - MARGIN
        assert_as_if_read_whole(engine, [forked, longer])


@pytest.mark.parametrize("name", ["single", "hybrid", "windowed"])
def test_only_new_cells_are_copied_out_and_only_when_a_conversation_loses_its_slot(models, monkeypatch, name):
    with running(models[name], context_size=2048) as engine:
        sizes = spy_on_saves(engine, monkeypatch)
        for length in (1000, 1100, 1200):
            engine.answer(ask(prompt(0, length), 1))
        assert not sizes
        for length in (1300, 1400):
            engine.answer(ask(prompt(1, 10), 1))
            again = engine.answer(ask(prompt(0, length)))
        assert len(sizes) == 2 and sizes[1] < sizes[0] / 4 and n_cached(again) >= 1300 - MARGIN
        assert_as_if_read_whole(engine, [again])


@pytest.mark.parametrize("name", ["single", "hybrid", "windowed"])
@pytest.mark.parametrize("settings", [{"slots": 3}, {"slots": 3, "unified_cache": True}, {"slots": 1}])
@pytest.mark.parametrize("stagger", [0, 2])
def test_requests_that_arrive_together_read_their_common_start_once(models, name, settings, stagger):
    with running(
        models[name], context_size=2048, micro_batch_size=64, draft_fixed=True, **settings
    ) as engine:
        answers = engine.answer_all([ask(START + prompt(seed, 80), 30) for seed in (1, 2, 3)], stagger)
        assert n_cached(answers[0]) == 0 and min(map(n_cached, answers[1:])) >= 400 - MARGIN
        assert_mixed_drafting(*answers)
        assert_as_if_read_whole(engine, answers)


def test_a_request_waits_for_no_other_owner_and_for_no_request_that_has_gone(models):
    with running(models["hybrid"], slots=3, context_size=2048, micro_batch_size=64) as engine:
        first, second = (engine.submit(ask(START + prompt(seed, 80))) for seed in (1, 2))
        other = engine.submit(ask(START, owner=Owner("other")))
        engine.step()
        assert other.admission and not second.admission
        engine.engine.cancel(first.id)
        engine.finish()
    assert (n_cached(other), len(second.tokens)) == (0, 12)


@pytest.mark.parametrize("name", ["single", "chained", "shared"])
def test_a_head_goes_on_from_the_start_of_another_conversation(models, monkeypatch, name):
    with running(models[name], draft_fixed=True) as engine:
        for text in (START[:90] + prompt(1, 60), prompt(9, 90)):
            engine.answer(ask(text), forks=[90])
        guesses = spy_on_guesses(monkeypatch)
        assert n_cached(engine.answer(ask(START[:90] + prompt(2, 9)))) >= 89
    assert_as_from_scratch(models[name], list(guesses))


@pytest.mark.parametrize("name", ["single", "hybrid"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_images_are_told_apart_and_come_back(models, tmp_path, name, is_shared):
    settings = {"projector": projectors.qwen(tmp_path / "qwen.gguf"), "slots": 2, "unified_cache": is_shared}
    with running(models[name], context_size=2048, **settings) as engine:
        texts = [(*START[:50], image(1), *START[:40], image(n), *START[:40]) for n in (2, 3)]
        firsts = [engine.answer(ask(text, slot=0), forks=[50]) for text in texts]
        n_prompt = firsts[0].outcome.usage.n_prompt
        assert 49 <= n_cached(firsts[1]) < n_prompt - 40 - MARGIN
        for length in (30, 60):
            later = [engine.answer(ask(text + prompt(1, length), slot=0)) for text in texts]
            assert min(map(n_cached, later)) >= n_prompt + length - 30 - MARGIN
        assert_as_if_read_whole(engine, later)


def test_a_shared_start_outlasts_the_conversations_that_follow_it(models):
    with running(models["single"], cache_ram_mib=1) as engine:
        answers = [engine.answer(ask(START + prompt(seed, 500), 1)) for seed in (*range(1, 12), 1)]
        assert engine.engine.pool.store.n_bytes <= 2**20
    assert all(399 <= n_cached(answer) < 410 for answer in answers[1:])


def test_the_steps_of_a_long_read_push_out_no_fork(models):
    settings = {"checkpoint_min_step": 32, "micro_batch_size": 32, "max_checkpoints": 4, "context_size": 2048}
    with running(models["hybrid"], **settings) as engine:
        engine.answer(ask(START + prompt(1, 1500)), forks=[200, 400])
        assert sum(bool(node.checkpoint) for node in engine.engine.pool.store.tree) == 4
        answers = [engine.answer(ask(START[:length] + prompt(2, 50))) for length in (400, 200)]
    assert list(map(n_cached, answers)) == [400, 200]


def test_an_agent_that_inherits_a_history_leaves_its_parents_forks(models):
    with running(models["hybrid"], slots=2, context_size=2048) as engine:
        engine.answer(ask(START, slot=0), forks=[200])
        for length in (100, 200, 300):
            engine.answer(ask(START + prompt(1, length), slot=1))
        assert n_cached(engine.answer(ask(START[:200] + prompt(2, 50), slot=0))) == 200


def test_a_message_that_follows_an_answer_word_for_word_gets_a_checkpoint(models):
    with running(models["hybrid"]) as engine:
        first = engine.answer(ask(START, 100))
        history = (*START, *(token.token for token in first.tokens), 1, 2, 3)
        answers = [engine.answer(ask(history + prompt(seed, 60)), forks=[503]) for seed in (1, 2)]
    assert list(map(n_cached, answers)) == [499, 503]


def test_checkpoints_are_fewer_when_memory_is_short(models, monkeypatch):
    with running(models["hybrid"], checkpoint_min_step=32, micro_batch_size=32) as engine:
        engine.answer(ask(prompt(1, 10)))
        n_free = 6 * engine.loaded.target.fleeting_bytes(0)
        monkeypatch.setattr("paceline.worker.prompt_cache.store.available_memory", lambda: n_free)
        engine.answer(ask(START))
        assert sum(bool(node.checkpoint) for node in engine.engine.pool.store.tree) == 3
        assert n_cached(engine.answer(ask(START))) == 400 - MARGIN


@pytest.mark.parametrize("has_image", [False, True])
def test_forks_in_a_text_become_lengths_in_tokens(models, tmp_path, has_image):
    with running(models["hybrid"], projector=projectors.qwen(tmp_path / "qwen.gguf")) as engine:
        parts = ("x<|im_end|>é", *[image(1)] * has_image, "aaxyz")
        job = engine.loaded.new_job(0, request(parts, forks=(1, 11, 13, 16)))
    n_image = len(job.tokens) - 9
    assert job.forks == [1, 2, 5 + n_image, 7 + n_image]
