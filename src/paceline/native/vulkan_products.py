"""The trial of our products of 9 to 16 rows on Vulkan, which are in `llama/hooks/vulkan.cpp`."""

from functools import partial

import numpy as np

from paceline.native.gpu_kernels import GpuKernel, Timed, Verdict, compare
from paceline.native.graph import Graph
from paceline.native.header import TensorInfo

_WIDTHS = (9, 12, 16)
_MOST_ERROR = 0.03  # relative. ggml's kernels round their inputs to 8 or 16 bits.


def try_products(gpu: str, weights: TensorInfo, n_experts_used: int) -> Verdict:
    """It takes passes for as long as it is the faster on these, which are one of the model's matrices."""
    kernel, most_rows = GpuKernel.EXPERT_PRODUCTS if n_experts_used else GpuKernel.PRODUCTS, 0
    for n_rows in _WIDTHS:
        run = partial(multiply, gpu, weights, n_experts_used, n_rows)
        fault, is_faster = compare(gpu, kernel, n_rows, run, _MOST_ERROR)
        if fault:
            return Verdict(0, fault)
        if not is_faster:
            break
        most_rows = n_rows
    return Verdict(most_rows, "" if most_rows else "it is no faster than ggml's")


def operands(weights: TensorInfo, n_experts_used: int, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns random rows, and each one's experts. They are the same each time."""
    chance, (length, _, n_experts, _) = np.random.default_rng(0), weights.shape
    experts = [chance.permutation(n_experts)[:n_experts_used] for _ in range(n_rows)]
    return chance.normal(size=(n_rows, length)).astype(np.float32), np.array(experts, np.int32)


def multiply(gpu: str, weights: TensorInfo, n_experts_used: int, n_rows: int) -> Timed:
    rows, experts = operands(weights, n_experts_used, n_rows)
    with Graph(gpu) as graph:
        matrix = graph.encoded(weights.mapped(), weights.ggml_type, weights.shape[::-1])
        if n_experts_used:
            result = graph.ops.mul_mat_id(matrix, graph.tensor(rows[:, None]), graph.tensor(experts))
        else:
            result = graph.ops.mul_mat(matrix, graph.tensor(rows))
        return graph.compute(result), graph.least_seconds(result)
