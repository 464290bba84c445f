"""ggml's compute threads. Without OpenMP, a context that has no pool starts them again for every pass."""

import ctypes
from ctypes import POINTER, c_bool, c_int, c_uint32, c_void_p
from functools import cache

from paceline.native.library import function

_MOST_THREADS = 512
_POLLING = 1  # of 100. Idle threads spin for a few milliseconds, which spans the work between two passes.


class _Params(ctypes.Structure):
    _fields_ = (
        ("cpu_mask", c_bool * _MOST_THREADS),
        ("n_threads", c_int),
        ("priority", c_int),
        ("polling", c_uint32),
        ("strict_cpu", c_bool),
        ("paused", c_bool),
    )


def attach_thread_pool(context: int, n_threads: int) -> None:
    """A pass may use fewer threads than these."""
    pool = _pool(n_threads)
    function("llama_attach_threadpool", None, c_void_p, c_void_p, c_void_p)(context, pool, pool)


@cache
def _pool(n_threads: int) -> int:
    """Contexts share it, so that a target's idle threads do not spin while its head computes."""
    params = _Params(n_threads=n_threads, polling=_POLLING)
    return int(function("ggml_threadpool_new", c_void_p, POINTER(_Params))(params))
