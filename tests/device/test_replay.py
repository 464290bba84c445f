"""A hybrid on a device drafts 15 tokens with one state for each slot, and runs no pass again."""

import pytest
from support import small_twins, tiny
from support.engines import running
from support.rollback import assert_as_without_drafts, reject_at_every_position, wander

SHARED = {"context_size": 2048, "unified_cache": True}


@pytest.mark.parametrize("n_slots", [1, 4])
@pytest.mark.parametrize("architecture", small_twins.HYBRIDS)
def test_a_draft_of_15_is_rejected_at_every_position(architecture, n_slots, tmp_path):
    model = small_twins.HYBRIDS[architecture](tmp_path / "twin.gguf")
    with running(model, slots=n_slots, **SHARED) as engine:
        target = engine.loaded.target
        assert (bool(target.replay), target.n_snapshots) == (True, 0)
        assert engine.info.max_draft_length == 15
        # The logits spread over 100.
        assert_as_without_drafts(target, reject_at_every_position(target, n_slots)[::n_slots], atol=1)


@pytest.mark.parametrize("placement", [{}, {"gpu_layers": 4}, {"cache_on_gpu": False}], ids=str)
def test_slots_rest_move_and_are_restored_between_drafts(models, placement):
    with running(models["hybrid"], slots=4, **SHARED, **placement) as engine:
        target = engine.loaded.target
        assert target.replay
        assert_as_without_drafts(target, wander(target, seed=0, n_passes=25), atol=0.1)


def test_mambas_scan_is_replayed(tmp_path, gpu):
    with running(tiny.mamba(tmp_path / "tiny.gguf"), slots=2) as engine:
        if not (target := engine.loaded.target).replay:
            assert engine.info.max_draft_length == 0
            pytest.skip(f"{gpu} has no such scan")
        assert_as_without_drafts(target, wander(target, seed=3, n_passes=20), atol=0.02)
