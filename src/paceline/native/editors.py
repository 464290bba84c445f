"""Attaching an editor from `kernels/ggml/editor.h` to a context's graphs."""

import ctypes
from ctypes import c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

from paceline.native.library import KERNELS, function


@cache
def kernel_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((f"paceline_{name}", KERNELS))


def cpu_backend(context_handle: int) -> int:
    """It is always the last of a context's back ends."""
    scheduler = function("_ZNK13llama_context9get_schedEv", c_void_p, c_void_p)(context_handle)
    count = function("ggml_backend_sched_get_n_backends", c_int, c_void_p)(scheduler)
    return int(function("ggml_backend_sched_get_backend", c_void_p, c_void_p, c_int)(scheduler, count - 1))


class Editor:
    """It edits the graphs that are built from now on, and must be closed before its context."""

    def __init__(self, handle: int) -> None:
        self.handle = handle

    @property
    def n_bytes(self) -> int:
        return int(kernel_function("editor_bytes", c_size_t, c_void_p)(self.handle))

    def close(self) -> None:
        kernel_function("editor_free", None, c_void_p)(self.handle)
