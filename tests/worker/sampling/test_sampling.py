"""Sampling on the real back end: the same with drafting as without, and true to the target."""

from collections import Counter

import numpy as np
import pytest
from support.engines import assert_mixed_drafting, distributions, ids, prompt, request, running, text
from support.tiny import EOS, N_VOCAB

from paceline.core.events import StopReason

OPEN = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
LETTERS = {"logit_bias": tuple((token, 30) for token in range(ord("n"), ord("z")))}
SETTINGS = {
    "temperature": OPEN,
    "top_k": OPEN | {"top_k": 3},
    "top_p": OPEN | {"top_p": 0.6},
    "min_p": OPEN | {"min_p": 0.3},
    "defaults": {"temperature": 0.8},
    "repeat": {"repeat_penalty": 1.8},
    "presence": {"presence_penalty": 3, "repeat_last_n": -1},
    "frequency": {"frequency_penalty": 2, "repeat_last_n": 50},
    "bias": LETTERS,
    "typical": OPEN | {"typical_p": 0.7},
    "top_n_sigma": OPEN | {"top_n_sigma": 1},
    "xtc": OPEN | {"xtc_probability": 0.5},
    "dry": {"dry_multiplier": 5, "dry_allowed_length": 1},
    "dynatemp": OPEN | {"dynatemp_range": 0.5},
    "mirostat 1": OPEN | {"mirostat": 1, "mirostat_tau": 2},
    "mirostat 2": OPEN | {"mirostat": 2, "mirostat_tau": 2},
    "adaptive": OPEN | {"adaptive_target": 0.5, "samplers": ("adaptive_p",)},
    "order": {"temperature": 2, "top_p": 0.3, "samplers": ("temperature", "top_p")},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_has_the_same_effect_with_drafting(models, name):
    asked = request(prompt(0, 20), 100, sampling=SETTINGS[name])
    with running(models["hybrid"], drafters=()) as plain:
        expected, greedy = plain.answer(asked), plain.answer(request(prompt(0, 20), 100))
    with running(models["hybrid"]) as engine:
        answer = engine.answer(asked)
    assert_mixed_drafting(answer)
    assert ids(answer) == ids(expected) != ids(greedy)


def test_each_setting_gives_its_own_text_and_so_does_each_choice(models):
    asked = [request(prompt(0, 20), 100, sampling=one) for one in SETTINGS.values()]
    with running(models["single"]) as engine:
        answers = engine.answer_all([*asked, request(prompt(0, 20), 100, sampling=OPEN, choice=1)])
    assert len({tuple(ids(answer)) for answer in answers}) == len(answers)


def test_chances_after_sampling_are_those_of_the_draw(models):
    fields = {"sampling": OPEN | {"top_k": 3, "temperature": 0.5}, "top_logprobs": 5}
    with running(models["single"]) as engine:
        before, after = (
            engine.answer(request(prompt(0, 20), 9, **fields, post_sampling_probs=on)) for on in (False, True)
        )
    assert ids(before) == ids(after)
    for raw, drawn in zip(before.tokens, after.tokens, strict=True):
        weights = np.exp([2 * value for value in raw.top_logprobs.values[:3]])
        np.testing.assert_allclose(
            np.exp([p.value for p in drawn.top_logprobs]), weights / weights.sum(), atol=0.02
        )


def test_sampled_frequencies_match_the_targets_distribution(models):
    """The second token is the first that is drafted. Its chance is summed over all first tokens."""
    opening, n_draws, temperature, top_k = prompt(3, 8), 2500, 2.0, 4
    expected = np.zeros(N_VOCAB)

    def chances(engine, tokens):
        logprobs = distributions(engine.answer(request(tokens, 1, top_logprobs=N_VOCAB)))[0]
        weights = np.exp(logprobs / temperature) * (logprobs >= np.sort(logprobs)[-top_k])
        return weights / weights.sum()

    with running(models["single"], drafters=()) as plain:
        for first in np.flatnonzero(firsts := chances(plain, opening)).tolist():
            expected += firsts[first] * chances(plain, (*opening, first))
    sampling = OPEN | {"temperature": temperature, "top_k": top_k}
    with running(models["single"], slots=4, draft_fixed=True) as engine:
        answers = engine.answer_all(
            [request(opening, 3, sampling=sampling | {"seed": s}) for s in range(n_draws)]
        )

    assert all(answer.outcome.usage.n_drafted for answer in answers)
    assert 0.1 < np.mean([answer.outcome.usage.n_accepted for answer in answers]) < 0.95
    counts = Counter(ids(answer)[1] for answer in answers)
    seen = np.array([counts[token] for token in range(N_VOCAB)])
    assert (np.abs(seen - n_draws * expected) <= 4 * np.sqrt(n_draws * expected * (1 - expected))).all()


def test_a_stop_string_cuts_an_accepted_run_where_it_would_cut_plain_decoding(models):
    sampling = LETTERS | {"temperature": 1.5}
    with running(models["hybrid"], draft_fixed=True) as engine:
        whole = engine.answer(request(prompt(0, 20), 60, sampling=sampling))
        assert_mixed_drafting(whole)
        for start in range(0, 40, 3):
            stop = text(whole)[start : start + 4]
            answer = engine.answer(request(prompt(0, 20), 60, sampling=sampling, stop=(stop, "never")))
            assert text(answer) == text(whole).partition(stop)[0]
            assert len(answer.tokens) == len(text(answer)) + 4
            assert (answer.outcome.reason, answer.outcome.stop_string) == (StopReason.WORD, stop)


def test_the_end_token_ends_an_answer_unless_ignored(models):
    sampling = OPEN | {"logit_bias": ((EOS, 4),)}
    with running(models["single"], draft_fixed=True) as engine:
        ended = engine.answer(request(prompt(0, 20), 500, sampling=sampling | {"ignore_eos": False}))
        endless = engine.answer(request(prompt(0, 20), 500, sampling=sampling))
    assert (ended.outcome.reason, ids(ended).index(EOS)) == (StopReason.EOS, len(ended.tokens) - 1)
    assert (endless.outcome.reason, EOS in ids(endless)) == (StopReason.LIMIT, False)
    assert_mixed_drafting(endless)
