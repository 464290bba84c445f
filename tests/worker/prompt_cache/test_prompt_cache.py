"""What an agent's next turn has to run again, and that what it skips was right."""

from dataclasses import replace

import numpy as np
import pytest
from support.engines import assert_mixed_drafting, distributions, ids, prompt, request, running, text
from support.guesses import assert_as_from_scratch, spy_on_guesses
from support.tiny import N_VOCAB

from paceline.core.errors import ComputeError
from paceline.core.events import Progress, StopReason
from paceline.core.requests import SoFar
from paceline.core.tokens import common_length
from paceline.worker.prompt_cache.prefix import MARGIN

EVERY_KIND = ["single", "chained", "shared", "hybrid", "windowed"]
OPENING = prompt(99, 4)  # of an answer; the next turn's template leaves it out, as Qwen's does


def ask(tokens, n_tokens=12, **fields):
    return request(tokens, n_tokens, top_logprobs=N_VOCAB, **fields)


def assert_as_if_alone(model, tickets):
    with running(model, drafters=(), cache_ram_mib=0) as plain:
        for ticket in tickets:
            expected = plain.answer(ask(ticket.request.prompt, len(ticket.tokens), cache_prompt=False))
            np.testing.assert_allclose(distributions(ticket), distributions(expected), atol=0.03)


def n_run(ticket):
    return ticket.outcome.usage.n_evaluated


@pytest.mark.parametrize("name", EVERY_KIND)
def test_two_conversations_in_one_slot_run_only_their_new_tokens(models, name):
    histories = [prompt(0, 120), prompt(1, 120)]
    with running(models[name], draft_fixed=True) as engine:
        for turn in range(20):
            answer = engine.answer(ask(histories[turn % 2] + OPENING))
            histories[turn % 2] += tuple(ids(answer)) + prompt(turn + 2, 30)
    assert max(map(n_run, engine.tickets[2:])) <= 12 + 30 + MARGIN + 1  # A head needs one hidden row.
    assert_as_if_alone(models[name], engine.tickets[-3:])
    assert sum(ticket.outcome.usage.n_accepted for ticket in engine.tickets[-6:]) > 6


@pytest.mark.parametrize("name", ["single", "chained", "shared", "hybrid"])
def test_the_head_comes_back_with_its_conversation(models, monkeypatch, name):
    with running(models[name], draft_fixed=True) as engine:
        first = engine.answer(request(prompt(0, 90) + OPENING, 9))
        engine.answer(request(prompt(1, 90), 9))
        guesses = spy_on_guesses(monkeypatch)
        again = engine.answer(request(prompt(0, 90) + tuple(ids(first)) + prompt(2, 5), 12))
    assert again.outcome.usage.n_cached >= 90 - MARGIN
    assert_as_from_scratch(models[name], list(guesses), atol=0.05)


def test_a_draft_model_comes_back_with_its_conversation(models):
    """It is the target itself, so each of its guesses is right if its cache is."""
    model = models["headless"]
    with running(model, head=model, drafters=("model",), draft_fixed=True) as engine:
        *_, again = [engine.answer(request(prompt(seed, n), 20)) for seed, n in ((0, 90), (1, 90), (0, 99))]
    assert again.outcome.usage.n_cached >= 89
    assert again.outcome.usage.n_accepted == again.outcome.usage.n_drafted > 0


def test_a_system_prompt_is_kept_once_two_conversations_have_parted_after_it(models):
    with running(models["hybrid"]) as engine:
        answers = [engine.answer(ask(prompt(0, 200) + prompt(seed, 80))) for seed in (1, 2, 3, 4)]
    assert [n_run(answer) for answer in answers] == [280, 280, 80 + MARGIN, 80 + MARGIN]
    assert_as_if_alone(models["hybrid"], answers[2:])


