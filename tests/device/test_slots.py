"""Conversations that leave a device and come back: through the store or a file, or after a crash."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from support import tiny
from support.conversations import answer_once, n_cached
from support.engines import (
    assert_mixed_drafting,
    assert_same_until_a_near_tie,
    distributions,
    ids,
    prompt,
    request,
    running,
)
from support.servers import metric, serving

from paceline.core.events import Progress
from paceline.native.context import Context
from paceline.worker.prompt_cache.prefix import MARGIN

SHARED = {"slots": 3, "unified_cache": True, "draft_fixed": True}


@pytest.mark.parametrize("name", ["single", "hybrid"])
def test_an_idle_conversation_leaves_a_shared_cache_and_comes_back(models, name):
    turns = [request(prompt(0, 400), 10), request(prompt(1, 400), 10), request(prompt(0, 400) + prompt(2, 9))]
    answers, depths = {}, {}
    for vacates in (False, True):
        with running(models[name], **SHARED, vacates_idle_slots=vacates) as engine:
            answers[vacates] = [engine.answer(one) for one in turns]
            depths[vacates] = [slot.depth for slot in engine.engine.pool.slots]
    assert depths == {False: [448, 409, 0], True: [448, 0, 0]}
    assert ids(answers[True][-1]) == ids(answers[False][-1])
    assert answers[True][-1].outcome.usage.n_cached >= 400 - MARGIN
    assert_mixed_drafting(answers[True][-1])


@pytest.mark.parametrize("name", ["single", "hybrid"])
def test_a_conversation_goes_to_the_disk_and_comes_back(models, conversations, name):
    first, settings = request(prompt(0, 600), 10), SHARED | {"micro_batch_size": 128}
    following = request(prompt(0, 600) + tuple(ids(answer_once(models[name], first, **settings))) + (7,) * 9)
    restored = answer_once(models[name], replace(following, top_logprobs=3), **settings)
    whole = answer_once(models[name], replace(following, top_logprobs=3, cache_prompt=False), **settings)
    assert n_cached(restored) >= 600
    assert_same_until_a_near_tie(restored, whole)


def test_a_stored_conversation_that_no_longer_fits_holds_up_no_other(models):
    with running(models["hybrid"], **SHARED, vacates_idle_slots=True) as engine:
        engine.answer(request(prompt(0, 700), 5, slot=0))
        long = engine.submit(request(prompt(1, 500), 200, slot=1))
        short = engine.answer(request(prompt(0, 50), 5, slot=0))
    assert (len(long.tokens), len(short.tokens)) == (200, 5)


@pytest.mark.parametrize("flash_attention", ["auto", "off"])
def test_it_is_automatic_where_attention_reads_every_cell(models, gpu, flash_attention):
    with running(models["single"], **SHARED, flash_attention=flash_attention) as engine:
        engine.answer(request(prompt(0, 300), 5))
        engine.answer(request(prompt(1, 300), 5))
        is_vacated = not engine.engine.pool.slots[0].depth
        is_flash = engine.loaded.target.has_flash_attention()  # CUDA has none for heads as small as these.
    assert not (is_flash and flash_attention == "off")
    assert is_vacated == (not is_flash or gpu.startswith(("Vulkan", "ROCm")))


def test_a_prompt_beside_a_stream_gets_whole_batches(models):
    with running(models["hybrid"], **SHARED, micro_batch_size=64) as engine:
        stream = engine.submit(request(prompt(0, 9), 100))
        engine.step(), engine.step()
        engine.submit(replace(request(prompt(1, 300)), slot=2))
        events = [event for _, event in engine.step().events]
        engine.finish()
    assert [event.n_processed for event in events if isinstance(event, Progress)] == [0, 64]
    assert_mixed_drafting(stream)


@pytest.fixture
def server(models, gpu_flags, tmp_path):
    flags = [*gpu_flags, "--spec-draft-fixed", "--metrics", "--slot-save-path", tmp_path]
    with serving("-m", models["hybrid"], "-c", 2048, *flags) as served:
        assert len(served.get("/props")["paceline"]["memory"]) > 1
        yield served


GREEDY = {"temperature": 0, "ignore_eos": True, "return_tokens": True}


def test_a_saved_slot_is_restored_into_another(server):
    body = GREEDY | {"prompt": prompt(0, 150), "n_predict": 30}
    expected = server.post("/completion", **body, id_slot=0)
    server.post("/slots/0?action=save", filename="kept")
    server.post("/slots/0?action=erase")
    server.post("/slots/2?action=restore", filename="kept")
    answer = server.post("/completion", **body, id_slot=2)
    assert answer["tokens"] == expected["tokens"]
    assert answer["timings"]["cache_n"] >= 150 - MARGIN
    assert answer["timings"]["draft_n_accepted"] == expected["timings"]["draft_n_accepted"] > 0


def test_an_answer_goes_on_after_its_worker_is_killed(server):
    with server.stream("/completion", **GREEDY, prompt=prompt(1, 20), n_predict=1000) as events:
        begun = list(islice(events, 5))
        server.worker.kill()
        *chunks, last = *begun, *events
    assert sum(len(chunk["tokens"]) for chunk in chunks) == last["timings"]["predicted_n"] == 1000
    assert last["timings"]["draft_n_accepted"]
    assert (metric(server, "paceline:resumed_requests_total"), metric(server, "paceline:stalls_total")) == (
        1,
        0,
    )


def test_a_first_start_with_a_large_vocabulary_is_no_stall(twin, gpu_flags, tmp_path):
    """Mesa's drivers are made to compile every shader afresh."""
    fresh = {"MESA_SHADER_CACHE_DISABLE": "true", "PACELINE_CACHE": str(tmp_path)}
    with serving(
        "-m", twin, *gpu_flags, "-c", 1024, "--metrics", "--spec-draft-fixed", environment=fresh
    ) as server:
        server.client.timeout = 600
        answer = server.post("/completion", **GREEDY, prompt=list(range(300, 400)), n_predict=16)
        assert answer["timings"]["draft_n_accepted"]
        assert metric(server, "paceline:restarts_total") == 0


