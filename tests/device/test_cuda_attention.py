"""Our attention on a real card, within libllama's graphs."""

from itertools import count

import numpy as np
import pytest
from support.engines import running
from support.rollback import wander

from paceline.native import cuda_attention
from paceline.native.gpu_kernels import n_taken
from paceline.native.graph import Graph


@pytest.mark.parametrize("unified", [True, False])
@pytest.mark.parametrize(("keys", "values"), cuda_attention.CACHE_TYPE_PAIRS)
def test_logits_are_those_of_ggmls_attention(twin, gpu, keys, values, unified, monkeypatch, tmp_path):
    if not gpu.startswith("CUDA"):
        pytest.skip("needs a CUDA card")
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path))
    seconds = count()  # Ours is timed first. On a card that other tests share, either may really win.
    monkeypatch.setattr(Graph, "least_seconds", lambda *_: next(seconds))
    settings = {"key_type": keys, "value_type": values, "slots": 3, "unified_cache": unified}
    logits = {}
    for kernels, own_kernels in (("auto", {gpu: {"attention": 16}}), ("ggml", {})):
        with running(twin, kernels=kernels, context_size=3072, **settings) as engine:
            assert engine.info.own_kernels == own_kernels
            n_before = n_taken(gpu)
            logits[kernels] = np.array([row for _, row in wander(engine.loaded.target, seed=0, n_passes=100)])
            assert (n_taken(gpu) > n_before) == bool(own_kernels)
    errors = np.linalg.norm(logits["auto"] - logits["ggml"], axis=1) / np.linalg.norm(logits["ggml"], axis=1)
    assert errors.max() < 0.02