@pytest.mark.parametrize(("most", "n_cached"), [(32, 256), (2, 0), (0, 0)])
def test_a_long_prompt_has_checkpoints_along_it(models, most, n_cached):
    settings = {"checkpoint_min_step": 128, "micro_batch_size": 64, "max_checkpoints": most}
    with running(models["hybrid"], **settings) as engine:
        engine.answer(ask(prompt(0, 600)))
        edited = engine.answer(ask(prompt(0, 600)[:300] + prompt(1, 20)))
    assert edited.outcome.usage.n_cached == n_cached
    assert_as_if_alone(models["hybrid"], [edited])


def test_common_length_at_every_kind_of_place():
    for n in (0, 1, 255, 256, 257, 512, 700):
        same = list(range(n))
        assert common_length(same, same) == common_length([*same, -1, *same], [*same, -2, *same]) == n
        assert common_length(same, [*same, 1]) == n


def test_the_store_keeps_to_its_limit_and_drops_the_oldest(models):
    with running(models["single"], cache_ram_mib=1, context_size=512) as engine:
        for seed in range(12):
            engine.answer(request(prompt(seed, 400), 1))
        assert 12 * engine.engine.pool.slots[0].n_bytes() > 2**20
        assert n_run(engine.answer(request(prompt(10, 400), 1))) <= 2
        assert n_run(engine.answer(request(prompt(0, 400), 1))) == 400


@pytest.mark.parametrize("settings", [{"cache_ram_mib": 0}, {}])
def test_nothing_is_stored_unasked(models, settings):
    with running(models["single"], **settings) as engine:
        engine.answer(request(prompt(0, 90), 1, cache_prompt=bool(settings)))
        assert [n_run(engine.answer(request(prompt(seed, 90), 1))) for seed in (1, 0)] == [90, 90]


@pytest.mark.parametrize("name", ["single", "hybrid"])
def test_a_conversation_pushed_out_of_a_shared_cache_comes_back(models, name):
    with running(models[name], slots=2, unified_cache=True, context_size=512) as engine:
        *_, again = [engine.answer(ask(prompt(seed, n))) for seed, n in ((0, 300), (1, 400), (0, 320))]
    assert n_run(again) <= 20 + MARGIN
    assert_as_if_alone(models[name], [again])


@pytest.mark.parametrize("name", ["single", "hybrid"])
def test_several_answers_to_one_prompt_read_it_once(models, name):
    with running(models[name], slots=3, context_size=1536, micro_batch_size=64, draft_fixed=True) as engine:
        answers = engine.answer_all([ask(prompt(0, 200), 30)] * 3)
    assert sorted(map(n_run, answers))[1] <= MARGIN
    assert len({answer.admission.slot for answer in answers}) == 3
    assert_mixed_drafting(*answers)
    assert_as_if_alone(models[name], answers)


@pytest.mark.parametrize("name", EVERY_KIND)
def test_an_idle_slot_between_busy_ones_costs_no_pass_and_keeps_its_text(models, name):
    with running(models[name], slots=3, draft_fixed=True) as engine:
        engine.answer(ask(prompt(0, 100), slot=1))
        outer = [engine.submit(ask(prompt(slot + 1, 20), 40, slot=slot)) for slot in (0, 2)]
        while not all(ticket.tokens for ticket in outer):
            engine.step()
        reports = [engine.step() for _ in range(5)]
        again = engine.answer(ask(prompt(0, 110), slot=1))
    assert {(report.n_passes, report.n_slots_passed) for report in reports} == {(1, 2)}
    assert n_run(again) <= 10 + MARGIN
    assert_mixed_drafting(*outer)
    assert_as_if_alone(models[name], [*outer, again])


