"""The trial of our CUDA attention. The CPU stands in for the card, with whatever fault a test plants."""

import pytest
from support.engines import settings_of

from paceline.native import cuda_attention
from paceline.native.graph import Graph
from paceline.worker.loading.gpu_kernels import use_cuda_attention

QUANTISED = settings_of(key_type="q8_0", value_type="q4_0")


class Card:
    def __init__(self):
        self.is_on, self.n_taken, self.is_new_enough, self.our_seconds = False, 0, True, 0.5
        self.spoil = lambda result: result

    def switch(self, gpu, *, is_on):
        self.is_on = is_on and self.is_new_enough
        return self.is_on


@pytest.fixture
def card(monkeypatch):
    card = Card()

    class OnCard(Graph):
        def compute(self, result):
            card.n_taken += card.is_on
            values = super().compute(result)
            return card.spoil(values) if card.is_on else values

        def least_seconds(self, result, n_times):
            return card.our_seconds if card.is_on else 1

    monkeypatch.setattr(cuda_attention, "Graph", lambda gpu: OnCard())
    monkeypatch.setattr(cuda_attention, "is_built", lambda: True)
    monkeypatch.setattr(cuda_attention, "switch", card.switch)
    monkeypatch.setattr(cuda_attention, "n_taken", lambda: card.n_taken)
    return card


def test_it_is_used_on_a_cuda_card_that_passes(card, tmp_path):
    assert use_cuda_attention(["Vulkan0", "CUDA0"], QUANTISED, tmp_path) == ("CUDA0",)
    assert card.is_on
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"key_type": "q4_0", "value_type": "q8_0"},
        {"key_type": "q8_0", "value_type": "q8_0", "kernels": "ggml"},
    ],
)
def test_there_is_no_trial_where_it_is_not_wanted(card, settings, tmp_path):
    assert use_cuda_attention(["CUDA0"], settings_of(**settings), tmp_path) == ()
    assert not card.n_taken


def with_one_value(value):
    def spoil(result):
        result[-1] = value
        return result

    return spoil


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"spoil": lambda result: 1.05 * result}, "its results differ"),
        ({"spoil": with_one_value(float("nan"))}, "its results differ"),
        ({"our_seconds": 1.1}, "it is no faster"),
        ({"is_new_enough": False}, "it does not run on this card"),
    ],
)
def test_a_planted_fault_leaves_ggmls_in_use(card, fault, reason, tmp_path, caplog):
    vars(card).update(fault)
    assert use_cuda_attention(["CUDA0"], QUANTISED, tmp_path) == ()
    assert not card.is_on
    assert f"is not used on CUDA0: {reason}" in caplog.text


def test_a_trial_that_never_ended_is_not_held_again(card, tmp_path, caplog):
    notes = []
    card.spoil = lambda result: notes.extend(tmp_path.iterdir()) or result
    use_cuda_attention(["CUDA0"], QUANTISED, tmp_path)
    notes[0].touch()  # as a crash would have left it
    n_taken = card.n_taken
    assert use_cuda_attention(["CUDA0"], QUANTISED, tmp_path) == ()
    assert (card.is_on, card.n_taken) == (False, n_taken)
    assert f"Remove {notes[0]} to try it again" in caplog.text
