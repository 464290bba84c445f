"""Models that are partly on a device: by flags, or because it has too little memory."""

import logging

import numpy as np
import pytest
from support import tiny
from support.engines import (
    distributions,
    leave_free,
    prompt,
    request,
    running,
)

from paceline.core.errors import UsageError
from paceline.core.settings import EXPERTS
from paceline.native.kernels import flat_kernels


def loaded(model, **settings):
    with running(model, fit_margins_mib=(0,), **settings) as engine:
        answer = engine.answer(request(prompt(0, 20)))
        assert bool(answer.outcome.usage.n_accepted) == bool(engine.info.max_draft_length)
        return engine.info


@pytest.mark.parametrize("name", ["hybrid", "experts"])
def test_what_does_not_fit_on_the_device_stays_on_the_host(name, gpu, tmp_path, monkeypatch, caplog):
    model = getattr(tiny, name)(tmp_path / "tiny.gguf")
    leave_free(monkeypatch, gpu, free := sum(loaded(model, draft_max=3).memory[gpu].values()) - 20_000)
    assert 0.5 * free < sum(loaded(model, draft_max=3).memory[gpu].values()) <= free
    assert ("as with -ot" if name == "experts" else "as with -ngl") in caplog.text


def test_flags_that_leave_room_only_for_plain_decoding_start_it(models, gpu, monkeypatch, caplog):
    needed = sum(loaded(models["hybrid"], gpu_layers=99, drafters=()).memory[gpu].values())
    leave_free(monkeypatch, gpu, needed)
    info = loaded(models["hybrid"], gpu_layers=99)
    assert (info.max_draft_length, info.slot_context, sum(info.memory[gpu].values())) == (0, 1024, needed)
    assert "Memory is short, so nothing is drafted" in caplog.text


def test_flags_that_seem_not_to_fit_are_tried_with_a_warning(models, gpu, monkeypatch, caplog):
    leave_free(monkeypatch, gpu, 1000)
    assert loaded(models["hybrid"], gpu_layers=99, draft_max=3).max_draft_length == 3
    assert f"{gpu} has 0 MiB free, and these settings need" in caplog.text


def test_placement_flags_are_obeyed_or_refused_by_name(models, gpu):
    whole, moved = (
        loaded(models["single"], tensor_overrides=overrides).memory[gpu]["weights"]
        for overrides in ((), (("ffn_up", "CPU"),))
    )
    assert whole - moved == 3 * 4 * 2 * tiny.WIDTH**2
    with pytest.raises(UsageError, match=f"there is no device CUDA9; this build has {gpu}"):
        loaded(models["single"], devices=("CUDA9",))
    with pytest.raises(UsageError, match="there is no buffer type CUDA9"):
        loaded(models["single"], tensor_overrides=(("ffn_up", "CUDA9"),))


@pytest.mark.parametrize("repack", [True, False])
@pytest.mark.parametrize(
    ("name", "placement"),
    [("hybrid", {"gpu_layers": 2}), ("experts", {"tensor_overrides": ((EXPERTS, "CPU"),), "fit": False})],
    ids=["layers", "experts"],
)
def test_weights_on_the_host_use_the_flat_kernels(name, placement, repack, gpu, tmp_path, monkeypatch, capfd):
    """Only a real GPU takes prefills over, so only beside one do the weights keep GGUF's layout."""
    model = getattr(tiny, name)(tmp_path / "tiny.gguf", quant=tiny.Q8_0)

    def first_rows(engine):
        asked = [request(prompt(seed, 6), 1, top_logprobs=tiny.N_VOCAB) for seed in range(9)]
        return np.array([distributions(engine.answer(one))[0] for one in asked])

    with running(model, devices=(), drafters=()) as plain:
        expected = first_rows(plain)
    with running(model, draft_fixed=True, repack=repack, **placement) as engine:
        n_declined, errors = flat_kernels().n_declined, np.abs(first_rows(engine) - expected).max(axis=1)
        assert engine.answer(request(prompt(0, 20))).outcome.usage.n_accepted
        assert engine.info.kernels == flat_kernels().instruction_sets[0]
        assert flat_kernels().n_declined == n_declined
        assert bool(flat_kernels().n_bytes_copied) == (repack and not gpu.startswith("RPC"))
    assert flat_kernels().n_bytes_copied == 0
    assert np.median(errors) < 0.15  # A few are larger, where rounding has changed the choice of experts.


def test_a_prefill_over_the_hosts_experts_goes_to_the_gpu(gpu, tmp_path, monkeypatch, caplog):
    if gpu.startswith("RPC"):
        pytest.skip("an RPC worker takes no prefill over")
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("GGML_SCHED_DEBUG", "2")  # ggml then logs where each node runs
    model, places = tiny.experts(tmp_path / "tiny.gguf", quant=tiny.Q8_0), []
    with running(model, drafters=(), tensor_overrides=((EXPERTS, "CPU"),), fit=False) as engine:
        engine.submit(request(prompt(0, 100)))
        for _ in ("prefill", "decode"):
            caplog.clear()
            engine.step()
            places.append(["CPU" in line for line in caplog.messages if "(MUL_MAT_ID)" in line])
    prefill, decode = places
    assert decode == [True] * 6
    assert prefill == [False] * 3 + [True] * 3  # The last layer runs only the prompt's last row.
