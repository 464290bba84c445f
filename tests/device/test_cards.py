"""Fitting the models that users run to cards that are described, and measuring how to run their experts."""

import logging
import os
from itertools import count

import pytest
from support import tiny
from support.engines import leave_free, prompt, request, running, settings_of

from benchmarks.models import twins
from benchmarks.models.random_weights import RandomFile
from paceline.core.settings import EXPERTS
from paceline.models.locate import find_files
from paceline.worker.drafting.device_steps import DeviceSteps
from paceline.worker.loading import experts, layout
from paceline.worker.loading.projectors import ProjectorPlan

PROJECTOR_BYTES = 1200 * 2**20  # Qwen3.5's in F16, with its buffers


def write_hollow(file):
    """Its weights are a hole in the file, since a dry run reads none."""
    file.out.write_header_to_file()
    file.out.write_kv_data_to_file()
    file.out.write_ti_data_to_file()
    n_bytes = sum(tensor.nbytes + 32 for tensor in file.out.tensors[0].values())
    file.out.close()
    os.truncate(file.out.path, file.out.path.stat().st_size + n_bytes)


@pytest.fixture
def fitted(gpu, tmp_path, monkeypatch):
    if gpu.startswith("Vulkan"):
        pytest.skip("the software driver cannot hold so large a matrix")
    monkeypatch.setattr(RandomFile, "write", write_hollow)
    monkeypatch.setattr(layout, "available_memory", lambda: 2**36)
    plan = ProjectorPlan(tmp_path, None, {gpu: PROJECTOR_BYTES})
    monkeypatch.setattr(layout, "plan_projector", lambda *given: plan)

    def fit(name, free_gib, **flags):
        twins.write_twin(twins.SHAPES[name], model := tmp_path / f"{name}.gguf")
        leave_free(monkeypatch, gpu, int(free_gib * 2**30))
        settings = settings_of(model=model, devices=(gpu,), **flags)
        return layout.settle(find_files(settings), settings, None)

    return fit


@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
def test_a_27b_keeps_its_images_its_drafts_and_the_peers_context_on_24_gb(fitted, cache_type, monkeypatch):
    types = {"key_type": cache_type, "value_type": cache_type}
    ours = fitted("27b", 23.3, **types)
    assert (bool(ours.projector), ours.fits, ours.layout.placement.gpu_layers) == (True, True, None)
    assert (ours.layout.n_slots, ours.layout.max_draft_length) == (4, 15)
    # llama-server has four slots with a snapshot for each drafted token, and keeps no embeddings on the card.
    monkeypatch.setattr("paceline.native.context.attach_replay", lambda *given: None)
    monkeypatch.setattr(DeviceSteps, "of", lambda *given, **more: None)
    theirs = fitted("27b", 23.3, **types, slots=4, unified_cache=True, draft_max=3)
    assert ours.layout.n_cells > theirs.layout.n_cells > 20_000


def test_a_context_that_leaves_little_room_costs_slots_and_no_drafts(fitted):
    n_cells = fitted("27b", 23.3).layout.n_cells + 8192
    ours = fitted("27b", 23.3, context_size=n_cells)
    assert (bool(ours.projector), ours.layout.n_cells, ours.layout.placement.gpu_layers) == (
        True,
        n_cells,
        None,
    )
    assert (ours.layout.n_slots < 4, ours.layout.max_draft_length) == (True, 15)


def test_a_mixture_of_experts_keeps_them_too_on_16_gb(fitted):
    ours = fitted("35b-a3b", 15.3)
    assert (bool(ours.projector), ours.fits, ours.layout.placement.gpu_layers) == (True, True, None)
    assert (ours.layout.n_cells, ours.layout.max_draft_length) == (65536, 15)
    assert ours.layout.placement.tensor_overrides


@pytest.fixture
def mixture(tmp_path, monkeypatch):
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))
    monkeypatch.setattr(layout, "SMALLEST_EXPERT_CACHE_MIB", 1)
    monkeypatch.setattr(experts, "_N_WARMING", 32)
    monkeypatch.setattr(experts, "_N_TIMED", 8)
    return tiny.experts(tmp_path / "tiny.gguf", quant=tiny.Q8_0)


ON_THE_HOST = {"tensor_overrides": ((EXPERTS, "CPU"),), "context_size": 2048, "fit_margins_mib": (0,)}


@pytest.mark.parametrize(("share", "is_cached"), [(0.5, True), (None, False)])
def test_the_pass_and_the_cache_that_measure_best_are_used_and_kept(
    mixture, gpu, share, is_cached, monkeypatch
):
    leave_free(monkeypatch, gpu, 2**27)
    measured, prefill_s, generation_s = count(), experts.prefill_s, experts.generation_s

    def prefill(model, shape, clock):
        assert prefill_s(model, shape, clock) > 0 <= next(measured)
        return {512: 4, 1024: 2.1, 2048: 2}[shape.batch_size]

    def generation(model, shape, clock):
        assert generation_s(model, shape, clock) > 0 <= next(measured)
        return 2 if not shape.expert_cache_mib else 1 if shape.expert_cache_cpu_share == share else 1.9

    monkeypatch.setattr(experts, "prefill_s", prefill)
    monkeypatch.setattr(experts, "generation_s", generation)
    for _ in range(2):
        with running(mixture, **ON_THE_HOST) as engine:
            shape = engine.loaded.target.shape
            assert (shape.batch_size, bool(shape.expert_cache_mib)) == (1024, is_cached)
            assert shape.expert_cache_cpu_share == share
            assert engine.answer(request(prompt(0, 1100), 20)).outcome.usage.n_accepted
    assert next(measured) == 3 + 4


def test_flags_leave_nothing_to_measure(mixture, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    for name in ("prefill_s", "generation_s"):
        monkeypatch.setattr(experts, name, lambda *given: pytest.fail("it was measured"))
    with running(mixture, **ON_THE_HOST, micro_batch_size=256, expert_cache_mib=0) as engine:
        assert (engine.loaded.target.shape.batch_size, engine.loaded.target.shape.expert_cache_mib) == (
            256,
            0,
        )
