"""The devices of the back ends that are loaded."""

import os
from collections.abc import Sequence

from paceline.core.errors import ModelError, UsageError
from paceline.native import binding
from paceline.native.binding import BufferType, Device
from paceline.native.library import start

CPU = "CPU"


def spread_over_numa(strategy: str) -> None:
    start()
    binding.spread_over_numa(strategy)


def add_rpc_worker(address: str) -> None:
    """Registers an RPC worker, whose devices then count as GPUs."""
    start()
    # An RPC worker forgets its stored graphs when any buffer is freed, and aborts if asked to reuse one.
    os.environ["LLAMA_GRAPH_REUSE_DISABLE"] = "1"
    if not binding.has_back_end("RPC"):
        raise UsageError("--rpc needs the RPC back end, and this build was made without it")
    if not binding.add_rpc_worker(address):
        raise ModelError(f"there is no RPC worker at {address}, or it is of another version")


def cpu() -> Device:
    return next(device for device in _devices() if device.is_cpu)


def gpus(names: Sequence[str] | None = None) -> list[Device]:
    """Returns the named GPUs, or all GPUs if `names` is None."""
    found = {device.name: device for device in _devices() if device.is_gpu}
    for name in names or ():
        if name not in found:
            raise UsageError(f"there is no device {name}; this build has {', '.join(found) or 'no GPU'}")
    return [found[name] for name in (found if names is None else names)]


def free_bytes(names: Sequence[str] | None) -> dict[str, int]:
    """Returns the free memory of the named GPUs, or of all. A GPU that reports no memory is left out."""
    sizes = {gpu.name: gpu.free_and_total_bytes() for gpu in gpus(names)}
    return {name: free for name, (free, total) in sizes.items() if total}


def gpu_lines() -> list[str]:
    """Describes each GPU with its name, its product name and its memory."""
    sizes = {gpu: gpu.free_and_total_bytes() for gpu in gpus()}
    return [
        f"{gpu.name}: {gpu.description} ({total >> 20} MiB, {free >> 20} MiB free)"
        for gpu, (free, total) in sizes.items()
    ]


def buffer_type(name: str) -> BufferType:
    types = {one.name: one for one in (device.buffer_type() for device in (*gpus(), cpu()))}
    if name not in types:
        raise UsageError(f"there is no buffer type {name}; this build has {', '.join(types)}")
    return types[name]


def device_of(buffers: BufferType) -> str:
    """Returns the name of a buffer type's device. Main memory that a GPU has pinned counts as the CPU's."""
    device = buffers.device()
    return device.name if device and device.is_gpu and not buffers.is_host else CPU


def is_in_main_memory(buffers: BufferType) -> bool:
    device = buffers.device()
    return buffers.is_host or not device or device.is_cpu or device.is_accelerator


def accelerators() -> list[str]:
    """Returns the names of back ends such as BLAS, which always take over the CPU's wide mat-muls."""
    return [device.name for device in _devices() if device.is_accelerator]


def descriptions() -> list[str]:
    """Returns the product name of each GPU and of the CPU."""
    return [device.description for device in (*gpus(), cpu())]


def _devices() -> list[Device]:
    start()
    return binding.devices()
