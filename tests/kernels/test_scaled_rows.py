import numpy as np
import pytest

from paceline.native.graph import Graph
from paceline.native.kernels import flat_kernels


@pytest.mark.parametrize("factors", [(5, 3, 1), (5, 1, 1), (1, 3, 1), (5, 3, 77), (1, 1, 77)])
def test_a_product_is_exact_however_its_factors_are_spread(factors):
    """The first is an expert's weighting, and the others are left to ggml."""
    flat_kernels().choose("auto")
    chance = np.random.default_rng(0)
    rows, factors = chance.random((5, 3, 77), np.float32), chance.random(factors, np.float32)
    with Graph() as graph:
        result = graph.compute(graph.ops.mul(graph.tensor(rows), graph.tensor(factors)), 3)
    assert np.array_equal(result, (rows * factors).ravel())
