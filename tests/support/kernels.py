"""Two ways to reach the kernels, with one interface. Arrays are in numpy's order."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paceline.native import formats
from paceline.native.graph import Graph
from paceline.native.header import TensorInfo
from paceline.native.kernels import flat_kernels

Type = formats.Format
SCALE = 0.2  # of attention scores


@dataclass
class Encoded:
    kind: Type
    data: np.ndarray

    @property
    def values(self):
        return formats.decode(self.data, self.kind).astype(np.float64)

    @property
    def shape(self):
        block, block_bytes = formats.block_of(self.kind)
        return (*self.data.shape[:-1], self.data.shape[-1] * self.data.itemsize // block_bytes * block)


def encode(values, kind):
    data = formats.encode(values, kind)
    return Encoded(kind, data.view(np.float16) if kind == Type.F16 else data)


class ThroughGgml:
    """As libllama calls them."""

    def __init__(self, isa):
        self.isa = isa

    def multiply(self, weights, rows, experts=None, n_threads=2, *, in_place=False):
        flat_kernels().select(self.isa)
        packs = flat_kernels().packed_bytes(TensorInfo(weights.kind, weights.shape[::-1], 0, None, 0))
        with Graph() as graph:
            placed = graph.encoded(
                weights.data,
                weights.kind,
                weights.shape,
                flat_kernels().buffers if packs and not in_place else None,
            )
            if experts is None:
                product = graph.ops.mul_mat(placed, graph.tensor(rows))
            else:
                product = graph.ops.mul_mat_id(placed, graph.tensor(rows), graph.tensor(experts))
            return graph.compute(product, n_threads).reshape(_product_shape(weights, rows, experts))

    def attend(self, queries, keys, values, mask, sinks=None, soft_cap=0, n_threads=2):
        flat_kernels().select(self.isa)
        with Graph() as graph:
            caches = [graph.encoded(cache.data, cache.kind, cache.shape) for cache in (keys, values)]
            operands = graph.tensor(queries), *caches, None if mask is None else graph.tensor(mask)
            result = graph.ops.flash_attn_ext(*operands, SCALE, 0, soft_cap)
            if sinks is not None:
                result.add_sinks(graph.tensor(sinks))
            return graph.compute(result, n_threads).reshape(_attention_shape(queries, values))

    def activate(self, name, values, n_threads=2):
        flat_kernels().select(self.isa)
        with Graph() as graph:
            return graph.compute(getattr(graph.ops, name)(graph.tensor(values)), n_threads).reshape(
                values.shape
            )

    def recur(self, queries, keys, values, log_decays, rates, states, n_snapshots, n_threads=2):
        flat_kernels().select(self.isa)
        with Graph() as graph:
            operands = map(graph.tensor, (queries, keys, values, log_decays, rates, states))
            result = graph.ops.gated_delta_net(*operands, n_snapshots)
            return _outputs_and_states(graph.compute(result, n_threads), values, states)


class ThroughRunner:
    def __init__(self, *command):
        self._command, self.isa = command, command[-1]

    def multiply(self, weights, rows, experts=None, n_threads=2, *, in_place=False, bands=None):
        arguments = n_threads, "matmul", int(weights.kind), int(not in_place)
        return self._run(arguments, [weights, rows, experts, bands], _product_shape(weights, rows, experts))

    def attend(self, queries, keys, values, mask, sinks=None, soft_cap=0, n_threads=2, cells=None):
        arguments = n_threads, "attention", int(keys.kind), int(values.kind), SCALE, soft_cap
        return self._run(
            arguments, [queries, keys, values, mask, cells, sinks], _attention_shape(queries, values)
        )

    def activate(self, name, values, n_threads=2):
        return self._run((n_threads, name), [values], values.shape)

    def recur(self, queries, keys, values, log_decays, rates, states, n_snapshots, n_threads=2):
        operands, size = (
            [queries, keys, values, log_decays, rates, states],
            values.size + n_snapshots * states.size,
        )
        return _outputs_and_states(self._run((n_threads, "delta_net"), operands, size), values, states)

    def layer_twice(self, n_key_heads, shape, *operands):
        """Returns the outputs of two passes. Sequence i keeps i drafted tokens of the first."""
        return self._run((3, "delta_layer", n_key_heads), operands, shape, n_results=2)

    def _run(self, arguments, operands, shape, n_results=1):
        data = b"".join(map(_serialise, [*operands, np.full(shape, np.nan, np.float32)]))
        command = list(map(str, [*self._command, *arguments]))
        result = subprocess.run(
            command, input=data, capture_output=True, env={"ASAN_OPTIONS": "detect_leaks=0"}
        )
        assert result.returncode == 0, result.stderr.decode()
        return np.frombuffer(result.stdout, np.float32).reshape(shape if n_results == 1 else (-1, *shape))


def build_runner(folder, *options):
    cmake, source = Path(sys.executable).with_name("cmake"), Path(__file__).parents[1] / "kernels"
    subprocess.run(
        [cmake, "-S", source, "-B", folder, f"-DPython_EXECUTABLE={sys.executable}", *options], check=True
    )
    subprocess.run([cmake, "--build", folder, "-j", "4"], check=True)
    return folder / "runner"


def _product_shape(weights, rows, experts):
    return (*(rows.shape[:-1] if experts is None else experts.shape), weights.shape[-2])


def _attention_shape(queries, values):
    n_sequences, n_heads, n_rows, _ = queries.shape
    return n_sequences, n_rows, n_heads, values.shape[-1]


def _outputs_and_states(result, values, states):
    """States beyond one for each token were never written."""
    snapshots = result[values.size :].reshape(-1, *states.shape)
    return result[: values.size].reshape(values.shape), snapshots[: values.shape[1]]


def _serialise(operand):
    if operand is None:
        return bytes(40)
    data = np.ascontiguousarray(operand.data if isinstance(operand, Encoded) else operand)
    sizes = [*operand.shape[::-1], 1, 1, 1][:4]
    return np.array([*sizes, data.shape[-1] * data.itemsize], np.int64).tobytes() + data.tobytes()
