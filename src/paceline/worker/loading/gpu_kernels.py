"""Turning our own GPU kernels on, for each card that passes their trial."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from paceline.core.errors import ComputeError
from paceline.core.settings import Settings
from paceline.models.files import ModelFile
from paceline.native import gpu_kernels
from paceline.native.cuda_attention import CACHE_TYPE_PAIRS, try_attention
from paceline.native.gpu_kernels import GpuKernel, Verdict
from paceline.native.kernels import GGML
from paceline.native.vulkan_products import try_products
from paceline.worker.loading.verdicts import kept_verdict

log = logging.getLogger(__name__)

_TITLES = {
    GpuKernel.ATTENTION: "attention",
    GpuKernel.PRODUCTS: "products",
    GpuKernel.EXPERT_PRODUCTS: "products of experts",
}
_FLOAT_TYPES = (0, 1, 30)


def use_own_kernels(
    gpus: Sequence[str], file: ModelFile, settings: Settings, derived: Path
) -> dict[str, dict[str, int]]:
    """Returns, by GPU, the kernels that are now in use with their most rows."""
    in_use: dict[str, dict[str, int]] = {}
    for gpu in gpus:
        for kernel in GpuKernel:
            gpu_kernels.switch(gpu, kernel, 0)
        for kernel, trial in _trials(gpu, file, settings) if settings.compute.kernels != GGML else ():
            question = gpu, kernel.name, settings.context.key_type, settings.context.value_type
            try:
                most_rows, reason = kept_verdict(derived, question, trial, Verdict)
            except ComputeError as error:
                most_rows, reason = 0, str(error)
            if most_rows:
                gpu_kernels.switch(gpu, kernel, most_rows)
                in_use.setdefault(gpu, {})[_TITLES[kernel]] = most_rows
            else:
                level = logging.INFO if "faster" in reason else logging.WARNING
                log.log(level, "Our kernel for %s is not used on %s: %s.", _TITLES[kernel], gpu, reason)
    return in_use


def _trials(
    gpu: str, file: ModelFile, settings: Settings
) -> Iterator[tuple[GpuKernel, Callable[[], Verdict]]]:
    back_end, cache_types = (
        gpu_kernels.back_end_of(gpu),
        (settings.context.key_type, settings.context.value_type),
    )
    if back_end == "CUDA" and cache_types in CACHE_TYPE_PAIRS:
        yield GpuKernel.ATTENTION, partial(try_attention, gpu, cache_types)
    if back_end == "Vulkan":
        matrices = [
            tensor
            for name, tensor in file.tensors.items()
            if name.startswith("blk.") and tensor.ggml_type not in _FLOAT_TYPES and tensor.shape[1] > 1
        ]
        n_used = int(file.parameter("expert_used_count") or 0)
        for kernel, n_experts_used in ((GpuKernel.PRODUCTS, 0), (GpuKernel.EXPERT_PRODUCTS, n_used)):
            are_experts = kernel is GpuKernel.EXPERT_PRODUCTS
            if of_its_kind := [tensor for tensor in matrices if (tensor.shape[2] > 1) == are_experts]:
                largest = max(of_its_kind, key=lambda tensor: tensor.size_bytes)
                yield kernel, partial(try_products, gpu, largest, n_experts_used)
