"""The devices that this build of libllama can use."""

import os
from collections.abc import Sequence
from ctypes import byref, c_bool, c_char_p, c_int, c_size_t, c_void_p

from paceline.core.errors import ModelError, UsageError
from paceline.core.settings import NUMA_STRATEGIES
from paceline.native.library import function, start

CPU = "CPU"

_CPU = 0
_GPU_TYPES = (1, 2)  # ggml's device types for discrete and integrated GPUs
_ACCELERATOR = 3


def spread_over_numa(strategy: str) -> None:
    start()
    function("llama_numa_init", None, c_int)(NUMA_STRATEGIES[strategy])


def add_rpc_worker(address: str) -> int:
    """Registers an RPC worker, whose devices then count as GPUs, and returns ggml's registry of them."""
    start()
    # An RPC worker forgets its stored graphs when any buffer is freed, and aborts if asked to reuse one.
    os.environ["LLAMA_GRAPH_REUSE_DISABLE"] = "1"
    try:
        registry: int = function("ggml_backend_rpc_add_server", c_void_p, c_char_p)(address.encode())
    except AttributeError:
        raise UsageError("--rpc needs a libllama that was built with -DGGML_RPC=ON") from None
    if not registry:
        raise ModelError(f"there is no RPC worker at {address}, or it is of another version")
    function("ggml_backend_register", None, c_void_p)(registry)
    return registry


def gpus(names: Sequence[str] | None = None) -> list[int]:
    """Returns the handles of the named GPUs, or of all GPUs if `names` is None."""
    found = _devices(_GPU_TYPES)
    for name in names or ():
        if name not in found:
            raise UsageError(f"there is no device {name}; this build has {', '.join(found) or 'no GPU'}")
    return [found[name] for name in (found if names is None else names)]


def gpus_of(model_handle: int) -> list[str]:
    """Returns the names of a model's GPUs, in its layers' order. libllama may skip an integrated one."""
    count = function("_Z21llama_model_n_devicesPK11llama_model", c_int, c_void_p)(model_handle)
    device = function("_Z22llama_model_get_devicePK11llama_modeli", c_void_p, c_void_p, c_int)
    return [name_of(device(model_handle, index)) for index in range(count)]


def free_bytes(names: Sequence[str] | None) -> dict[str, int]:
    """Returns the free memory of the named GPUs, or of all. A GPU that reports no memory is left out."""
    sizes = {name_of(handle): _memory(handle) for handle in gpus(names)}
    return {name: free for name, (free, total) in sizes.items() if total}


def gpu_lines() -> list[str]:
    """Describes each GPU with its name, its product name and its memory."""
    sizes = {handle: _memory(handle) for handle in gpus()}
    return [
        f"{name_of(handle)}: {_description(handle)} ({total >> 20} MiB, {free >> 20} MiB free)"
        for handle, (free, total) in sizes.items()
    ]


def buffer_type(name: str) -> int:
    default_of = function("ggml_backend_dev_buffer_type", c_void_p, c_void_p)
    type_name = function("ggml_backend_buft_name", c_char_p, c_void_p)
    types: dict[str, int] = {
        type_name(one).decode(): one for one in map(default_of, _devices([_CPU, *_GPU_TYPES]).values())
    }
    if name not in types:
        raise UsageError(f"there is no buffer type {name}; this build has {', '.join(types)}")
    return types[name]


def device_of(buffers: int) -> str:
    """Returns the name of a buffer type's device. Main memory that a GPU has pinned counts as the CPU's."""
    device = function("ggml_backend_buft_get_device", c_void_p, c_void_p)(buffers)
    return CPU if is_in_main_memory(buffers) or device not in gpus() else name_of(device)


def is_in_main_memory(buffers: int) -> bool:
    device = function("ggml_backend_buft_get_device", c_void_p, c_void_p)(buffers)
    is_host = function("ggml_backend_buft_is_host", c_bool, c_void_p)(buffers)
    return bool(is_host or not device or device in _devices([_CPU, _ACCELERATOR]).values())


def accelerators() -> list[str]:
    """Returns the names of back ends such as BLAS, which always take over the CPU's wide mat-muls."""
    return list(_devices([_ACCELERATOR]))


def descriptions() -> list[str]:
    """Returns the product name of each GPU and of the CPU."""
    return [_description(handle) for handle in _devices([_CPU, *_GPU_TYPES]).values()]


def _description(device: int) -> str:
    return str(function("ggml_backend_dev_description", c_char_p, c_void_p)(device).decode(errors="replace"))


def _memory(device: int) -> tuple[int, int]:
    """Returns the free bytes, and the total."""
    free, total = c_size_t(), c_size_t()
    function("ggml_backend_dev_memory", None, c_void_p, c_void_p, c_void_p)(device, byref(free), byref(total))
    return free.value, total.value


def _devices(types: Sequence[int]) -> dict[str, int]:
    start()
    count = function("ggml_backend_dev_count", c_size_t)()
    handles = [function("ggml_backend_dev_get", c_void_p, c_size_t)(i) for i in range(count)]
    return {
        name_of(handle): handle
        for handle in handles
        if function("ggml_backend_dev_type", c_int, c_void_p)(handle) in types
    }


def name_of(device: int) -> str:
    return str(function("ggml_backend_dev_name", c_char_p, c_void_p)(device).decode())
