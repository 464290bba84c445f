"""Recurrent state goes back over a draft of any length, by replay."""

import numpy as np
import pytest
from support import small_twins, tiny
from support.engines import assert_mixed_drafting, distributions, ids, prompt, request, running
from support.rollback import assert_as_without_drafts, reject_at_every_position, wander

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
        assert (type(target.replay).__name__, engine.info.max_draft_length) == ("FusedReplay", 15)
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
def test_ggmls_own_ops_replay_too(models, unified):
    with running(models["hybrid"], **FOUR_SLOTS, kernels="ggml", unified_cache=unified) as engine:
        target = engine.loaded.target
        assert (type(target.replay).__name__, engine.info.max_draft_length) == ("StockReplay", 15)
        assert_as_without_drafts(target, wander(target, seed=2), atol=0.02)


@pytest.mark.parametrize("architecture", small_twins.HYBRIDS)
def test_every_qwen_hybrid_drafts_15_tokens_with_one_state(architecture, tmp_path):
    with running(small_twins.HYBRIDS[architecture](tmp_path / "twin.gguf"), **FOUR_SLOTS) as engine:
        target = engine.loaded.target
        assert (target.model.architecture, target.n_snapshots) == (architecture, 0)
        assert (engine.info.max_draft_length, engine.info.inexact_because) == (15, None)
        assert_as_without_drafts(target, reject_at_every_position(target, 4))
        assert_as_without_drafts(target, wander(target, seed=4, n_passes=20))


def test_pending_tokens_outlast_a_new_plan_of_the_graphs(models):
    """libllama builds graphs that it never runs, as when adapters or the kind of attention change."""
    with running(models["hybrid"], kernels="ggml") as engine:
        target, tokens = engine.loaded.target, list(prompt(0, 12))
        target.forward([Entry(0, 0, [*tokens[:8], 1, 2, 3], 11)])
        target.truncate(0, 8)
        target.set_causal(False)
        target.set_causal(True)
        (output,) = target.forward([Entry(0, 8, tokens[8:], 1)])
        assert_as_without_drafts(target, [(tokens, output.logits[0].copy())], atol=0.02)


@pytest.mark.parametrize(("flags", "cap"), [({}, 3), ({"draft_max": 9}, 9)])
def test_without_replay_each_drafted_token_has_a_snapshot(models, monkeypatch, flags, cap):
    monkeypatch.setattr("paceline.native.context.attach_replay", lambda *given: None)
    with running(models["hybrid"], **FOUR_SLOTS, **flags) as engine:
        target, sizes = engine.loaded.target, engine.info.memory["CPU"]
        assert target.n_snapshots == engine.info.max_draft_length == cap
        assert sizes["snapshots"] == pytest.approx(4 * cap * 3 * 4 * (2 * 32 * 32 + 3 * 128), rel=0.01)
        assert_as_without_drafts(target, wander(target, seed=2), atol=0.02)


def test_replay_declines_a_graph_that_it_does_not_know(tmp_path, caplog):
    with running(tiny.rwkv(tmp_path / "tiny.gguf"), slots=2) as engine:
        assert (engine.loaded.target.replay, engine.info.max_draft_length) == (None, 0)
        assert len(engine.answer(request(prompt(0, 20), 9)).tokens) == 9
    assert "cannot be rolled back, so nothing is drafted" in caplog.text


def test_mambas_scan_is_replayed(mamba, models):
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
