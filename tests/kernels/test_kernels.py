"""The flat kernels against float references, through ggml, on every instruction set of this CPU."""

import gguf
import numpy as np
import pytest

from paceline.native.graph import Graph
from paceline.native.kernels import GGML, flat_kernels

Type = gguf.GGMLQuantizationType
FORMATS = [Type.Q8_0, Type.Q4_0]


@pytest.fixture(params=flat_kernels().instruction_sets)
def buffers(request):
    flat_kernels().select(request.param)
    yield flat_kernels().buffers
    flat_kernels().select(GGML)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def encode(values, kind):
    """The bytes, and the values that they stand for."""
    data = gguf.quantize(values, kind)
    return data, gguf.dequantize(data, kind).astype(np.float64)


def multiply(buffers, data, kind, shape, rows, n_threads=2):
    with Graph() as graph:
        product = graph.operation("mul_mat", graph.encoded(data, kind, shape, buffers), graph.tensor(rows))
        return graph.compute(product, n_threads).reshape(*rows.shape[:-1], -1)


def assert_close(actual, expected, share=0.03):
    """Rounding the inputs to bytes costs about 0.5% of a typical result."""
    np.testing.assert_allclose(actual, expected, atol=share * np.sqrt(np.mean(expected**2)), rtol=0)


@pytest.mark.parametrize("n_rows", [*range(1, 18), 33, 300])
@pytest.mark.parametrize(("n_columns", "length"), [(16, 32), (80, 96), (336, 960)])
@pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.name)
def test_mat_mul_matches_floats(buffers, kind, n_columns, length, n_rows):
    (data, weights), rows = encode(normal(0, n_columns, length), kind), normal(1, n_rows, length)
    assert_close(multiply(buffers, data, kind, weights.shape, rows), rows @ weights.T)


@pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.name)
def test_extreme_codes_do_not_saturate(buffers, kind):
    """Every code at either end of its range, against inputs that round exactly."""
    block_bytes = gguf.GGML_QUANT_SIZES[kind][1]
    data = np.repeat(np.array([0x00, 0x7F, 0x80, 0xFF] * 4, np.uint8), 2 * block_bytes).reshape(
        16, 2, block_bytes
    )
    data[..., :2] = np.array([1], np.float16).view(np.uint8)
    weights = gguf.dequantize(data.reshape(16, -1), kind)
    rows = np.array([[127] * 64, [-127] * 64, [0] * 64], np.float32)
    np.testing.assert_array_equal(multiply(buffers, data, kind, weights.shape, rows), rows @ weights.T)


@pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.name)
def test_a_rows_product_does_not_depend_on_its_batch_or_the_threads(buffers, kind):
    (data, weights), rows = encode(normal(0, 208, 320), kind), normal(1, 70, 320)
    whole = multiply(buffers, data, kind, weights.shape, rows, 1)
    for n_rows, n_threads in [(1, 2), (2, 3), (3, 1), (4, 2), (5, 7), (9, 2), (70, 5)]:
        part = multiply(buffers, data, kind, weights.shape, rows[-n_rows:], n_threads)
        np.testing.assert_array_equal(part, whole[-n_rows:])


@pytest.mark.parametrize("shared_input", [True, False])
@pytest.mark.parametrize("n_tokens", [1, 4, 90])
@pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.name)
def test_experts_match_floats(buffers, kind, n_tokens, shared_input):
    data, weights = encode(normal(0, 8, 48, 64), kind)
    chosen = np.argsort(normal(1, n_tokens, 8))[:, :3].astype(np.int32)
    rows = normal(2, n_tokens, 1 if shared_input else 3, 64)
    with Graph() as graph:
        operands = graph.encoded(data, kind, weights.shape, buffers), graph.tensor(rows), graph.tensor(chosen)
        actual = graph.compute(graph.operation("mul_mat_id", *operands), 3)
    assert_close(actual, (weights[chosen] @ rows[..., None]).ravel())


def attend(queries, keys, values, kind, mask, *, soft_cap=0.0, n_threads=2):
    """Queries are [sequences, heads, rows, size]; the result is [sequences, rows, heads, size]."""
    with Graph() as graph:
        caches = [graph.encoded(gguf.quantize(cache, kind), kind, cache.shape) for cache in (keys, values)]
        operands = graph.tensor(queries), *caches, graph.tensor(mask.astype(np.float16))
        result = graph.compute(
            graph.operation("flash_attn_ext", *operands, floats=(0.2, 0, soft_cap)), n_threads
        )
    return result.reshape(len(queries), queries.shape[2], queries.shape[1], -1)


def causal_mask(n_sequences, n_rows, n_cells, depth, window):
    age = (depth + np.arange(n_rows))[:, None] - np.arange(n_cells)
    return np.broadcast_to(
        np.where((age >= 0) & (age < window), 0, -np.inf), (n_sequences, 1, n_rows, n_cells)
    )


@pytest.mark.parametrize(
    ("n_sequences", "n_heads", "n_key_heads", "size", "n_rows", "depth", "window", "soft_cap"),
    [
        (1, 15, 5, 64, 1, 0, 9999, 0),
        (1, 15, 5, 96, 4, 254, 9999, 0),
        (2, 4, 4, 128, 3, 700, 9999, 0),
        (1, 8, 1, 256, 9, 600, 100, 0),
        (1, 4, 2, 32, 130, 200, 9999, 5),
        (3, 6, 2, 192, 17, 31, 9999, 0),
    ],
)
@pytest.mark.parametrize("kind", [Type.F16, *FORMATS], ids=lambda kind: kind.name)
def test_attention_matches_floats(
    buffers, kind, n_sequences, n_heads, n_key_heads, size, n_rows, depth, window, soft_cap
):
    queries = normal(0, n_sequences, n_heads, n_rows, size)
    keys, values = normal(1, 2, n_sequences, n_key_heads, 768, size)
    mask = causal_mask(n_sequences, n_rows, 768, depth, window)
    actual = attend(queries, keys, values, kind, mask, soft_cap=soft_cap)

    keys, values = (
        np.repeat(encode(cache, kind)[1], n_heads // n_key_heads, axis=1) for cache in (keys, values)
    )
    scores = 0.2 * queries @ keys.swapaxes(2, 3)
    weights = np.exp((soft_cap * np.tanh(scores / soft_cap) if soft_cap else scores) + mask)
    assert_close(actual, (weights / weights.sum(3, keepdims=True) @ values).swapaxes(1, 2), share=1e-4)


def test_a_rows_attention_does_not_depend_on_its_batch_or_the_threads(buffers):
    queries, (keys, values) = normal(0, 1, 6, 40, 64), normal(1, 2, 1, 2, 768, 64)
    mask = causal_mask(1, 40, 768, 500, 9999)
    whole = attend(queries, keys, values, Type.F16, mask, n_threads=1)
    for n_rows, n_threads in [(1, 2), (2, 1), (4, 3), (17, 8)]:
        part = attend(
            queries[:, :, :n_rows], keys, values, Type.F16, mask[:, :, :n_rows], n_threads=n_threads
        )
        np.testing.assert_array_equal(part, whole[:, :n_rows])