def test_a_report_is_sent_while_the_next_pass_runs(models, monkeypatch):
    """The clock says that each launch returned at once, and that its outputs then took a second."""
    now, collect, order = [0.0], Context.collect, []

    def slowly(context, launched):
        now[0] += 1
        order.append("collect")
        return collect(context, launched)

    with running(models["hybrid"], drafters=(), clock=lambda: now[0]) as engine:
        monkeypatch.setattr(Context, "collect", slowly)
        engine.submit(request(prompt(0, 5), 3))
        while engine.engine.has_work:
            engine.engine.step(meanwhile=lambda: order.append("meanwhile"))
            order.append(engine.engine.will_wait_soon)
    assert order == ["meanwhile", "collect", True] * 2 + ["meanwhile", "collect", False]


def test_an_idle_conversation_stays_in_its_slot_if_it_would_push_anothers_out_of_the_store(models):
    settings = {"vacates_idle_slots": True, "cache_ram_mib": 1, "context_size": 8192}
    with running(models["single"], **SHARED, **settings, key_type="f32", value_type="f32") as engine:
        pool = engine.engine.pool
        engine.answer(request(prompt(0, 100), 1, slot=0))
        length = int(0.6 * 2**20 * 100 / pool.slots[0].n_bytes())
        for slot in range(3):
            engine.answer(request(prompt(slot + 1, length), 1, slot=slot))
        assert [slot.depth for slot in pool.slots] == [0, length, length]
        assert 0.6 * 2**20 * 0.9 < pool.store.n_bytes <= 2**20
        assert engine.answer(request(prompt(1, length + 9), 1)).outcome.usage.n_cached >= length - 1


def test_cells_are_moved_on_the_device(tmp_path):
    with running(tiny.one_layer(tmp_path / "tiny.gguf"), shortest_move=64) as engine:
        engine.answer(request(prompt(0, 100) + prompt(1, 100), 5))
        moved, whole = (
            engine.answer(request(prompt(1, 110), 1, top_logprobs=tiny.N_VOCAB, cache_prompt=caches))
            for caches in (True, False)
        )
    assert moved.outcome.usage.n_cached == 100
    np.testing.assert_allclose(distributions(moved), distributions(whole), atol=0.01)
