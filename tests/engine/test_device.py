"""The path that a GPU takes."""

import logging
from collections import Counter

import llama_cpp
import pytest
from support import remote
from support.engines import ids, prompt, request, running
from support.guesses import assert_as_from_scratch, spy_on_guesses


@pytest.fixture(scope="module", autouse=True)
def device(tmp_path_factory):
    """ggml's RPC server forgets its graphs when any buffer is freed, and then refuses to repeat one."""
    with (
        remote.remote_device(remote.build(tmp_path_factory.mktemp("rpc"))),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("LLAMA_GRAPH_REUSE_DISABLE", "1")
        yield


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

    def count(name):
        real = getattr(llama_cpp, name)
        monkeypatch.setattr(llama_cpp, name, lambda *given: (calls.update([name]), real(*given))[1])

    with running(models[name], slots=2, draft_fixed=True) as engine:
        tickets = [engine.submit(request(prompt(seed, 20), 100)) for seed in range(2)]
        for _ in range(4):
            engine.step()
        for function in (
            "llama_get_embeddings_nextn_rows",
            "llama_set_embeddings_nextn_rows",
            "llama_get_logits",
        ):
            count(function)
        for _ in range(10):
            engine.step()
        assert calls == {"llama_get_logits": 10}  # the target's
        engine.finish()
    assert all(ticket.outcome.usage.n_accepted for ticket in tickets)