def test_a_filler_keeps_its_text_through_a_pass_that_fails(models, monkeypatch):
    with running(models["single"], slots=3, draft_fixed=True) as engine:
        engine.answer(ask(prompt(0, 100), slot=1))
        outer = [engine.submit(ask(prompt(slot + 1, 20), 40, slot=slot)) for slot in (0, 2)]
        for _ in range(4):
            engine.step()
        target, launch = engine.loaded.target, engine.loaded.target.launch
        with monkeypatch.context() as patch:
            patch.setattr(target, "launch", lambda batch: launch(batch)._replace(status=1))
            engine.step()
        again = engine.answer(ask(prompt(0, 110), slot=1))
    assert all("the cache is full" in str(ticket.outcome.error) for ticket in outer)
    assert n_run(again) <= 10 + MARGIN


@pytest.mark.parametrize("holder", ["a checkpoint", "the store", "another slot"])
def test_tokens_are_run_again_if_their_state_cannot_be_restored(models, monkeypatch, holder):
    def fail(*_, **__):
        raise ComputeError("no memory")

    with running(models["hybrid"], slots=2) as engine:
        engine.answer(ask(prompt(0, 100), slot=0))
        if holder == "the store":
            engine.answer(ask(prompt(1, 100), slot=0))
        monkeypatch.setattr(engine.loaded.target, "restore", fail)
        again = engine.answer(ask(prompt(0, 110), slot=int(holder == "another slot")))
    assert n_run(again) == 110
    assert_as_if_alone(models["hybrid"], [again])


@pytest.mark.parametrize("name", ["single", "hybrid", "shared"])
def test_a_shifted_context_goes_on_from_what_it_kept(models, name):
    with running(models[name], context_size=256, context_shift=True, draft_fixed=True) as engine:
        answer = engine.answer(ask(prompt(0, 200), 300, n_keep=50, n_discard=100))
    assert (len(answer.tokens), answer.outcome.reason, answer.outcome.truncated) == (
        300,
        StopReason.LIMIT,
        True,
    )
    assert_mixed_drafting(answer)
    full = prompt(0, 200) + tuple(ids(answer)[:56])
    n_keep = 50 + engine.info.adds_bos
    with running(models[name], drafters=()) as plain:
        expected = plain.answer(ask(full[:n_keep] + full[n_keep + 100 :], 20))
    np.testing.assert_allclose(distributions(answer)[56:76], distributions(expected), atol=0.03)


def test_progress_runs_from_the_cached_tokens_to_the_whole_prompt(models):
    with running(models["single"], micro_batch_size=64, drafters=()) as engine:
        engine.answer(request(prompt(0, 50), 1))
        engine.submit(request(prompt(0, 200), 5))
        events = [event for _ in range(8) for _, event in engine.step().events]
    assert [event.n_processed for event in events if isinstance(event, Progress)] == [50, 114, 178, 200]


@pytest.mark.parametrize("n_sent", [1, 55, 56, 57, 200])
def test_an_answer_resumes_on_either_side_of_a_shift(models, n_sent):
    asked = request(prompt(0, 200), 250, sampling={"temperature": 1, "dry_multiplier": 1}, n_keep=50)
    with running(models["quantised"], context_size=256, context_shift=True) as engine:
        whole = engine.answer(asked)
        rest = engine.answer(replace(asked, so_far=SoFar(tuple(ids(whole)[:n_sent]), None, 0, 1, 1)))
    assert (ids(rest), text(rest)) == (ids(whole)[n_sent:], "".join(t.text for t in whole.tokens[n_sent:]))
    assert (rest.outcome.usage.n_generated, rest.outcome.truncated) == (250, True)


def test_a_loop_of_tool_calls_that_the_template_rewrites_is_all_that_runs_again(models):
    history = prompt(0, 150)
    with running(models["hybrid"]) as engine:
        for task in range(3):
            asked = engine.answer(ask(history + OPENING))
            assert n_run(asked) <= (40 + len(OPENING) + MARGIN if task else 154)
            for n_calls in range(1, 5):
                calls = prompt(task + 1, 200)[: 30 * n_calls]
                engine.answer(ask(history + OPENING + calls), forks=[len(history)])
            history += prompt(task + 10, 40)
    assert_as_if_alone(models["hybrid"], [asked])
