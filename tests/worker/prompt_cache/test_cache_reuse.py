"""`--cache-reuse` moves what follows a deletion. In a model of one layer, that changes only rounding."""

import numpy as np
import pytest
from support import counting, tiny
from support.engines import distributions, manage, prompt, request, running

from paceline.core.errors import ComputeError
from paceline.core.owners import Owner
from paceline.worker.prompt_cache.moves import movable_runs

HEAD, A, B, C, D, NEW = prompt(0, 10), *(prompt(seed, 100) for seed in range(1, 5)), prompt(5, 6)
BEFORE, AFTER = HEAD + A + B + C + D, HEAD + B + D + NEW


def ask(tokens, **fields):
    return request(tokens, 12, top_logprobs=tiny.N_VOCAB, **fields)


def n_cached(ticket):
    return ticket.outcome.usage.n_cached


def assert_as_if_read_whole(engine, ticket, tolerance=0.003):
    whole = engine.answer(ask(ticket.request.prompt, cache_prompt=False))
    np.testing.assert_allclose(distributions(ticket)[0], distributions(whole)[0], atol=tolerance)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.one_layer(tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.mark.parametrize(
    ("new", "runs"),
    [
        ("ab" + "efg" + "jkl" + "?", [range(4, 7), range(9, 12)]),
        ("ab" + "ef" + "jkl", []),
        ("ab" + "?" + "efghi", []),
        ("ab" + "jkl" + "efg", [range(9, 12)]),
    ],
)
def test_runs_are_long_enough_in_order_and_before_anything_new(new, runs):
    assert movable_runs(b"abcdefghijkl", new.encode(), 2, 3) == runs


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"slots": 3},
        {"slots": 3, "unified_cache": True},
        {"kernels": "ggml", "flash_attention": "off"},
        {"key_type": "q8_0", "value_type": "q8_0"},
        {"rope_scaling": "linear", "rope_freq_scale": 0.25},
    ],
)
def test_moved_cells_are_those_of_their_new_places(model, settings):
    with running(model, shortest_move=64, context_size=2048, **settings) as engine:
        assert "--cache-reuse" in engine.info.inexact_because
        engine.answer(ask(BEFORE))
        moved = engine.answer(ask(AFTER))
        assert n_cached(moved) == 210
        assert_as_if_read_whole(engine, moved, 0.01 if "key_type" in settings else 0.003)


def test_moved_cells_are_right_in_a_copy_that_is_made_at_once(model):
    with running(model, shortest_move=64, slots=2) as engine:
        engine.answer(ask(BEFORE))
        _, copied = engine.answer_all([ask(AFTER), ask(AFTER + NEW)])
        assert n_cached(copied) == 210
        assert_as_if_read_whole(engine, copied)


def test_the_text_from_before_the_move_is_kept(model):
    with running(model, shortest_move=64) as engine:
        *_, again = [engine.answer(ask(text)) for text in (BEFORE, AFTER, BEFORE + NEW)]
    assert n_cached(again) == len(BEFORE)


@pytest.mark.parametrize(
    ("flag", "fields", "n_expected"),
    [
        (0, {"shortest_move": 64}, 10),
        (200, {}, 10),
        (200, {"shortest_move": 64}, 210),
        (64, {"shortest_move": 0}, 10),
        (64, {"owner": Owner("other")}, 0),
        (64, {"cache_prompt": False}, 0),
    ],
)
def test_it_needs_the_flag_and_the_same_owner(model, flag, fields, n_expected):
    with running(model, shortest_move=flag) as engine:
        engine.answer(ask(BEFORE))
        assert n_cached(engine.answer(ask(AFTER, **fields))) == n_expected


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("hybrid", {}),
        ("windowed", {}),
        ("single", {"rope_scaling": "yarn", "rope_freq_scale": 0.25}),
        ("single", {"yarn_attn_factor": 1.2}),
    ],
)
def test_a_model_that_cannot_move_its_cells_says_so(models, caplog, name, settings):
    with running(models[name], shortest_move=64, **settings) as engine:
        engine.answer(ask(BEFORE))
        assert n_cached(engine.answer(ask(AFTER))) <= len(HEAD)
        assert "--cache-reuse" not in (engine.info.inexact_because or "")
    assert "--cache-reuse has no effect" in caplog.text


@pytest.mark.parametrize("drafter", ["single", "chained", "model", "eagle3", "dflash"])
def test_drafting_goes_on_after_a_move(models, model, tmp_path, drafter):
    target, settings = models.get(drafter, model), {"head": model} if drafter == "model" else {}
    if drafter in counting.DRAFTERS:
        target = counting.dense(tmp_path / "tiny.gguf")
        settings = {"head": counting.DRAFTERS[drafter](tmp_path / "made.gguf")}
    with running(target, shortest_move=64, draft_fixed=True, **settings) as engine:
        engine.answer(ask(BEFORE))
        usage = engine.answer(request(AFTER, 60)).outcome.usage
    assert usage.n_cached >= 209 and usage.n_accepted > 10


def test_a_move_that_fails_costs_only_time(model, monkeypatch):
    def fail(_):
        raise ComputeError("no memory")

    with running(model, shortest_move=64) as engine:
        engine.answer(ask(BEFORE))
        monkeypatch.setattr(engine.loaded.target, "forward", fail)
        assert_as_if_read_whole(engine, engine.answer(ask(AFTER)))


def test_a_server_without_the_flag_loads_no_moved_cells(models, tmp_path):
    with running(models["single"], shortest_move=64, slot_folder=tmp_path) as engine:
        assert [n_cached(engine.answer(ask(text))) > 200 for text in (BEFORE, AFTER)] == [False, True]
        manage(engine, "save")
    with running(models["single"], slot_folder=tmp_path) as engine:
        manage(engine, "restore")
        restored = engine.answer(ask(AFTER))
        assert n_cached(restored) > 200
        assert_as_if_read_whole(engine, restored, 1e-5)
