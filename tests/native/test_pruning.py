"""A head's pass with no outputs fills its cache, and computes nothing else."""

import numpy as np
import pytest
from support import tiny
from support.engines import prompt, running

from paceline.native.passes import Entry, Features, HiddenRows


@pytest.mark.parametrize("kernels", ["auto", "ggml"])
@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
def test_the_cache_is_that_of_a_whole_pass(models, kernels, cache_type):
    rows = list(np.random.default_rng(0).normal(size=(40, tiny.WIDTH)).astype(np.float32))
    with running(models["hybrid"], kernels=kernels, key_type=cache_type, value_type=cache_type) as engine:
        head, caches, hidden = engine.loaded.speculator.drafter.context, [], []
        head.outputs.expose(Features(HiddenRows.EVERY_TOKEN))
        for n_outputs in (0, 1):
            head.truncate(0, 0)
            [output] = head.forward([Entry(0, 0, prompt(0, 40), n_outputs, rows)])
            hidden.append(np.array(output.hidden))
            caches.append(head.save(0, fleeting=False))
    assert caches[0] == caches[1]
    assert not np.allclose(*hidden, atol=0.1)  # The first pass never computed them.
