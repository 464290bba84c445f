"""Qwen3.8-Flash-Next and Gemma 4's mixture of experts, each with a head in a file of its own."""

import pytest
from support import small_twins
from support.engines import assert_mixed_drafting, ids, prompt, request, running

VARIED = {"temperature": 1, "seed": 3}


@pytest.mark.parametrize(
    ("write", "mode"), [(small_twins.qwen_flash_next, "single"), (small_twins.gemma, "shared")]
)
@pytest.mark.parametrize("settings", [{"draft_fixed": True}, {"draft_window": 32, "draft_vocabulary": 600}])
def test_the_head_drafts_and_changes_no_token(write, mode, settings, tmp_path):
    model = write(tmp_path / "twin.gguf")
    asked = [request(prompt(seed, n), 80, sampling=VARIED) for seed, n in enumerate((90, 7, 200))]
    with running(model, drafters=()) as plain:
        expected = [plain.answer(one) for one in asked]
    with running(model, slots=2, **settings) as engine:
        assert engine.loaded.speculator.drafter.mode == mode
        answers = engine.answer_all(asked, stagger=2)
        again = engine.answer(request((*asked[2].prompt, *ids(answers[2])[:40]), 20, sampling=VARIED))
    assert_mixed_drafting(*answers)
    assert list(map(ids, answers)) == list(map(ids, expected))
    assert again.outcome.usage.n_cached > 150
    assert again.outcome.usage.n_accepted
