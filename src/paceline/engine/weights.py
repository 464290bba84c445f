"""Loading a model's weights, packed for the flat kernels where memory allows."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace

import psutil

from paceline.core.settings import Settings
from paceline.models.files import ModelFile
from paceline.models.locate import Located
from paceline.native.kernels import flat_kernels
from paceline.native.model import Model

log = logging.getLogger(__name__)

_PACKING_GROWTH = 1.03  # Q4_K grows the most


def fits_when_packed(files: Located) -> bool:
    """Packed weights are a copy in memory, which a model that only fits when mapped cannot afford."""
    distinct = {file.path: file for file in (files.target, files.head, files.draft_model) if file}
    sizes = [tensor.size_bytes for file in distinct.values() for tensor in file.tensors.values()]
    # The largest is held once more while it is read, and again if it is a tied embedding.
    needed, free = _PACKING_GROWTH * sum(sizes) + 2 * max(sizes, default=0), psutil.virtual_memory().available
    if needed > free:
        log.warning(
            "Packing this model needs %.1f GB and %.1f GB is free, so it is mapped, and uses ggml's kernels.",
            *(needed / 1e9, free / 1e9),
        )
    return needed <= free


def load_model(file: ModelFile, settings: Settings, resources: ExitStack, *, with_head: bool) -> Model:
    if settings.load_mode == "auto" and any(map(flat_kernels().packs, file.tensors.values())):
        settings = replace(settings, load_mode="none")  # a mapped file would stay resident beside its copy
    return resources.enter_context(closing(Model(file.path, settings, with_head=with_head)))
