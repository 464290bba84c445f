import numpy as np
import pytest


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return np.maximum(x, -100) * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


@pytest.mark.parametrize("length", [1, 16, 77])
@pytest.mark.parametrize(("reference", "least_error"), [(sigmoid, 1e-37), (gelu, 1e-7)])
def test_each_value_is_right_and_the_same_wherever_it_lies(kernels, reference, least_error, length):
    values = np.random.default_rng(0).normal(scale=8, size=(2, 5, length)).astype(np.float32)
    values[0, :, 0] = 0, 200, -200, np.inf, -np.inf
    actual = kernels.activate(reference.__name__, values, n_threads=3)
    np.testing.assert_allclose(actual, reference(values.astype(np.float64)), rtol=1e-6, atol=least_error)
    in_one_row = kernels.activate(reference.__name__, values.reshape(1, 1, -1), n_threads=1)
    assert np.array_equal(actual.ravel(), in_one_row.ravel())
