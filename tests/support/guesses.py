"""Holding a head's guesses against ones made with nothing carried over."""

import numpy as np

from paceline.native.passes import Entry
from paceline.worker.sampling.sampler import Sampler
from support.engines import running


def spy_on_guesses(monkeypatch):
    """A list that gains, for each guess, the candidates, their logits, the real tokens and the draft."""
    guesses, guess = [], Sampler.guess

    def spy(self, tokens, logits, history, draft):
        guesses.append((list(tokens), np.array(logits), list(history), list(draft)))
        return guess(self, tokens, logits, history, draft)

    monkeypatch.setattr(Sampler, "guess", spy)
    return guesses


def logits_from_scratch(target, drafter, tokens, draft, start=0):
    """Entry p of a head is token p with the hidden row of p - 1: the target's, or past its end the head's."""
    last, head, rows = len(tokens) - 1, drafter.context, [np.zeros(target.model.width, np.float32)]
    target.truncate(0, 0)
    for at in range(0, last, 512):
        rows += list(target.forward([Entry(0, at, tokens[at : min(at + 512, last)], 1)])[0].hidden.copy())
    for step in range(len(draft) + 1):
        known = [*tokens, *draft[:step]]
        if drafter.mode == "shared":
            entries = [Entry(0, last, known[-1:], 1, rows[-1:])]
        else:
            head.select_head(step if drafter.mode == "chained" else 0)
            head.truncate(0, 0)
            entries = [
                Entry(0, p, known[p : p + 128], 1, rows[p : p + 128]) for p in range(start, len(known), 128)
            ]
        for entry in entries:
            (output,) = head.forward([entry])
        rows.append(output.hidden[-1].copy())
    return output.logits[0].copy()


def assert_as_from_scratch(model, guesses, atol=0.03):
    assert guesses
    with running(model, draft_fixed=True, devices=()) as fresh:
        for best, logits, tokens, draft in guesses:
            expected = logits_from_scratch(
                fresh.loaded.target, fresh.loaded.speculator.drafter, tokens, draft
            )
            np.testing.assert_allclose(logits, expected[best], atol=atol)
