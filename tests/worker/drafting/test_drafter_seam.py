"""Drafters that are unlike today's heads fit the same seam."""

from itertools import count

import gguf
import numpy as np
import pytest
from support.engines import ids, prompt, request, running

from paceline.native.passes import Candidates, Entry, Features
from paceline.worker.drafting.drafter import Drafter
from paceline.worker.planning.costs import ONE_SLOT


@pytest.mark.parametrize("name", ["single", "hybrid"])
def test_a_target_gives_the_layers_that_are_asked_for(models, name):
    (table,) = (one.data for one in gguf.GGUFReader(models[name]).tensors if one.name == "token_embd.weight")
    with running(models[name], slots=2, drafters=()) as engine:
        (target := engine.loaded.target).outputs.expose(Features(layers=(0, 1)))
        batch = [Entry(slot, 0, prompt(slot, 5), n_outputs=1) for slot in range(2)]
        for entry, output in zip(batch, target.forward(batch), strict=True):
            first, second = output.layers
            np.testing.assert_array_equal(first, table[list(entry.tokens)])
            assert second.shape == first.shape
            assert not np.allclose(second, first)


class BlockDrafter(Drafter):
    """It knows the answer, and takes one pass of 2 ms for a whole block."""

    max_length, now = 15, 0.0

    def __init__(self, text):
        self._text = text

    def propose(self, blocks):
        self.now += 0.002
        for place in range(self.max_length):
            yield {one.slot: Candidates([self._text[len(one.tokens) + place]], [0.0]) for one in blocks}


def test_a_block_is_priced_as_one_pass_and_verified_whole(models, monkeypatch, tmp_path):
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))  # Other tests store costs from the real clock.
    asked = request(prompt(0, 10), 400)
    with running(models["headless"], drafters=()) as plain:
        expected = ids(plain.answer(asked))
    drafter, ticks = BlockDrafter([*asked.prompt, *expected]), count(step=1e-7)
    with running(models["headless"], row_ms=None, clock=lambda: drafter.now + next(ticks)) as engine:
        speculator, launch = engine.loaded.speculator, engine.loaded.target.launch
        speculator.drafter, speculator.copies = drafter, False
        monkeypatch.setattr(
            engine.loaded.target,
            "launch",
            lambda batch: (setattr(drafter, "now", drafter.now + 0.01), launch(batch))[1],
        )
        answer = engine.answer(asked)
    assert ids(answer) == expected
    assert len(answer.outcome.usage.accepted_by_position) == 15
    assert speculator.planner.costs.at(ONE_SLOT).prices().propose[1:] == pytest.approx([0.2] * 15, abs=0.01)
