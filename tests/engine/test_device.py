"""The path that a GPU takes."""

import logging
from collections import Counter
from ctypes import c_void_p

import llama_cpp
import pytest
from support import remote, tiny
from support.engines import ids, prompt, request, running
from support.guesses import assert_as_from_scratch, spy_on_guesses

from paceline.core.errors import ModelError, UsageError
from paceline.native.devices import add_rpc_worker
from paceline.native.library import function


@pytest.fixture(scope="module", autouse=True)
def device(tmp_path_factory):
    """libllama takes an RPC worker for a device with memory and events of its own."""
    with remote.rpc_worker(tmp_path_factory.mktemp("rpc")) as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLAMA_GRAPH_REUSE_DISABLE", "1")  # so that it is unset afterwards
        registry = add_rpc_worker(address)
        yield
        for one in (registry, function("ggml_backend_rpc_reg", c_void_p)()):  # the second owns the devices
            function("ggml_backend_unload", None, c_void_p)(one)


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
        expected = [ids(plain.answer(one)) for one in asked]
    guesses = spy_on_guesses(monkeypatch)
    with running(models[name], slots=3, micro_batch_size=32, **settings) as engine:
        assert engine.info.inexact_because == "a GPU is in use"
        answers = engine.answer_all(asked, stagger=2)
    rows = "no" if name in ("chained", "shared") else "yes"
    assert f"hidden rows {rows}, the drafter's top-k yes" in caplog.text
    assert list(map(ids, answers)) == expected
    assert any(answer.outcome.usage.n_accepted for answer in answers)
    assert_as_from_scratch(models[name], guesses)


@pytest.mark.parametrize("name", ["single", "hybrid"])
def test_steady_drafting_moves_no_target_row_and_no_head_logits(models, name, monkeypatch):
    calls = Counter()

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (calls.update([name]), real(*given))[1])

    with running(models[name], slots=2, draft_fixed=True) as engine:
        tickets = [engine.submit(request(prompt(seed, 20), 100)) for seed in range(2)]
        for _ in range(4):
            engine.step()
        for counted in ("llama_get_embeddings_nextn_rows", "llama_set_embeddings_nextn_rows"):
            count(llama_cpp, counted)
        for context in (engine.loaded.target, engine.loaded.speculator.drafter.context):
            count(context, "_get_logits")
        for _ in range(10):
            engine.step()
        assert calls == {"_get_logits": 10}  # the target's
        engine.finish()
    assert all(ticket.outcome.usage.n_accepted for ticket in tickets)


def on_device(model, **settings):
    with running(model, draft_fixed=True, fit_margins_mib=(0,), **settings) as engine:
        assert engine.answer(request(prompt(0, 20))).outcome.usage.n_accepted
        return engine.info.memory["RPC0"]


@pytest.mark.parametrize("name", ["hybrid", "experts"])
def test_what_does_not_fit_on_the_device_stays_on_the_host(name, tmp_path, monkeypatch, caplog):
    model = getattr(tiny, name)(tmp_path / "tiny.gguf")
    free = sum(on_device(model).values()) - 20_000
    monkeypatch.setattr("paceline.loading.layout.free_bytes", lambda _: {"RPC0": free})
    assert 0.5 * free < sum(on_device(model).values()) <= free
    assert ("as with -ot" if name == "experts" else "as with -ngl") in caplog.text
    with pytest.raises(
        ModelError, match=r"RPC0 has \d+ MiB free, and these settings need .*drafter.*or -ngl"
    ):
        on_device(model, gpu_layers=99)


def test_placement_flags_are_obeyed_or_refused_by_name(models):
    moved = on_device(models["single"], tensor_overrides=(("ffn_up", "CPU"),))
    assert on_device(models["single"])["weights"] - moved["weights"] == 3 * 4 * 2 * tiny.WIDTH**2
    with pytest.raises(UsageError, match="there is no device CUDA9; this build has RPC0"):
        on_device(models["single"], devices=("CUDA9",))
    with pytest.raises(UsageError, match="there is no buffer type CUDA9"):
        on_device(models["single"], tensor_overrides=(("ffn_up", "CUDA9"),))
