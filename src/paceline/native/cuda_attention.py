"""The trial of our attention for a quantised cache on CUDA, which is in `kernels/cuda`."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from paceline.core.settings import CACHE_TYPES
from paceline.native import binding
from paceline.native.gpu_kernels import GpuKernel, Timed, Verdict, compare
from paceline.native.graph import Graph

CACHE_TYPE_PAIRS = (("q8_0", "q8_0"), ("q8_0", "q4_0"), ("q4_0", "q4_0"))  # of keys and of values

_CODE_BYTES = {"q8_0": 32, "q4_0": 16}  # in a block of 32 values
_N_KEY_HEADS = 4
_MOST_ERROR = 0.02  # relative. Both kernels round to 16 bits, and ggml's also sums in 16.
_MOST_ROWS = 16


class Case(NamedTuple):
    head_size: int
    n_sharing: int  # heads of the queries, for each head of the cache
    n_rows: int
    n_cells: int


_TIMED = Case(head_size=256, n_sharing=6, n_rows=4, n_cells=16384)  # Qwen's 27B, with a draft of three
# Between them, these run each kernel that one pair of cache types has.
_CHECKED = [Case(size, 4, n_rows, 1024) for size in (128, 256) for n_rows in (1, 3, 6, 16)]


def try_attention(gpu: str, cache_types: tuple[str, str]) -> Verdict:
    for case in (*_CHECKED, _TIMED):
        run = partial(attend, gpu, cache_types, case)
        fault, is_faster = compare(gpu, GpuKernel.ATTENTION, case.n_rows, run, _MOST_ERROR)
        if fault:
            return Verdict(0, fault)
    return Verdict(_MOST_ROWS) if is_faster else Verdict(0, "it is no faster than ggml's")


def attend(gpu: str, cache_types: tuple[str, str], case: Case) -> Timed:
    """Its operands are random, and the same each time."""
    chance = np.random.default_rng(0)
    queries = chance.normal(size=(_N_KEY_HEADS * case.n_sharing, case.n_rows, case.head_size))
    age = case.n_cells - 100 + np.arange(case.n_rows)[:, None] - np.arange(case.n_cells)
    with Graph(gpu) as graph:
        keys, values = (_random_cache(graph, cache_type, case, chance) for cache_type in cache_types)
        mask = graph.tensor(np.where(age >= 0, 0, -np.inf).astype(np.float16))
        operands = graph.tensor(queries.astype(np.float32)), keys, values, mask
        result = graph.ops.flash_attn_ext(*operands, 2 * case.head_size**-0.5, 0, 0)
        return graph.compute(result), graph.least_seconds(result)


def _random_cache(graph: Graph, cache_type: str, case: Case, chance: np.random.Generator) -> binding.Tensor:
    """Its values lie between about -2 and 2."""
    n_bytes = _CODE_BYTES[cache_type]
    block = np.dtype([("scale", np.float16), ("codes", np.uint8, n_bytes)])
    shape = _N_KEY_HEADS, case.n_cells, case.head_size
    blocks = np.frombuffer(bytearray(chance.bytes(math.prod(shape) // 32 * block.itemsize)), block)
    blocks["scale"] = chance.uniform(2, 4, len(blocks)) / 2 ** (n_bytes // 4)
    return graph.encoded(blocks, CACHE_TYPES[cache_type], shape)
