"""Loading a model's weights, packed for the flat kernels where memory allows."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import psutil

from paceline.core.settings import Loading, Placement
from paceline.models.files import ModelFile
from paceline.models.locate import Located
from paceline.native.kernels import flat_kernels
from paceline.native.model import Model

log = logging.getLogger(__name__)

_PACKING_GROWTH = 1.03  # Q4_K grows the most


def fits_when_packed(files: Located) -> bool:
    """Whether the packed weights fit in memory.

    Packing copies the weights into memory, so a model that fits only when mapped cannot be packed.
    """
    distinct = {file.path: file for file in (files.target, files.head, files.draft_model) if file}
    sizes = [tensor.size_bytes for file in distinct.values() for tensor in file.tensors.values()]
    # The largest tensor is held once more while it is read, and again if it is a tied embedding.
    needed, free = _PACKING_GROWTH * sum(sizes) + 2 * max(sizes, default=0), psutil.virtual_memory().available
    if needed > free:
        log.warning(
            "Packing this model needs %.1f GB and %.1f GB is free, so it is mapped, and uses ggml's kernels.",
            *(needed / 1e9, free / 1e9),
        )
    return needed <= free


def load_mode(file: ModelFile, loading: Loading) -> str:
    """Returns the load mode. `auto` does not map a packed file, which would stay resident beside its copy."""
    is_packed = any(map(flat_kernels().packs, file.tensors.values()))
    return "none" if loading.mode == "auto" and is_packed else loading.mode


class Weights:
    """Loads each file once for each use. All are freed when `resources` closes."""

    def __init__(self, resources: ExitStack, *, is_dry_run: bool = False) -> None:
        self._resources, self._is_dry_run = resources, is_dry_run
        self._loaded: dict[tuple[Path, bool, str], Model] = {}

    def load(
        self, file: ModelFile, loading: Loading, placement: Placement, *, with_head: bool, use: str = "target"
    ) -> Model:
        if (key := (file.path, with_head, use)) not in self._loaded:
            loading = replace(loading, mode=load_mode(file, loading))
            model = Model(file.path, loading, placement, with_head=with_head, is_dry_run=self._is_dry_run)
            self._loaded[key] = self._resources.enter_context(closing(model))
        return self._loaded[key]
