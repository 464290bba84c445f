"""Recurrent state goes back over a draft of any length: by replay, by snapshots or by a rerun."""

import numpy as np
import pytest
from support import tiny
from support.engines import assert_mixed_drafting, distributions, ids, prompt, request, running
from support.rollback import assert_as_without_drafts, wander

from benchmarks.models import twins
from paceline.core.errors import ComputeError
from paceline.native.kernels import flat_kernels
from paceline.native.passes import Entry

NATIVE = flat_kernels().instruction_sets
FOUR_SLOTS = {"slots": 4, "context_size": 2048}


@pytest.fixture(scope="module")
def mamba(tmp_path_factory):
    return tiny.mamba(tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.mark.parametrize("isa", NATIVE)
@pytest.mark.parametrize(("unified", "threads"), [(False, 3), (True, 1)])
def test_replay_gives_the_bits_of_a_text_that_was_never_drafted(models, isa, unified, threads):
    with running(
        models["hybrid"], **FOUR_SLOTS, kernels=isa, unified_cache=unified, threads=threads
    ) as engine:
        target = engine.loaded.target
        assert (target.n_snapshots, target.max_rollback, engine.info.max_draft_length) == (0, 15, 15)
        assert_as_without_drafts(target, wander(target, seed=threads), atol=0.02 if unified else 0)


@pytest.mark.parametrize("n_experts", [0, 8])
def test_replay_agrees_with_ggml_on_shared_keys_and_full_sized_heads(tmp_path, n_experts):
    twins.write_twin(twins.Shape(4, 256, 256, 1, 1, 2, 4, n_experts), model := tmp_path / "twin.gguf")
    with running(model, slots=2) as engine:
        rows = wander(engine.loaded.target, seed=0, n_passes=8)
    with running(model, kernels="ggml", drafters=()) as engine:
        assert_as_without_drafts(engine.loaded.target, rows, atol=0.6)  # The logits spread over 100.


def test_replay_refuses_to_go_back_past_a_draft(models):
    with running(models["hybrid"]) as engine:
        (target := engine.loaded.target).forward([Entry(0, 0, prompt(0, 30), 1)])
        target.forward([Entry(0, 30, prompt(1, 4), 4)])
        with pytest.raises(ComputeError, match="could not be rolled back to 30"):
            target.truncate(0, 30)
        target.truncate(0, 31)


@pytest.mark.parametrize("unified", [False, True])
def test_a_draft_beyond_the_snapshots_is_rolled_back_by_a_rerun(models, unified):
    with running(models["hybrid"], **FOUR_SLOTS, kernels="ggml", unified_cache=unified) as engine:
        target = engine.loaded.target
        assert (target.n_snapshots, engine.info.max_draft_length) == (3, 15)
        assert_as_without_drafts(target, wander(target, seed=2), atol=0.02)


def test_a_length_that_a_flag_names_has_its_snapshots(models):
    with running(models["hybrid"], kernels="ggml", draft_max=9) as engine:
        assert engine.loaded.target.max_rollback == 9


def test_replay_declines_a_graph_that_it_does_not_know(mamba, monkeypatch, caplog):
    monkeypatch.setattr("paceline.native.context.can_replay", lambda model: True)
    with running(mamba, slots=2) as engine:
        assert engine.loaded.target.max_rollback == 0
        assert_as_without_drafts(engine.loaded.target, wander(engine.loaded.target, seed=3), atol=1e-3)
    assert "of an unknown form" in caplog.text


def test_a_model_that_libllama_cannot_roll_back_drafts_by_reruns(mamba, models):
    asked = [request(prompt(n, n), 60, top_logprobs=tiny.N_VOCAB) for n in (24, 40, 9)]
    with running(mamba, drafters=()) as plain:
        expected = [plain.answer(one) for one in asked]
    with running(mamba, slots=2) as engine:
        assert (engine.loaded.target.n_snapshots, engine.info.memory["CPU"]["snapshots"] > 0) == (0, True)
        assert_as_without_drafts(engine.loaded.target, wander(engine.loaded.target, seed=3), atol=1e-3)
    with running(mamba, slots=2, head=models["headless"], drafters=("model",), draft_fixed=True) as engine:
        answers = engine.answer_all(asked, stagger=2)
    assert_mixed_drafting(*answers)
    for answer, alone in zip(answers, expected, strict=True):
        assert ids(answer) == ids(alone)
        np.testing.assert_allclose(distributions(answer), distributions(alone), atol=1e-3)
