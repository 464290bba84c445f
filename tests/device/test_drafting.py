"""Drafting on a device: the same guesses as on the host, in steady shapes, with little copied back."""

import logging
from dataclasses import replace

import pytest
from support import tiny
from support.engines import (
    assert_mixed_drafting,
    assert_same_until_a_near_tie,
    prompt,
    request,
    running,
)
from support.guesses import assert_as_from_scratch, spy_on_guesses

from benchmarks.models.twins import twin_tokens
from paceline.native.context import Context
from paceline.native.tensors import Traffic
from paceline.worker.loading import load
from paceline.worker.loading.calibration import calibrate

VARIED = {"temperature": 1.5, "top_k": 20, "top_p": 1, "min_p": 0}  # A greedy tiny model soon loops.


@pytest.mark.parametrize(
    "settings",
    [
        {"draft_fixed": True},
        {"draft_fixed": True, "unified_cache": True},
        {"step_ms": 0.4, "draft_vocabulary": 230},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["single", "hybrid", "sidecar", "chained", "shared"])
def test_guesses_and_answers_are_those_of_the_host(models, name, settings, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    asked = [request(prompt(seed, n), 30) for seed, n in enumerate((90, 7, 40, 90))]
    with running(models[name], drafters=(), devices=()) as plain:
        expected = [plain.answer(replace(one, top_logprobs=3)) for one in asked]
    guesses = spy_on_guesses(monkeypatch)
    with running(models[name], slots=3, micro_batch_size=32, **settings) as engine:
        assert engine.info.inexact_because == "a GPU is in use"
        answers = engine.answer_all(asked, stagger=2)
    rows = "no" if name in ("chained", "shared") else "yes"
    assert f"hidden rows {rows}, the drafter's top-k yes" in caplog.text
    for answer, reference in zip(answers, expected, strict=True):
        assert_same_until_a_near_tie(answer, reference)
    assert any(answer.outcome.usage.n_accepted for answer in answers)
    assert_as_from_scratch(models[name], guesses)


def test_an_assistant_reads_the_cache_of_a_target_that_has_lost_flash_attention(tmp_path, gpu, monkeypatch):
    monkeypatch.setattr(tiny, "HEAD_SIZE", 20)  # No GPU has flash attention for this size.
    model = tiny.gemma(tmp_path / "tiny.gguf")
    tiny.assistant(tmp_path / "mtp-tiny.gguf")
    guesses = spy_on_guesses(monkeypatch)
    with running(model, draft_fixed=True) as engine:
        assert engine.loaded.target.has_flash_attention() == gpu.startswith("RPC")
        engine.answer(request(prompt(0, 90), 10))
    assert_as_from_scratch(model, guesses, atol=0.1)


@pytest.mark.parametrize("name", ["hybrid", "twin"])
def test_a_round_of_four_rows_copies_only_their_best_logits(models, twin, name):
    sampling = {"temperature": 0.7, "top_k": 20, "presence_penalty": 1.5}
    model, tokens = (twin, tuple(twin_tokens(20, 0))) if name == "twin" else (models[name], prompt(0, 20))
    with running(model, draft_fixed=True) as engine:
        if name == "twin" and not engine.loaded.target.outputs.are_made_on_gpu:
            pytest.skip("the software driver cannot hold so large a matrix")
        ticket = engine.submit(request(tokens, 40, sampling=sampling))
        for _ in range(2):
            engine.step()
        before = Traffic.n_bytes
        assert [engine.step().plans[0].length for _ in range(5)] == [3] * 5
        # The target's 4 rows have 100 tokens and logits each, and 3 steps have 20. Some are padded.
        assert Traffic.n_bytes - before <= 5 * (8 * (4 * 100 + 3 * 20) + 8 * 256)
        engine.finish()
    assert_mixed_drafting(ticket)


@pytest.mark.parametrize("n_streams", [1, 3])
@pytest.mark.parametrize("name", ["single", "hybrid"])
def test_the_planner_keeps_to_one_shape_of_pass_and_of_step(models, name, n_streams, gpu, monkeypatch):
    """An RPC worker is never asked to reuse a graph, so there the shapes stand in for libllama's count."""
    monkeypatch.setattr("paceline.native.traits._LIKE_CUDA", gpu)
    last, same, launch = {}, {}, Context.launch

    def spy(context, batch):
        shape = [(entry.slot, len(entry.tokens), entry.n_outputs) for entry in batch]
        same.setdefault(context, []).append(shape == last.get(context))
        last[context] = shape
        return launch(context, batch)

    with running(models[name], slots=n_streams, unified_cache=True, context_size=2048 * n_streams) as engine:
        tickets = [
            engine.submit(request(prompt(seed, 20), 2000, sampling=VARIED)) for seed in range(n_streams)
        ]
        for _ in range(40):
            engine.step()
        contexts = engine.loaded.target, engine.loaded.speculator.drafter.context
        before = [context.n_graphs_reused for context in contexts]
        monkeypatch.setattr(Context, "launch", spy)
        for _ in range(120):
            engine.step()
        for context, n_before in zip(contexts, before, strict=True):
            n_reused = sum(same[context]) if gpu.startswith("RPC") else context.n_graphs_reused - n_before
            assert n_reused >= 0.9 * len(same[context]) > 50
    assert all(len(ticket.tokens) > 1.5 * 160 for ticket in tickets)


def test_gemmas_head_has_one_output_for_each_slot(models):
    with running(models["shared"], slots=4, draft_fixed=True) as engine:
        assert engine.loaded.speculator.drafter.context.shape.n_outputs == 4
        assert_mixed_drafting(engine.answer(request(prompt(0, 20), slot=3, sampling=VARIED)))


def test_calibration_times_graphs_that_are_replayed(models, gpu, monkeypatch, tmp_path):
    """As on CUDA, the first two passes of a shape are slow, and one at position 0 has its own shape."""
    seconds, shapes, launch, found = [0.0], [], Context.launch, []

    def timed_launch(context, batch):
        shapes.append((context, len(batch[0].tokens), batch[0].position > 0))
        seconds[0] += (9 + len(batch[0].tokens)) / 1000 * (1 if shapes[-3:] == shapes[-1:] * 3 else 2)
        return launch(context, batch)

    monkeypatch.setattr("paceline.native.traits._LIKE_CUDA", gpu)
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))
    monkeypatch.setattr(Context, "launch", timed_launch)
    monkeypatch.setattr(load, "calibrate", lambda *given: found.append(calibrate(*given)) or found[0])
    with running(models["hybrid"], row_ms=None, clock=lambda: seconds[0], draft_max=3):
        [prices] = found
    assert prices.verify == pytest.approx([1, 1.1, 1.2, 1.3])


def test_a_trimmed_head_copies_only_the_embeddings_of_its_tokens(twin, gpu):
    with running(twin, draft_vocabulary=0) as engine:
        whole, is_on_gpu = engine.info.memory[gpu], engine.loaded.target.outputs.are_made_on_gpu
    with running(twin) as engine:
        assert engine.loaded.speculator.drafter.trimming
        n_embeddings = 93_184 * 144 * is_on_gpu
        assert 0 <= engine.info.memory[gpu]["drafter"] - whole["drafter"] - n_embeddings < 5 * 2**20
        assert_mixed_drafting(engine.answer(request(tuple(twin_tokens(20, 0)), 40)))
