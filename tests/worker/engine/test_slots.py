"""Prefix reuse, limits, cancelling and a full cache."""

import numpy as np
import pytest
from support.engines import assert_mixed_drafting, distributions, ids, prompt, request, running
from support.tiny import N_VOCAB

from paceline.core.errors import ContextExceededError
from paceline.core.events import Failed, Requeued, StopReason, Token
from paceline.core.requests import Grammar

EVERY_KIND = ["single", "chained", "shared", "hybrid", "windowed"]


@pytest.mark.parametrize("name", EVERY_KIND)
def test_a_reused_prefix_gives_the_same_logits_as_none(models, name):
    """Seeded edits of a conversation: go on, ask again, change the end, change the middle."""
    chance = np.random.default_rng(0)
    history, n_cached = prompt(0, 100), []
    with (
        running(models[name], micro_batch_size=32) as engine,
        running(models[name], drafters=()) as plain,
    ):
        for turn in range(16):
            asked = request(history, 12, top_logprobs=N_VOCAB)
            answer = engine.answer(asked)
            expected = plain.answer(request(history, 12, top_logprobs=N_VOCAB, cache_prompt=False))
            np.testing.assert_allclose(distributions(answer), distributions(expected), atol=0.03)
            assert expected.outcome.usage.n_cached == 0
            n_cached.append(answer.outcome.usage.n_cached)
            kept = [history + tuple(ids(answer)), history, history[:-2], history[: chance.integers(20, 90)]][
                turn % 4
            ]
            history = kept + prompt(turn + 1, 0 if turn % 4 == 1 else 30)
    assert min(n_cached[1::4] + n_cached[2::4] + n_cached[3::4]) > 20
    assert any(ticket.outcome.usage.n_accepted for ticket in engine.tickets)


def test_a_conversation_returns_to_its_slot(models):
    with running(models["single"], slots=3) as engine:
        firsts = [engine.answer(request(prompt(seed, 50), 5)) for seed in range(3)]
        again = engine.answer(request(prompt(1, 50) + prompt(9, 10), 5))
        pinned = engine.answer(request(prompt(1, 50), 5, slot=firsts[0].admission.slot))
    assert len({first.admission.slot for first in firsts}) == 3
    assert (again.admission.slot, again.outcome.usage.n_cached >= 49) == (firsts[1].admission.slot, True)
    assert (pinned.admission.slot, pinned.outcome.usage.n_cached >= 48) == (firsts[0].admission.slot, True)


@pytest.mark.parametrize("unified", [False, True])
@pytest.mark.parametrize("name", EVERY_KIND)
def test_an_answer_that_fills_the_context_ends_as_truncated(models, name, unified):
    with running(models[name], context_size=256, draft_fixed=True, unified_cache=unified) as engine:
        answer = engine.answer(request(prompt(0, 200), None))
        shorter = engine.answer(request(prompt(1, 200), 55))
        with pytest.raises(ContextExceededError, match="256 tokens"):
            engine.submit(request(prompt(0, 256)))
    assert_mixed_drafting(answer)
    assert (len(answer.tokens), answer.outcome.reason, answer.outcome.truncated) == (
        56,
        StopReason.LIMIT,
        True,
    )
    assert (len(shorter.tokens), shorter.outcome.truncated) == (55, False)


@pytest.mark.parametrize("limit", range(7))
def test_drafts_never_overshoot_the_limit(models, limit):
    with running(models["single"], draft_fixed=True) as engine:
        answer = engine.answer(request(prompt(0, 10), limit))
    assert len(answer.tokens) == answer.outcome.usage.n_generated == limit
    assert (answer.outcome.usage.n_drafted > 0) == (limit > 2)


@pytest.mark.parametrize("name", EVERY_KIND)
def test_answers_survive_a_full_shared_cache(models, name):
    asked = [request(prompt(seed, 40), 150) for seed in range(3)]
    with running(models[name], drafters=()) as plain:
        expected = [ids(plain.answer(one)) for one in asked]
    with running(models[name], slots=3, context_size=256, unified_cache=True) as engine:
        answers, events = [engine.submit(one) for one in asked], []
        while engine.engine.has_work:
            events += [event for _, event in engine.step().events]
    assert Requeued() in events
    waited_at = events.index(Requeued())
    assert (
        3 * 40 + sum(isinstance(event, Token) for event in events[:waited_at]) > 256
    )  # drafts gave way first
    assert list(map(ids, answers)) == expected
    assert_mixed_drafting(*answers)


def test_a_long_prompt_does_not_hold_up_a_running_answer(models):
    with running(models["single"], slots=2, context_size=2048, micro_batch_size=64) as engine:
        streaming = engine.submit(request(prompt(0, 5), 500))
        engine.step()
        long, n_rounds = engine.submit(request(prompt(1, 600), 1)), 0
        while not long.outcome:
            before, n_rounds = len(streaming.tokens), n_rounds + 1
            engine.step()
            assert len(streaming.tokens) > before
    assert n_rounds >= 600 / 64


def test_without_continuous_batching_a_request_waits_for_the_batch(models):
    with running(models["single"], slots=2, continuous_batching=False) as engine:
        first = engine.submit(request(prompt(0, 5)))
        engine.step()
        second = engine.submit(request(prompt(1, 5)))
        while not first.outcome:
            assert not second.admission
            engine.step()
        engine.finish()
    assert len(second.tokens) == 40


@pytest.mark.parametrize("n_rounds", [0, 1, 8], ids=["waiting", "in prefill", "generating"])
def test_cancelling_leaves_the_slot_usable(models, n_rounds):
    asked = request(prompt(0, 100), 60)
    with running(models["hybrid"], drafters=()) as plain:
        expected = ids(plain.answer(asked))
    with running(models["hybrid"], micro_batch_size=32) as engine:
        cancelled = engine.submit(asked)
        for _ in range(n_rounds):
            engine.step()
        engine.engine.cancel(cancelled.id)
        assert ids(engine.answer(asked)) == expected
    assert cancelled.outcome.reason is StopReason.CANCELLED


def test_a_request_with_no_token_to_pick_fails_alone(models):
    sampling = {"logit_bias": ((ord("a"), -np.inf),), "ignore_eos": False}
    only_a = Grammar("gbnf", 'root ::= "a"')
    with running(models["single"], slots=2) as engine:
        bad = engine.submit(request(prompt(0, 10), sampling=sampling, grammar=only_a))
        good = engine.submit(request(prompt(1, 10)))
        engine.finish()
    assert isinstance(bad.outcome, Failed)
    assert len(good.tokens) == 40
