"""The switches of our kernels in a GPU's back end, and what a trial of one concludes."""

from collections.abc import Callable
from string import digits
from typing import NamedTuple

import numpy as np

from paceline.native import binding
from paceline.native.binding import GpuKernel as GpuKernel
from paceline.native.passes import Floats

Timed = tuple[Floats, float]  # an operation's result, and its seconds


class Verdict(NamedTuple):
    most_rows: int  # of the passes that the kernel is to take
    reason: str = ""  # why that is none


def back_end_of(gpu: str) -> str:
    return gpu.rstrip(digits)


def switch(gpu: str, kernel: GpuKernel, most_rows: int) -> None:
    """Call it before a context's first pass."""
    if hook := binding.gpu_hook(back_end_of(gpu)):
        hook.use(int(gpu.removeprefix(back_end_of(gpu))), kernel, most_rows)


def n_taken(gpu: str) -> int:
    """A count that grows whenever a kernel of ours is launched, other than by a graph that CUDA replays."""
    hook = binding.gpu_hook(back_end_of(gpu))
    return hook.n_taken() if hook else 0


def compare(
    gpu: str, kernel: GpuKernel, n_rows: int, run: Callable[[], Timed], most_error: float
) -> tuple[str, bool]:
    """Runs an operation with the kernel and without. Returns any fault, and whether ours was the faster."""
    n_before = n_taken(gpu)
    try:
        switch(gpu, kernel, n_rows)
        ours, our_s = run()
    finally:
        switch(gpu, kernel, 0)
    if n_taken(gpu) == n_before:
        return "it does not run on this card", False
    theirs, their_s = run()
    agrees = np.linalg.norm(ours - theirs) <= most_error * np.linalg.norm(theirs)
    return "" if agrees else "its results differ from ggml's", our_s < their_s
