"""A head that is fed the wrong rows still gives the right text, so its inputs are checked directly.

Every guess made in a busy engine is compared with one made from scratch, with nothing carried over.
"""

import numpy as np
import pytest
from support.engines import assert_mixed_drafting, prompt, request, running

from paceline.native.passes import Entry
from paceline.sampling.sampler import Sampler


def logits_from_scratch(target, head, mode, tokens, draft):
    """Entry p of a head is token p with the hidden row of p - 1: the target's, or past its end the head's."""
    last = len(tokens) - 1
    target.truncate(0, 0)
    (seen,) = target.forward([Entry(0, 0, tokens[:last], n_outputs=1)])
    rows = [np.zeros(target.model.width, np.float32), *seen.hidden.copy()]
    for step in range(len(draft) + 1):
        known = [*tokens, *draft[:step]]
        if mode == "shared":
            entry = Entry(0, last, known[-1:], 1, rows[-1:])
        else:
            head.select_head(step if mode == "chained" else 0)
            head.truncate(0, 0)
            entry = Entry(0, 0, known, 1, rows)
        (output,) = head.forward([entry])
        rows.append(output.hidden[-1].copy())
    return output.logits[0]


@pytest.mark.parametrize("unified", [False, True])
@pytest.mark.parametrize("name", ["single", "chained", "shared", "hybrid"])
def test_each_guess_equals_one_from_scratch(models, name, unified, monkeypatch):
    guesses, guess = [], Sampler.guess

    def spy(self, logits, history, draft):
        guesses.append((logits.copy(), list(history), list(draft)))
        return guess(self, logits, history, draft)

    monkeypatch.setattr(Sampler, "guess", spy)
    opening = prompt(0, 90)
    with running(
        models[name], slots=2, unified_cache=unified, draft_fixed=True, micro_batch_size=32
    ) as engine:
        first, second = engine.answer_all([request(opening, 15), request(prompt(1, 40), 15)], stagger=1)
        followed = opening + tuple(token.token for token in first.tokens) + prompt(2, 5)
        for reusing in (followed, followed, followed[:-1] + prompt(3, 9)):
            assert engine.answer(request(reusing, 8)).outcome.usage.n_cached > 90
    assert_mixed_drafting(first, second)

    with running(models[name]) as fresh:
        target, drafter = fresh.loaded.target, fresh.loaded.drafter
        for logits, tokens, draft in guesses:
            expected = logits_from_scratch(target, drafter.context, drafter.mode, tokens, draft)
            np.testing.assert_allclose(logits, expected, atol=0.03)
