"""A head takes a draft's steps in one pass, from the picks that the host would have made."""

import pytest
from support import small_twins
from support.engines import assert_mixed_drafting, ids, prompt, request, running
from support.guesses import assert_as_from_scratch, spy_on_guesses

from paceline.native.context import Context
from paceline.worker.drafting.device_steps import DeviceSteps

SAMPLINGS = {
    "greedy": {},
    "unfiltered": {"temperature": 1.5, "top_k": 20, "top_p": 1, "min_p": 0},
    "top-p": {"temperature": 1.5, "top_k": 20, "top_p": 0.6, "min_p": 0},
    "min-p": {"temperature": 1.5, "top_k": 20, "top_p": 1, "min_p": 0.3},
}


def steady_rounds(engine, monkeypatch, n_rounds=20):
    """Returns the lengths of the first stream's drafts, and how often the host waited in each round."""
    for _ in range(3):
        engine.step()
    waits, wait = [], Context.wait
    with monkeypatch.context() as patch:
        patch.setattr(Context, "wait", lambda context: (waits.append(context), wait(context)))
        lengths = [engine.step().plans[0].length for _ in range(n_rounds)]
    return lengths, len(waits) / n_rounds


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("name", ["single", "hybrid", "shared"])
def test_a_round_waits_once_for_its_draft_and_once_for_its_pass(models, name, sampling, monkeypatch):
    guesses = spy_on_guesses(monkeypatch)
    with running(models[name], draft_fixed=True) as engine:
        ticket = engine.submit(request(prompt(0, 20), 100, sampling=SAMPLINGS[sampling]))
        lengths, n_waits = steady_rounds(engine, monkeypatch)
        engine.finish()
    assert n_waits == 2
    assert lengths.count(3) >= 16  # The device may pick an end token, which the request bans.
    assert ticket.outcome.usage.n_accepted
    assert_as_from_scratch(models[name], guesses[:30])


@pytest.mark.parametrize("write", [small_twins.qwen, small_twins.qwen_flash_next, small_twins.gemma])
def test_trimmed_steps_of_several_slots_draft_what_single_steps_do(write, gpu, tmp_path, monkeypatch):
    monkeypatch.setattr("paceline.native.traits._LIKE_CUDA", gpu)
    model, warm = write(tmp_path / "twin.gguf"), {"temperature": 4, "top_k": 20}
    asked = [
        request(prompt(seed, n), 60, sampling=warm | {"seed": seed}) for seed, n in enumerate((30, 9, 50))
    ]

    def answers():
        settings = {"slots": 3, "unified_cache": True, "draft_max": 3, "draft_vocabulary": 600}
        with running(model, row_ms=0.001, step_ms=0.001, drafters=("head",), **settings) as engine:
            head = engine.loaded.speculator.drafter
            assert head.trimming
            n_before = head.context.n_passes
            return engine.answer_all(asked), head.context.n_passes - n_before

    at_once, n_passes = answers()
    monkeypatch.setattr(DeviceSteps, "n_at_once", lambda *given: 1)
    singly, n_single_passes = answers()
    assert n_passes < 0.6 * n_single_passes
    assert_mixed_drafting(*at_once)
    ours, theirs = (sum(one.outcome.usage.n_accepted for one in tickets) for tickets in (at_once, singly))
    assert ours == pytest.approx(theirs, rel=0.15)


def test_a_pick_that_the_device_did_not_foresee_ends_the_draft(models, monkeypatch):
    guesses = spy_on_guesses(monkeypatch)
    banning = SAMPLINGS["unfiltered"] | {"logit_bias": tuple((token, -99.0) for token in range(0, 256, 3))}
    with running(models["single"], drafters=()) as plain:
        expected = plain.answer(asked := request(prompt(0, 20), 100, sampling=banning))
    with running(models["single"], draft_fixed=True) as engine:
        ticket = engine.submit(asked)
        lengths, _ = steady_rounds(engine, monkeypatch)
        engine.finish()
    assert set(lengths) == {1, 2, 3}
    assert ids(ticket)[:20] == ids(expected)[:20]
    assert_as_from_scratch(models["single"], guesses[:40])


def test_a_request_with_penalties_takes_its_steps_singly(models, monkeypatch):
    with running(models["single"], draft_fixed=True) as engine:
        engine.submit(request(prompt(0, 20), 100, sampling={"presence_penalty": 1.5}))
        assert steady_rounds(engine, monkeypatch) == ([3] * 20, 4)
