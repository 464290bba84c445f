"""A quick check, at every load, that the flat kernels and this libllama agree."""

import numpy as np

from paceline.native.binding import BufferType
from paceline.native.graph import Graph

_Q8_0 = 8
_Q8_0_BLOCK = np.dtype([("scale", np.float16), ("codes", np.int8, 32)])


def kernels_work(buffers: BufferType) -> bool:
    return _multiplies(buffers) and _attends()


def _wave(*shape: int) -> np.ndarray:
    """Returns values from -1 to 1 that do not repeat in a pattern, so that a wrong layout shows."""
    return np.asarray(np.sin(np.arange(np.prod(shape)) ** 2.0), np.float32).reshape(shape)


def _multiplies(buffers: BufferType) -> bool:
    blocks, rows = np.empty((32, 2), _Q8_0_BLOCK), _wave(3, 64)
    blocks["scale"], blocks["codes"] = _wave(32, 2) / 127, _wave(32, 2, 32) * 127
    weights = (blocks["codes"] * blocks["scale"][..., None].astype(np.float32)).reshape(32, 64)
    with Graph() as graph:
        product = graph.ops.mul_mat(graph.encoded(blocks, _Q8_0, (32, 64), buffers), graph.tensor(rows))
        return np.allclose(graph.compute(product, 2), np.einsum("rk,ck->rc", rows, weights).ravel(), atol=0.1)


def _attends() -> bool:
    queries, (keys, values) = _wave(3, 64), _wave(2, 256, 64).astype(np.float16)
    weights = np.exp(np.einsum("qd,kd->qk", queries, keys) / 2)
    expected = np.einsum("qk,kd->qd", weights / weights.sum(1, keepdims=True), values)
    with Graph() as graph:
        mask = graph.tensor(np.zeros((3, 256), np.float16))
        operands = graph.tensor(queries), graph.tensor(keys), graph.tensor(values), mask
        result = graph.ops.flash_attn_ext(*operands, 0.5, 0, 0)
        return np.allclose(graph.compute(result, 2), expected.ravel(), atol=0.02)
