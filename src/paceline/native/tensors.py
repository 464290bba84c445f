"""Reaching tensors that libllama keeps to itself, on whichever device they are."""

import ctypes
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any, TypeVar

from numpy.typing import NDArray

from paceline.native.library import function
from paceline.native.shape import ContextShape

Array = TypeVar("Array", bound=NDArray[Any])


class Traffic:
    """A count of the logits and hidden rows that this process has brought to the host, for benchmarks."""

    n_bytes = 0


class _ArenaParams(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


def new_arena(n_bytes: int) -> int:
    """Returns a ggml context, which holds the descriptions of tensors and not their values."""
    return int(function("ggml_init", c_void_p, _ArenaParams)(_ArenaParams(n_bytes, None, True)))


def free_arena(arena: int) -> None:
    function("ggml_free", None, c_void_p)(arena)


def rebuild_graphs(context_handle: int, shape: ContextShape) -> int | None:
    """Has libllama drop its graphs and plan its memory again. Returns the largest pass's graph, unrun."""
    build = function("_Z19llama_graph_reserveP13llama_contextjjj", c_void_p, c_void_p, *[c_uint32] * 3)
    n_tokens = function("llama_n_ubatch", c_uint32, c_void_p)(context_handle)
    graph: int | None = build(context_handle, n_tokens, shape.n_slots, min(n_tokens, shape.n_outputs))
    return graph


def find_in_graph(context_handle: int, shape: ContextShape, name: str) -> int | None:
    find = function("ggml_graph_get_tensor", c_void_p, c_void_p, c_char_p)
    graph = rebuild_graphs(context_handle, shape)
    return find(graph, name.encode()) if graph else None


def element_bytes(tensor: int) -> int:
    return int(function("ggml_element_size", c_size_t, c_void_p)(tensor))


def read(tensor: int, into: Array, offset: int = 0) -> Array:
    """Fills an array with a tensor's bytes, from `offset` on."""
    get = function("ggml_backend_tensor_get", None, c_void_p, c_void_p, c_size_t, c_size_t)
    get(tensor, into.ctypes.data, offset, into.nbytes)
    Traffic.n_bytes += into.nbytes
    return into


def copy_row(source: int, source_row: int, to: int, to_row: int, width: int) -> None:
    """Copies a row of floats between two tensors. Within one device, it does not pass through the host."""
    view = function("ggml_view_1d", c_void_p, c_void_p, c_void_p, c_int64, c_size_t)
    arena = new_arena(2 * function("ggml_tensor_overhead", c_size_t)())
    views = [
        view(arena, tensor, width, 4 * width * row) for tensor, row in ((source, source_row), (to, to_row))
    ]
    for one in views:
        function("ggml_backend_view_init", c_int, c_void_p)(one)
    function("ggml_backend_tensor_copy", None, c_void_p, c_void_p)(*views)
    free_arena(arena)
