"""Which slot a prompt is read ahead in, and that this takes nothing from the requests that come first."""

import itertools

import numpy as np
import pytest
from support.conversations import keeping, kept, settle
from support.engines import distributions, ids, manage, prompt, request, running
from support.tiny import N_VOCAB

from paceline.core.owners import Owner
from paceline.core.requests import ReadAhead
from paceline.worker.engine.ahead import Reader
from paceline.worker.prompt_cache.prefix import MARGIN

KINDS = ["single", "hybrid", "windowed"]
LAYOUTS = {
    "one slot": {},
    "separate caches": {"slots": 2, "context_size": 2048, "unified_cache": False},
    "a shared cache": {"slots": 4, "unified_cache": True},
    "a full cache": {"slots": 4, "unified_cache": True, "context_size": 768},
    "vacated slots": {"slots": 4, "unified_cache": True, "vacates_idle_slots": True},
}
QUESTION = prompt(0, 100)
TURN, REWRITTEN = QUESTION + prompt(1, 360), QUESTION + prompt(2, 300)
RESULT, NEXT_QUESTION = prompt(3, 30), prompt(4, 30)
LONG_PAUSE = 100


class Ahead:
    """By its clock, each pass takes a second."""

    def __init__(self, engine, clients_keep_slots=False):
        self.engine = engine
        self.reader = Reader(engine.engine, itertools.count().__next__, clients_keep_slots=clients_keep_slots)

    def read(self, tokens, after, *, is_next, pause_s=LONG_PAUSE, n_passes=None, **fields):
        asked, passes = request(tokens, 0, **fields), itertools.count(1)
        order = ReadAhead(asked, is_next, after and after.admission.slot, pause_s)
        ended = self.reader.read(
            order, self.engine.loaded.new_job(-1, asked), lambda: next(passes) == n_passes
        )
        assert not self.engine.engine.has_work
        return ended


def begin(engine):
    """Returns the answer to a long turn, and the prompt that follows its call."""
    answer = engine.submit(request(TURN, 12))
    engine.engine.pool.waiting[-1].forks = [len(QUESTION)]
    engine.finish()
    return answer, TURN + tuple(ids(answer)) + RESULT


def n_run(engine, tokens, **fields):
    return engine.answer(request(tokens, 4, **fields)).outcome.usage.n_evaluated


def held(engine):
    return [tuple(slot.prefix.tokens) for slot in engine.engine.pool.slots]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", KINDS)
def test_a_later_prompt_is_read_beside_the_next_one(models, name, layout):
    with running(models[name], draft_fixed=True, **LAYOUTS[layout]) as engine:
        answer, with_result = begin(engine)
        before = held(engine)[answer.admission.slot]
        ended = Ahead(engine).read(REWRITTEN, answer, is_next=False)
        assert ended.is_done
        assert 300 <= ended.n_tokens <= 300 + MARGIN
        assert held(engine)[answer.admission.slot] == before
        assert n_run(engine, with_result) == len(RESULT) + 1
        asked = request(REWRITTEN + NEXT_QUESTION, 12, top_logprobs=N_VOCAB)
        warm = engine.answer(asked)
        cold = engine.answer(request(asked.prompt, 12, top_logprobs=N_VOCAB, cache_prompt=False))
    assert warm.outcome.usage.n_evaluated == len(NEXT_QUESTION)
    assert warm.outcome.usage.n_drafted
    np.testing.assert_allclose(distributions(warm), distributions(cold), atol=0.03)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", KINDS)
def test_it_gives_way_after_a_pass_and_goes_on_later(models, name, layout):
    with running(models[name], **LAYOUTS[layout]) as engine:
        (answer, with_result), ahead = begin(engine), Ahead(engine)
        first = ahead.read(REWRITTEN, answer, is_next=False, n_passes=2)
        assert (first.n_tokens, first.is_done) == (64, False)
        answer = engine.answer(request(with_result, 4))
        assert answer.outcome.usage.n_evaluated == len(RESULT) + 1
        assert ahead.read(REWRITTEN, answer, is_next=True).n_tokens == pytest.approx(300 - 64, abs=1)
        assert n_run(engine, REWRITTEN + NEXT_QUESTION) == len(NEXT_QUESTION)


@pytest.mark.usefixtures("conversations")
@pytest.mark.parametrize("layout", ["one slot", "a shared cache"])
@pytest.mark.parametrize("name", KINDS)
def test_a_later_prompt_and_the_next_one_both_outlive_a_restart(models, name, layout):
    """The later one starts with the whole of the turn's prompt, as it does after a user's message."""
    question, later = prompt(0, 400), prompt(0, 400) + prompt(2, 300)
    with keeping(models[name], **LAYOUTS[layout]) as engine:
        answer, ahead = engine.answer(request(question, 200)), Ahead(engine)
        for length in (600, 700):
            settle(engine)
            assert ahead.read(later[:length], answer, is_next=False).n_tokens
    assert len(kept("*.ending")) == 2
    for history in (question + tuple(ids(answer)), later):
        with keeping(models[name], **LAYOUTS[layout]) as engine:
            assert n_run(engine, history + RESULT) <= len(RESULT) + 1


