"""The CUDA attention's own source against a float reference, with the card's operations done on the CPU."""

import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.attention import N_CELLS, assert_attention, causal_mask, operands
from support.kernels import SCALE, Encoded, Type

FORMATS = [(Type.Q8_0, Type.Q8_0), (Type.Q8_0, Type.Q4_0), (Type.Q4_0, Type.Q4_0)]
HALF_ROUNDING = 0.01  # Queries, keys, values and weights are all rounded to 16 bits.


@pytest.fixture(scope="module")
def attend(tmp_path_factory):
    here, library = Path(__file__).parent, tmp_path_factory.mktemp("cuda") / "on_host.so"
    options = "-std=c++20", "-O1", "-march=native", "-shared", "-fPIC", f"-I{here.parents[1] / 'kernels'}"
    subprocess.run(
        [os.environ.get("CXX", "c++"), *options, here / "cuda_on_host.cpp", "-o", library], check=True
    )
    run = ctypes.CDLL(library).attend

    def described(array):
        strides = [stride * (size > 1) for stride, size in zip(array.strides, array.shape, strict=True)]
        return [array.ctypes.data, *strides[2::-1]]

    def attend(queries, keys, values, mask, n_splits, cells=None):
        n_sequences, n_heads, n_rows, size = queries.shape
        output = np.full((n_sequences, n_rows, n_heads, size), np.nan, np.float32)
        arrays = np.array([described(one) for one in (queries, keys.data, values.data, mask)], np.int64)
        sizes = np.array([size, n_rows, n_heads, keys.shape[1], n_sequences, mask.shape[3]], np.int32)
        formats = FORMATS.index((keys.kind, values.kind))
        cells = None if cells is None else cells.ctypes
        run(arrays.ctypes, cells, output.ctypes, sizes.ctypes, ctypes.c_float(SCALE), n_splits, formats)
        return output

    return attend


@pytest.mark.parametrize(
    ("n_sequences", "n_heads", "n_key_heads", "n_rows", "size", "depth", "window", "n_splits"),
    [
        (1, 6, 1, 1, 256, 0, N_CELLS, 12),
        (1, 12, 2, 4, 256, 254, N_CELLS, 2),
        (2, 4, 2, 7, 128, 700, N_CELLS, 5),
        (1, 8, 1, 4, 256, 600, 100, 1),
        (1, 6, 1, 16, 128, 120, N_CELLS, 3),
        (1, 7, 1, 5, 256, 61, N_CELLS, 1),
    ],
)
@pytest.mark.parametrize("kinds", FORMATS, ids=lambda kinds: " ".join(kind.name for kind in kinds))
def test_shapes_and_cache_types(
    attend, kinds, n_sequences, n_heads, n_key_heads, n_rows, size, depth, window, n_splits
):
    inputs = operands(n_sequences, n_heads, n_key_heads, n_rows, (size, size), kinds)
    mask = causal_mask(n_sequences, n_rows, depth, window)
    assert_attention(attend(*inputs, mask, n_splits), *inputs, mask, atol=HALF_ROUNDING)


def test_a_mask_with_holes_and_a_row_that_sees_nothing(attend):
    inputs, chance = operands(1, 4, 2, 5, (128, 128), FORMATS[0]), np.random.default_rng(1)
    mask = np.where(chance.random((1, 1, 5, N_CELLS)) < 0.3, -chance.random(N_CELLS), -np.inf).astype(
        np.float16
    )
    mask[..., 128:330] = mask[:, :, 2] = -np.inf
    assert_attention(attend(*inputs, mask, 4), *inputs, mask, atol=HALF_ROUNDING)


def test_lists_of_cells_of_unequal_length_into_one_cache(attend):
    """No list names the first cell, so what it holds must not matter."""
    queries, (_, keys, values) = (
        operands(2, 4, 2, 3, (256, 256))[0],
        operands(1, 4, 2, 3, (256, 256), FORMATS[0]),
    )
    cells = (1 + np.random.default_rng(1).permutation(N_CELLS - 1)[:640]).reshape(2, -1).astype(np.int32)
    cells[0, 303:] = cells[1, 13:] = -1
    mask = np.concatenate([causal_mask(1, 3, depth)[..., : cells.shape[1]] for depth in (300, 10)])
    gathered = [Encoded(cache.kind, cache.data[0][:, cells].swapaxes(0, 1)) for cache in (keys, values)]
    keys.data[:, :, 0] = values.data[:, :, 0] = 0xFF
    assert_attention(
        attend(queries, keys, values, mask, 2, cells), queries, *gathered, mask, atol=HALF_ROUNDING
    )
