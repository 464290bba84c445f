"""Drafting changes nothing but speed, in every head mode."""

import numpy as np
import pytest
from support.engines import assert_mixed_drafting, distributions, ids, prompt, request, running
from support.tiny import N_VOCAB

MODES = {
    "single": "single", "chained": "chained", "shared": "shared",
    "hybrid": "single", "sidecar": "single", "windowed": "single",
}  # fmt: skip
# A state that is wrong by one token moves these logprobs by tenths.
ROUNDING = 0.03


def assert_same_answers(drafted, plain):
    for ours, theirs in zip(drafted, plain, strict=True):
        assert theirs.outcome.usage.n_drafted == 0
        assert ids(ours) == ids(theirs)
        np.testing.assert_allclose(distributions(ours), distributions(theirs), atol=ROUNDING)


@pytest.mark.parametrize("fixed", [True, False])
@pytest.mark.parametrize("name", MODES)
def test_logits_after_rejected_drafts_match_plain_decoding(models, name, fixed):
    asked = request(prompt(0, 50), 80, top_logprobs=N_VOCAB)
    with running(models[name], drafters=()) as plain:
        expected = plain.answer(asked)
    with running(models[name], draft_fixed=fixed) as engine:
        assert engine.info.drafter_modes == (MODES[name],)
        answer = engine.answer(asked)
    assert_mixed_drafting(answer)
    assert_same_answers([answer], [expected])


@pytest.mark.parametrize("fixed", [True, False])
@pytest.mark.parametrize("unified", [False, True])
@pytest.mark.parametrize("name", MODES)
def test_slots_of_unequal_progress_match_plain_decoding_alone(models, name, unified, fixed):
    sizes = [(70, 60), (5, 23), (130, 45), (33, 70), (12, 30), (90, 41)]  # more requests than slots
    asked = [request(prompt(seed, n), limit, top_logprobs=N_VOCAB) for seed, (n, limit) in enumerate(sizes)]
    with running(models[name], drafters=()) as plain:
        expected = [plain.answer(one) for one in asked]
    with running(
        models[name], slots=4, unified_cache=unified, draft_fixed=fixed, micro_batch_size=64
    ) as engine:
        answers = engine.answer_all(asked, stagger=2)
    assert {answer.admission.slot for answer in answers} == {0, 1, 2, 3}
    assert_mixed_drafting(*answers)
    assert_same_answers(answers, expected)


@pytest.mark.parametrize("unified", [False, True])
@pytest.mark.parametrize("name", MODES)
def test_long_prompts_at_once_keep_their_acceptance(models, name, unified):
    asked = [request(prompt(seed, 500 + 90 * seed), 60) for seed in range(4)]
    with running(models[name], draft_fixed=True) as engine:
        alone = [engine.answer(one) for one in asked]
    options = {"slots": 4, "context_size": 4096, "unified_cache": unified, "micro_batch_size": 128}
    with running(models[name], draft_fixed=True, **options) as engine:
        together = engine.answer_all(asked)
    assert_mixed_drafting(*together)
    for one, other in zip(alone, together, strict=True):
        assert one.outcome.usage.accepted_by_position == other.outcome.usage.accepted_by_position


@pytest.mark.parametrize("name", ["single", "hybrid"])
def test_slots_in_step_share_one_pass(models, name):
    with running(models[name], slots=4) as engine:
        tickets = [engine.submit(request(prompt(seed, 20), 200)) for seed in range(4)]
        while not all(ticket.tokens for ticket in tickets):
            engine.step()
        reports = [engine.step() for _ in range(10)]
        engine.finish()
    assert [(report.n_passes, report.n_slots_passed) for report in reports] == [(1, 4)] * 10
    assert all(ticket.outcome.usage.n_accepted for ticket in tickets)


@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_fixed_draft_has_its_length_whenever_there_is_room(models, length):
    with running(models["hybrid"], draft_fixed=True, draft_max=length) as engine:
        usage = engine.answer(request(prompt(0, 10), 100)).outcome.usage
    assert usage.n_generated == 100
    assert len(usage.accepted_by_position) == length
    shortfall_at_the_end = length * (length - 1) // 2
    assert 0 <= length * usage.n_drafts - usage.n_drafted <= shortfall_at_the_end
