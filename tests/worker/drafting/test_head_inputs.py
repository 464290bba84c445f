"""A head that is fed the wrong rows still gives the right text, so its inputs are checked directly.

Every guess made in a busy engine is compared with one made from scratch, with nothing carried over.
"""

import gguf
import numpy as np
import pytest
from support import tiny
from support.engines import assert_mixed_drafting, ids, prompt, request, running
from support.guesses import assert_as_from_scratch, logits_from_scratch, spy_on_guesses

from paceline.core.requests import Speculation
from paceline.native.passes import Entry
from paceline.worker.prompt_cache.prefix import MARGIN


@pytest.mark.parametrize("unified", [False, True])
@pytest.mark.parametrize("name", ["single", "chained", "shared", "hybrid"])
def test_each_guess_equals_one_from_scratch(models, name, unified, monkeypatch):
    guesses = spy_on_guesses(monkeypatch)
    opening = prompt(0, 90)
    with running(
        models[name], slots=2, unified_cache=unified, draft_fixed=True, micro_batch_size=32
    ) as engine:
        first, second = engine.answer_all([request(opening, 15), request(prompt(1, 40), 15)], stagger=1)
        followed = opening + tuple(token.token for token in first.tokens) + prompt(2, 5)
        for reusing in (followed, followed, followed[:-1] + prompt(3, 9)):
            assert engine.answer(request(reusing, 8)).outcome.usage.n_cached >= 90 - MARGIN
    assert_mixed_drafting(first, second)

    assert_as_from_scratch(models[name], guesses)


@pytest.mark.parametrize("name", ["single", "chained", "hybrid"])
def test_a_head_that_has_rested_catches_up(models, name, monkeypatch):
    guesses = spy_on_guesses(monkeypatch)
    with running(models[name], drafters=("head",), micro_batch_size=32) as engine:
        rested = engine.answer(request(prompt(0, 20), 100, speculation=Speculation(n_max=0)))
        assert not guesses
        assert engine.answer(request((*prompt(0, 20), *ids(rested)), 20)).outcome.usage.n_cached == 119
    assert_as_from_scratch(models[name], guesses)


@pytest.mark.parametrize("name", ["single", "chained", "hybrid"])
def test_a_window_holds_just_the_latest_rows(models, name, monkeypatch):
    """Cells are reused many times over. Each slot's window starts within a round of its last token."""
    guesses = spy_on_guesses(monkeypatch)
    with running(models[name], slots=2, context_size=4096, draft_fixed=True, draft_window=24) as engine:
        engine.answer_all([request(prompt(0, 700), 400), request(prompt(1, 5), 400)])
    with running(models[name], context_size=2048) as fresh:
        target, head = fresh.loaded.target, fresh.loaded.speculator.drafter
        for best, logits, tokens, draft in guesses[100::97]:
            starts = range(len(tokens) - 24 - 5, len(tokens) - 24)
            expected = [logits_from_scratch(target, head, tokens, draft, max(0, start)) for start in starts]
            assert min(np.abs(row[best] - logits).max() for row in expected) < 0.01


@pytest.mark.parametrize("quant", [None, "Q8_0"])
@pytest.mark.parametrize("layout", [tiny.dense, tiny.hybrid])
def test_a_trimmed_head_and_its_fall_back_guess_as_the_full_one(tmp_path, layout, quant, monkeypatch):
    model = layout(
        tmp_path / "tiny.gguf", quant=quant and gguf.GGMLQuantizationType[quant], tensors_per_part=30
    )
    guesses, kept = spy_on_guesses(monkeypatch), {*range(200), *range(tiny.BOS, tiny.N_VOCAB)}
    # Only the second answer is uncommon, though the third's prompt is.
    cases = [
        (prompt(0, 40), range(200, tiny.N_VOCAB)),
        (prompt(1, 9), range(200)),
        ((250,) * 150, range(200, tiny.N_VOCAB)),
    ]
    trimmed = []
    with running(model, slots=2, context_size=2048, draft_vocabulary=200, drafters=("head",)) as engine:
        for tokens, banned in cases:
            banning = {"logit_bias": tuple((token, -np.inf) for token in banned)}
            assert engine.answer(request(tokens, 20, sampling=banning)).outcome.usage.n_drafted
            trimmed.append(all(kept.issuperset(best) for best, *_ in guesses[-3:]))
    assert trimmed == [True, False, True]
    assert_as_from_scratch(model, guesses, atol=0.1 if quant else 0.03)


@pytest.mark.parametrize("drafter", ["headless", "windowed", "hybrid"])
def test_each_guess_of_a_draft_model_equals_one_from_scratch(models, drafter, monkeypatch):
    guesses, opening = spy_on_guesses(monkeypatch), prompt(0, 90)
    settings = {"head": models[drafter], "drafters": ("model",), "draft_fixed": True, "micro_batch_size": 32}
    with running(models["single"], slots=2, **settings) as engine:
        assert engine.info.drafter_modes == ("model",)
        answers = engine.answer_all([request(opening, 25), request(prompt(1, 40), 25)], stagger=1)
        for reusing in (opening + prompt(2, 5), opening[:50] + prompt(3, 9)):
            assert engine.answer(request(reusing, 8)).outcome.usage.n_cached >= 50
    assert all(answer.outcome.usage.n_accepted for answer in answers)
    with running(models[drafter], drafters=()) as fresh:
        for best, logits, tokens, draft in guesses:
            fresh.loaded.target.truncate(0, 0)
            (output,) = fresh.loaded.target.forward([Entry(0, 0, tokens + draft, n_outputs=1)])
            np.testing.assert_allclose(logits, output.logits[0, best], atol=0.03)
