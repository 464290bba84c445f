"""Operands for attention, and its result in floats."""

import numpy as np

from support.kernels import SCALE, Type, encode

N_CELLS = 768


def causal_mask(n_sequences, n_rows, depth, window=N_CELLS):
    age = (depth + np.arange(n_rows))[:, None] - np.arange(N_CELLS)
    mask = np.where((age >= 0) & (age < window), 0, -np.inf).astype(np.float16)
    return np.tile(mask, (n_sequences, 1, 1, 1))


def operands(n_sequences, n_heads, n_key_heads, n_rows, sizes, kinds=(Type.F16, Type.F16)):
    chance = np.random.default_rng(0)
    shapes = [(n_sequences, n_key_heads, N_CELLS, size) for size in sizes]
    caches = [encode(chance.normal(size=shape), kind) for shape, kind in zip(shapes, kinds, strict=True)]
    return chance.normal(size=(n_sequences, n_heads, n_rows, sizes[0])).astype(np.float32), *caches


def attention(queries, keys, values, mask, sinks=None, soft_cap=0):
    keys, values = (
        cache.values.repeat(queries.shape[1] // cache.shape[1], axis=1) for cache in (keys, values)
    )
    scores = SCALE * queries @ keys.mT
    weights = np.exp((soft_cap * np.tanh(scores / soft_cap) if soft_cap else scores) + mask)
    mass = weights.sum(3, keepdims=True) + (1e-300 if sinks is None else np.exp(sinks)[:, None, None])
    return (weights / mass @ values).swapaxes(1, 2)


def assert_attention(actual, *operands, atol=4e-3, **extras):
    """Rounding the queries to half floats, as ggml does, would make errors of about this size."""
    expected = attention(*operands, **extras)
    np.testing.assert_allclose(actual, expected, atol=atol)
    assert np.linalg.norm(actual - expected) < atol / 4 * np.linalg.norm(expected)
