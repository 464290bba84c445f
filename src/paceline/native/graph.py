"""Single operations through one of ggml's back ends, to check the kernels as libllama will call them."""

import timeit
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paceline.core.errors import ComputeError
from paceline.native import binding
from paceline.native.binding import BufferType, Tensor
from paceline.native.devices import cpu, gpus
from paceline.native.passes import Floats
from paceline.native.tensors import read

_N_TIMES = 5
_TYPES = {"float32": 0, "float16": 1, "int32": 26}


class Graph(AbstractContextManager["Graph"]):
    """Builds and computes a ggml graph, on the named GPU or else on the CPU. `ops` has ggml's operations.

    Tensors live until the `with` block ends. Shapes are in numpy's order.
    """

    def __init__(self, gpu: str | None = None) -> None:
        self.ops = binding.Graph(gpus([gpu])[0] if gpu else cpu())

    def __exit__(self, *_: object) -> None:
        self.ops.close()

    def tensor(self, values: NDArray[Any]) -> Tensor:
        return self.encoded(values, _TYPES[values.dtype.name], values.shape)

    def encoded(
        self, data: NDArray[Any], ggml_type: int, shape: Sequence[int], buffers: BufferType | None = None
    ) -> Tensor:
        """Makes a tensor of any ggml type from its bytes, in a buffer of the type `buffers`."""
        try:
            return self.ops.tensor(ggml_type, shape[::-1], data.ravel().view(np.uint8), buffers)
        except MemoryError:
            raise ComputeError(f"there is no memory for a tensor of {data.nbytes} bytes") from None

    def compute(self, result: Tensor, n_threads: int = 1) -> Floats:
        """Computes the tensor `result`, and returns its values as a flat array."""
        self.ops.prepare(result, n_threads)
        self._run()
        return read(result, np.empty(result.n_elements, np.float32))

    def least_seconds(self, result: Tensor) -> float:
        self.ops.prepare(result, 1)
        return min(timeit.repeat(self._run, number=1, repeat=_N_TIMES))

    def _run(self) -> None:
        if not self.ops.run():
            raise ComputeError("ggml could not compute the operation")
