"""A prompt's log-probabilities are those that generating it gave."""

import pytest
from support.engines import assert_mixed_drafting, ids, prompt, request, running


def scores(tokens):
    return [
        [(one.token, one.value) for one in (token.logprob, *token.top_logprobs) if one] for token in tokens
    ]


@pytest.mark.parametrize("settings", [{}, {"drafters": ()}, {"slots": 3, "batch_size": 20}])
@pytest.mark.parametrize("name", ["single", "hybrid"])
def test_they_equal_those_of_generating_the_same_tokens(models, name, settings):
    with running(models[name], **settings) as engine:
        made = engine.answer(request(prompt(0, 9), 100, sampling={"temperature": 1}, top_logprobs=3))
        asked = [
            request((*prompt(0, 9), *ids(made)[:n]), left, top_logprobs=3, scores_prompt=True)
            for n, left in ((100, 0), (60, 30))
        ]
        _, whole, part = engine.answer_all([request(prompt(1, 5), 60), *asked], stagger=1)
        plain = engine.answer(request(asked[1].prompt, 30))
    assert [token.token for token in whole.scored_prompt] == list(asked[0].prompt) and not whole.tokens
    assert not whole.scored_prompt[0].logprob and scores(whole.scored_prompt[9:]) == scores(made.tokens)
    assert scores(part.scored_prompt) == scores(whole.scored_prompt[:69]) and ids(part) == ids(plain)
    if "drafters" not in settings:
        assert_mixed_drafting(part)


def test_a_prompt_of_one_token(models):
    with running(models["single"]) as engine:
        assert len(engine.answer(request((5,), 0, top_logprobs=0, scores_prompt=True)).scored_prompt) == 1


def test_many_prompts_are_scored_in_wide_passes(models):
    with running(models["single"], slots=16, context_size=4096, drafters=()) as engine:
        before = engine.loaded.target.n_passes
        engine.answer_all([request(prompt(n, 32), 0, top_logprobs=0, scores_prompt=True) for n in range(16)])
        assert engine.loaded.target.n_passes - before == 4
