"""Single operations through one of ggml's back ends, to check the kernels as libllama will call them."""

import timeit
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import POINTER, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from paceline.core.errors import ComputeError
from paceline.native.devices import gpus
from paceline.native.library import function, start
from paceline.native.passes import Floats
from paceline.native.tensors import free_arena, new_arena, read

_TYPES = {"float32": 0, "float16": 1, "int32": 26}


def _call(name: str, *handles: int | None) -> int:
    return int(function(name, c_void_p, *[c_void_p] * len(handles))(*handles) or 0)


class Graph(ExitStack):
    """Builds and computes a ggml graph, on the named GPU or else on the CPU.

    Tensors are handles that live until the `with` block ends. Shapes are in numpy's order.
    """

    def __init__(self, gpu: str | None = None) -> None:
        super().__init__()
        self._device = gpus([gpu])[0] if gpu else None

    def __enter__(self) -> Self:
        start()
        self._context = new_arena(1 << 20)
        self.callback(free_arena, self._context)
        return self

    def tensor(self, values: NDArray[Any]) -> int:
        return self.encoded(values, _TYPES[values.dtype.name], values.shape)

    def encoded(
        self, data: NDArray[Any], ggml_type: int, shape: Sequence[int], buffers: int | None = None
    ) -> int:
        """Makes a tensor of any ggml type from its bytes, in a buffer of the type `buffers`."""
        new = function("ggml_new_tensor", c_void_p, c_void_p, c_int, c_int, POINTER(c_int64))
        tensor: int = new(self._context, ggml_type, len(shape), (c_int64 * len(shape))(*reversed(shape)))
        self._allocate(tensor, buffers)
        data = np.ascontiguousarray(data)
        write = function("ggml_backend_tensor_set", None, c_void_p, c_void_p, c_size_t, c_size_t)
        write(tensor, data.ctypes.data, 0, data.nbytes)
        return tensor

    def operation(self, name: str, *tensors: int | None, floats: Sequence[float] = ()) -> int:
        types = [c_void_p] * (1 + len(tensors)) + [c_float] * len(floats)
        return int(function(f"ggml_{name}", c_void_p, *types)(self._context, *tensors, *floats))

    def compute(self, result: int, n_threads: int = 1) -> Floats:
        """Computes the tensor `result`, and returns its values as a flat array."""
        self._runner(result, n_threads)()
        return read(result, np.empty(function("ggml_nelements", c_int64, c_void_p)(result), np.float32))

    def least_seconds(self, result: int, n_times: int) -> float:
        return min(timeit.repeat(self._runner(result, n_threads=1), number=1, repeat=n_times))

    def _runner(self, result: int, n_threads: int) -> Callable[[], None]:
        if not _call("ggml_get_data", result):  # a copy's result already has its destination's memory
            self._allocate(result, None)
        if self._device:
            backend = _call("ggml_backend_dev_init", self._device, None)
        else:
            backend = _call("ggml_backend_cpu_init")
            function("ggml_backend_cpu_set_n_threads", None, c_void_p, c_int)(backend, n_threads)
        self.callback(_call, "ggml_backend_free", backend)
        graph = _call("ggml_new_graph", self._context)
        _call("ggml_build_forward_expand", graph, result)

        def run() -> None:
            if function("ggml_backend_graph_compute", c_int, c_void_p, c_void_p)(backend, graph):
                raise ComputeError("ggml could not compute the operation")

        return run

    def _allocate(self, tensor: int, buffers: int | None) -> None:
        if self._device:
            buffers = _call("ggml_backend_dev_buffer_type", self._device)
        buffers = buffers or _call("ggml_backend_cpu_buffer_type")
        size = function("ggml_backend_buft_get_alloc_size", c_size_t, c_void_p, c_void_p)(buffers, tensor)
        allocate = function("ggml_backend_buft_alloc_buffer", c_void_p, c_void_p, c_size_t)
        buffer = allocate(buffers, size)
        if not buffer:
            raise ComputeError(f"there is no memory for a tensor of {size} bytes")
        self.callback(_call, "ggml_backend_buffer_free", buffer)
        _call("ggml_backend_tensor_alloc", buffer, tensor, _call("ggml_backend_buffer_get_base", buffer))
