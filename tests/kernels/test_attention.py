"""Attention against a float reference, on every instruction set within reach."""

import numpy as np
import pytest
from support.attention import N_CELLS, assert_attention, attention, causal_mask, operands
from support.kernels import Encoded, Type


@pytest.mark.parametrize(
    ("n_sequences", "n_heads", "n_key_heads", "n_rows", "sizes", "depth", "window", "n_threads"),
    [
        (1, 15, 5, 1, (64, 64), 0, N_CELLS, 2),
        (1, 15, 5, 4, (96, 96), 254, N_CELLS, 2),
        (2, 4, 4, 3, (128, 128), 700, N_CELLS, 1),
        (1, 8, 1, 9, (256, 256), 600, 100, 64),
        (1, 4, 2, 130, (32, 32), 200, N_CELLS, 3),
        (3, 6, 2, 17, (192, 128), 31, N_CELLS, 5),
    ],
)
@pytest.mark.parametrize(
    "kinds", ["F16 F16", "Q8_0 Q4_0", "Q4_0 Q8_0", "BF16 F32", "Q4_1 Q5_0", "Q5_1 IQ4_NL", "F8_E4M3 F8_E4M3"]
)
def test_shapes_and_cache_types(
    kernels, kinds, n_sequences, n_heads, n_key_heads, n_rows, sizes, depth, window, n_threads
):
    inputs = operands(
        n_sequences, n_heads, n_key_heads, n_rows, sizes, [Type[name] for name in kinds.split()]
    )
    mask = causal_mask(n_sequences, n_rows, depth, window)
    assert_attention(kernels.attend(*inputs, mask, n_threads=n_threads), *inputs, mask)


@pytest.mark.parametrize(
    "extras", [{"soft_cap": 2}, {"sinks": np.linspace(-3, 8, 6, dtype=np.float32)}, {}], ids=list
)
def test_sinks_soft_caps_and_masks_with_holes(kernels, extras):
    """As in a unified cache. One row sees nothing at all."""
    inputs, chance = operands(1, 6, 3, 5, (64, 64)), np.random.default_rng(1)
    mask = np.where(chance.random((1, 1, 5, N_CELLS)) < 0.3, -chance.random(N_CELLS), -np.inf).astype(
        np.float16
    )
    mask[..., 128:330] = mask[:, :, 2] = -np.inf
    assert_attention(kernels.attend(*inputs, mask, **extras), *inputs, mask, **extras)


def test_what_a_hidden_cell_holds_does_not_matter(kernels):
    (queries, keys, values), mask = operands(1, 6, 2, 37, (64, 64)), causal_mask(1, 37, 150, window=100)
    expected = kernels.attend(queries, keys, values, mask)
    for cache in (keys, values):
        cache.data[:, :, :51], cache.data[:, :, 187:] = np.inf, np.nan
    np.testing.assert_array_equal(kernels.attend(queries, keys, values, mask), expected)


def test_lists_of_cells_into_one_cache(runner):
    queries, (_, keys, values) = operands(2, 4, 2, 3, (64, 64))[0], operands(1, 4, 2, 3, (64, 64))
    cells = np.random.default_rng(1).permutation(N_CELLS).reshape(2, -1).astype(np.int32)
    cells[:, 303:] = -1
    mask = causal_mask(2, 3, 300)[..., : cells.shape[1]]
    gathered = [Encoded(cache.kind, cache.data[0][:, cells].swapaxes(0, 1)) for cache in (keys, values)]
    assert_attention(runner.attend(queries, keys, values, mask, cells=cells), queries, *gathered, mask)


def test_a_row_does_not_depend_on_its_batch_or_the_threads(kernels):
    (queries, keys, values), mask = operands(1, 6, 2, 40, (64, 64)), causal_mask(1, 40, 500)
    whole = kernels.attend(queries, keys, values, mask, n_threads=1)
    for n_rows, n_threads in [(1, 2), (2, 1), (4, 3), (17, 8)]:
        part = kernels.attend(queries[:, :, :n_rows], keys, values, mask[:, :, :n_rows], n_threads=n_threads)
        np.testing.assert_array_equal(part, whole[:, :n_rows])


@pytest.mark.parametrize("n_positions", [1, 63, 64, 65, 129, 200])
@pytest.mark.parametrize("has_mask", [False, True])
def test_any_number_of_positions_with_or_without_a_mask(kernels, n_positions, has_mask):
    """As in an encoder, which has no cache to pad."""
    queries, *caches = operands(1, 4, 2, 70, (32, 32))
    keys, values = (Encoded(cache.kind, cache.data[:, :, :n_positions].copy()) for cache in caches)
    mask = causal_mask(1, 70, 20)[..., :n_positions].copy() if has_mask else None
    assert_attention(
        kernels.attend(queries, keys, values, mask), queries, keys, values, mask if has_mask else 0
    )


@pytest.mark.parametrize("size", [32, 256, 576])
@pytest.mark.parametrize("n_alike", [1, 2, 32])
def test_no_sum_overflows_where_all_rows_point_the_same_way(kernels, size, n_alike):
    queries, keys, values = operands(1, 2, 1, 3, (size, size))
    row = np.where(np.arange(size) < n_alike, -3.0, 0)
    queries[:], keys.data[:], values.data[:] = row, row, row
    actual = kernels.attend(queries, keys, values, causal_mask(1, 3, 400))
    np.testing.assert_allclose(actual, np.broadcast_to(row, actual.shape), rtol=1e-3)


def test_values_of_very_different_sizes_lose_little_to_rounding(kernels):
    """A real model gives its first token nearly all of the weight, and a value near zero."""
    (queries, keys, values), mask = operands(1, 4, 1, 5, (256, 256)), causal_mask(1, 5, 300)
    values.data[:] *= 10 ** np.random.default_rng(1).uniform(-2, 2, (N_CELLS, 1))
    values.data[:, :, 0], mask[..., 0] = 1e-4, 14
    expected = attention(queries, keys, values, mask)
    error = kernels.attend(queries, keys, values, mask) - expected
    assert np.linalg.norm(error) < 1e-3 * np.linalg.norm(expected)