def test_passes_grow_while_they_are_quick(models):
    with running(models["single"]) as engine:
        ahead = Ahead(engine)
        ahead.reader = Reader(engine.engine, lambda: 0, clients_keep_slots=False)
        assert ahead.read(TURN, None, is_next=True, n_passes=3).n_tokens == 32 + 64 + 128


@pytest.mark.parametrize("name", KINDS)
def test_a_slot_is_not_borrowed_without_room_in_the_store(models, name):
    with running(models[name], cache_ram_mib=0) as engine:
        answer, with_result = begin(engine)
        assert Ahead(engine).read(REWRITTEN, answer, is_next=False).n_tokens == 0
        assert n_run(engine, with_result) == len(RESULT) + 1


@pytest.mark.parametrize("n_passes", [None, 8])
def test_a_full_store_drops_the_borrowed_slots_text_last(models, n_passes):
    with running(models["single"]) as engine:
        for seed in (5, 6):  # These are longer, and so worth more.
            engine.answer(request(prompt(seed, 900), 1))
        answer, with_result = begin(engine)
        store = engine.engine.pool.store
        store._limit_bytes = store.n_bytes // 2
        store.trim()
        assert Ahead(engine).read(REWRITTEN, answer, is_next=False, n_passes=n_passes).n_tokens > 200
        assert n_run(engine, with_result) == len(RESULT) + 1


def test_a_copy_waits_for_a_long_enough_pause(models):
    with running(models["hybrid"]) as engine:
        (answer, _), ahead = begin(engine), Ahead(engine)
        ended = ahead.read(REWRITTEN, answer, is_next=False, pause_s=0)
        assert (ended.n_tokens, ended.is_done) == (0, False)
        assert ahead.read(REWRITTEN, answer, is_next=False, pause_s=ended.pause_s).n_tokens


def test_a_newer_turn_is_not_replaced_by_the_one_that_lent_the_slot(models):
    with running(models["hybrid"]) as engine:
        (answer, with_result), ahead = begin(engine), Ahead(engine)
        ahead.read(REWRITTEN, answer, is_next=False, n_passes=5)
        answer = engine.answer(request(with_result, 4))
        before = held(engine)
        assert ahead.read(QUESTION, answer, is_next=False).is_done
        assert held(engine) == before


@pytest.mark.parametrize(("n_other", "is_read"), [(60, True), (600, False)])
def test_another_conversation_loses_its_slot_only_if_it_is_short(models, n_other, is_read):
    with running(models["hybrid"]) as engine:
        begin(engine)
        other = engine.answer(request(prompt(5, n_other), 4))
        assert bool(Ahead(engine).read(REWRITTEN, None, is_next=True).n_tokens) == is_read
        assert n_run(engine, prompt(5, n_other) + tuple(ids(other)) + RESULT) == len(RESULT) + 1


def test_a_new_conversation_takes_the_slot_of_a_later_prompt(models):
    with running(models["hybrid"], cache_ram_mib=0, **LAYOUTS["separate caches"]) as engine:
        answer, with_result = begin(engine)
        assert Ahead(engine).read(REWRITTEN, answer, is_next=False).n_tokens
        engine.answer(request(prompt(5, 100), 4))
        assert n_run(engine, with_result) == len(RESULT) + 1


def test_slots_that_clients_keep_hold_only_their_own_conversations(models, tmp_path):
    with running(models["hybrid"], slot_folder=tmp_path, **LAYOUTS["separate caches"]) as engine:
        (answer, _), ahead = begin(engine), Ahead(engine, clients_keep_slots=True)
        assert ahead.read(REWRITTEN, answer, is_next=False).n_tokens == 0
        assert ahead.read(REWRITTEN, answer, is_next=True).n_tokens
        assert held(engine)[answer.admission.slot] == REWRITTEN
        manage(engine, "erase", slot=answer.admission.slot)
        assert ahead.read(REWRITTEN, answer, is_next=True).n_tokens == 0


def test_what_is_read_is_its_owners(models):
    owner = Owner("key", "salt")
    with running(models["single"]) as engine:
        assert Ahead(engine).read(REWRITTEN, None, is_next=True, owner=owner).n_tokens == len(REWRITTEN)
        assert n_run(engine, REWRITTEN + NEXT_QUESTION) == len(REWRITTEN + NEXT_QUESTION)
        assert n_run(engine, REWRITTEN + NEXT_QUESTION, owner=owner) == len(NEXT_QUESTION)
