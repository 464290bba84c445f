import numpy as np
import pytest


@pytest.mark.parametrize("length", [1, 16, 77])
def test_each_value_is_right_and_the_same_wherever_it_lies(kernels, length):
    values = np.random.default_rng(0).normal(scale=8, size=(2, 5, length)).astype(np.float32)
    values[0, :, 0] = 0, 200, -200, np.inf, -np.inf
    actual = kernels.sigmoid(values, n_threads=3)
    np.testing.assert_allclose(actual, 1 / (1 + np.exp(-values.astype(np.float64))), rtol=1e-6, atol=1e-37)
    assert np.array_equal(actual.ravel(), kernels.sigmoid(values.reshape(1, 1, -1), n_threads=1).ravel())
