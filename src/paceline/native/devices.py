"""The devices that this build of libllama can use."""

from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_size_t, c_void_p

from paceline.core.errors import UsageError
from paceline.native.library import function, start

_CPU = 0
_GPU_TYPES = (1, 2)  # discrete and integrated
_ACCELERATOR = 3


def gpus(names: Sequence[str] | None = None) -> list[int]:
    """Handles of the named GPUs, or of all."""
    found = _devices(_GPU_TYPES)
    for name in names or ():
        if name not in found:
            raise UsageError(f"there is no device {name}; this build has {', '.join(found) or 'no GPU'}")
    return [found[name] for name in (found if names is None else names)]


def accelerators() -> list[str]:
    """The names of back ends such as BLAS, which take wide mat-muls from the CPU's unasked."""
    return list(_devices([_ACCELERATOR]))


def descriptions() -> list[str]:
    """The make of each device, the CPU included."""
    describe = function("ggml_backend_dev_description", c_char_p, c_void_p)
    return [describe(handle).decode(errors="replace") for handle in _devices([_CPU, *_GPU_TYPES]).values()]


def _devices(types: Sequence[int]) -> dict[str, int]:
    start()
    count = function("ggml_backend_dev_count", c_size_t)()
    handles = [function("ggml_backend_dev_get", c_void_p, c_size_t)(i) for i in range(count)]
    return {
        function("ggml_backend_dev_name", c_char_p, c_void_p)(handle).decode(): handle
        for handle in handles
        if function("ggml_backend_dev_type", c_int, c_void_p)(handle) in types
    }
