"""In exact mode a token's logits are the same bits, however it came to be computed."""

from functools import partial

import gguf
import numpy as np
import pytest
from support import tiny
from support.engines import assert_mixed_drafting, distributions, ids, prompt, request, running

from paceline.native.kernels import flat_kernels
from paceline.native.passes import Entry

Type = gguf.GGMLQuantizationType
NATIVE = flat_kernels().instruction_sets
needs_kernels = pytest.mark.skipif(not NATIVE, reason="this CPU has no flat kernels")
LENGTH = 1100
LAYOUTS = {
    "dense": tiny.dense,
    "hybrid": tiny.hybrid,
    "experts": tiny.experts,
    "windowed": partial(tiny.dense, window=150),
}


@pytest.fixture(scope="module", params=list(LAYOUTS))
def quantised(request, tmp_path_factory):
    return LAYOUTS[request.param](tmp_path_factory.mktemp("model") / "tiny.gguf", quant=Type.Q8_0)


def logits_at_the_end(engine, texts, widths):
    """Feeds each slot its text in passes of these widths. Gives slot 0's logits for the last 16 tokens."""
    target, at, rows = engine.loaded.target, 0, []
    for width in widths:
        n_outputs = min(width, max(0, at + width - (LENGTH - 16)))
        batch = [Entry(slot, at, text[at : at + width], n_outputs) for slot, text in enumerate(texts)]
        rows += list(target.forward(batch)[0].logits.copy())
        at += width
    assert (at, len(rows)) == (LENGTH, 16)
    return np.array(rows)


@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
@pytest.mark.parametrize("isa", NATIVE)
def test_logits_do_not_depend_on_width_neighbours_chunking_or_threads(quantised, isa, cache_type):
    texts = [prompt(seed, LENGTH) for seed in range(3)]
    ways = [
        (1, 1, [512, 512, 60, *[1] * 16]),
        (1, 2, [*[271] * 4, 16]),
        (3, 3, [*[100] * 10, 83, 2, 3, 4, 8]),
        (2, 7, [1, 63, *[129] * 8, 4]),
    ]
    results = []
    for n_slots, threads, widths in ways:
        settings = {"kernels": isa, "key_type": cache_type, "value_type": cache_type, "draft_max": 15}
        with running(
            quantised, slots=n_slots, threads=threads, context_size=n_slots * 1280, **settings
        ) as engine:
            assert engine.info.inexact_because is None
            results.append(logits_at_the_end(engine, texts[:n_slots], widths))
    assert np.ptp(results[0]) > 1
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


@needs_kernels
@pytest.mark.parametrize("temperature", [0, 1])
def test_drafting_and_company_change_no_bit_of_an_answer(quantised, temperature):
    sampling = {"temperature": temperature}
    asked = [request(prompt(n, n), 50, sampling=sampling, top_logprobs=tiny.N_VOCAB) for n in (1050, 9, 300)]
    with running(quantised, drafters=(), context_size=2048, threads=1) as engine:
        expected = [engine.answer(one) for one in asked]
    with running(quantised, slots=3, context_size=6144, micro_batch_size=96, draft_fixed=True) as engine:
        answers = engine.answer_all(asked, stagger=3)
    assert_mixed_drafting(*answers)
    for answer, alone in zip(answers, expected, strict=True):
        assert ids(answer) == ids(alone)
        np.testing.assert_array_equal(distributions(answer), distributions(alone))


@needs_kernels
def test_real_weights_are_exact_too(demo):
    results = []
    for threads, widths in [(2, [512, 512, 60, *[1] * 16]), (3, [*[361] * 3, 4, 5, 8])]:
        with running(demo, threads=threads, context_size=1280, draft_max=7) as engine:
            assert engine.info.inexact_because is None
            results.append(logits_at_the_end(engine, [prompt(0, LENGTH)], widths))
    np.testing.assert_array_equal(*results)


@needs_kernels
@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("single", {"kernels": "ggml"}, "ggml's kernels"),
        ("single", {"flash_attention": "off"}, "flash attention"),
        ("single", {"slots": 2, "unified_cache": True}, "share one cache"),
    ],
)
def test_what_ends_exact_mode_is_named(models, name, settings, reason):
    with running(models[name], **settings) as engine:
        assert reason in engine.info.inexact_because


def test_a_blas_back_end_ends_exact_mode(models, monkeypatch):
    monkeypatch.setattr("paceline.worker.loading.exactness.accelerators", lambda: ["BLAS"])
    with running(models["single"]) as engine:
        assert engine.info.inexact_because == "libllama was built with BLAS"
