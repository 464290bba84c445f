"""The trials of our GPU kernels. The CPU stands in for the card, with whatever fault a test plants."""

import pytest
from support import tiny
from support.engines import settings_of

from paceline.models.files import open_model
from paceline.native import cuda_attention, gpu_kernels, vulkan_products
from paceline.native.graph import Graph
from paceline.worker.loading.gpu_kernels import use_own_kernels

QUANTISED = settings_of(key_type="q8_0", value_type="q4_0")
EACH_BACK_END = pytest.mark.parametrize("gpu", ["CUDA0", "Vulkan0"])


class Card:
    def __init__(self):
        self.most_rows, self.n_taken, self.is_new_enough = {}, 0, True
        self.spoil, self.our_seconds = lambda result: result, lambda n_rows: 0.5

    def switch(self, gpu, kernel, most_rows):
        self.most_rows[kernel] = self.last_switch = most_rows * self.is_new_enough


@pytest.fixture
def card(monkeypatch):
    card = Card()

    class OnCard(Graph):
        def compute(self, result):
            card.n_taken += bool(card.last_switch)
            values = super().compute(result)
            return card.spoil(values) if card.last_switch else values

        def least_seconds(self, result):
            return card.our_seconds(card.last_switch) if card.last_switch else 1

    for module in (cuda_attention, vulkan_products):
        monkeypatch.setattr(module, "Graph", lambda gpu: OnCard())
    monkeypatch.setattr(gpu_kernels, "switch", card.switch)
    monkeypatch.setattr(gpu_kernels, "n_taken", lambda gpu: card.n_taken)
    return card


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return open_model(tiny.experts(tmp_path_factory.mktemp("model") / "tiny.gguf", quant=tiny.Q8_0))


def test_each_is_used_on_a_card_that_passes_and_the_verdict_is_kept(card, file, tmp_path):
    expected = {"Vulkan0": {"products": 16, "products of experts": 16}, "CUDA0": {"attention": 16}}
    assert use_own_kernels(["Vulkan0", "CUDA0"], file, QUANTISED, tmp_path) == expected
    assert card.most_rows[gpu_kernels.GpuKernel.ATTENTION] == 16
    n_taken = card.n_taken
    assert use_own_kernels(["Vulkan0", "CUDA0"], file, QUANTISED, tmp_path) == expected
    assert card.n_taken == n_taken


def test_products_are_ours_only_at_the_widths_where_that_is_faster(card, file, tmp_path):
    card.our_seconds = lambda n_rows: n_rows / 13
    assert use_own_kernels(["Vulkan0"], file, QUANTISED, tmp_path)["Vulkan0"]["products"] == 12


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"key_type": "q4_0", "value_type": "q8_0"},
        {"key_type": "q8_0", "value_type": "q8_0", "kernels": "ggml"},
    ],
)
def test_there_is_no_trial_where_it_is_not_wanted(card, file, settings, tmp_path):
    assert use_own_kernels(["CUDA0"], file, settings_of(**settings), tmp_path) == {}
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
        ({"our_seconds": lambda n_rows: 1.1}, "it is no faster"),
        ({"is_new_enough": False}, "it does not run on this card"),
    ],
)
@EACH_BACK_END
def test_a_planted_fault_leaves_ggmls_in_use(card, file, gpu, fault, reason, tmp_path, caplog):
    caplog.set_level("INFO")
    vars(card).update(fault)
    assert use_own_kernels([gpu], file, QUANTISED, tmp_path) == {}
    assert not any(card.most_rows.values())
    assert f"is not used on {gpu}: {reason}" in caplog.text


@EACH_BACK_END
def test_a_trial_that_never_ended_is_not_held_again(card, file, gpu, tmp_path, caplog):
    def crash(result):
        raise SystemExit

    card.spoil = crash
    with pytest.raises(SystemExit):
        use_own_kernels([gpu], file, QUANTISED, tmp_path)
    [note], card.spoil = tmp_path.iterdir(), lambda result: result
    assert use_own_kernels([gpu], file, QUANTISED, tmp_path) in ({}, {gpu: {"products of experts": 16}})
    assert f"Remove {note} to try it again" in caplog.text


def test_a_damaged_verdict_is_found_again(card, file, tmp_path):
    expected = use_own_kernels(["CUDA0"], file, QUANTISED, tmp_path)
    next(tmp_path.iterdir()).write_text("[16, ")
    assert use_own_kernels(["CUDA0"], file, QUANTISED, tmp_path) == expected
