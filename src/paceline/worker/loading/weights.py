"""Loading a model's weights, packed for the flat kernels where memory allows."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from paceline.core.cgroups import available_memory
from paceline.core.progress import LoadProgress
from paceline.core.settings import Loading, Placement, Settings
from paceline.models.files import ModelFile
from paceline.models.identity import MappedFiles
from paceline.models.locate import Located
from paceline.models.names import part_paths
from paceline.native.devices import gpus
from paceline.native.kernels import flat_kernels
from paceline.native.model import Model

log = logging.getLogger(__name__)

_MAPPING_MODES = ("auto", "mmap", "mmap+mlock")
_COPIES_SHARE = 0.6  # of the spare main memory; the rest is left to the prompt cache and to other programs


def without_packing_if_short(files: Located, settings: Settings) -> Loading:
    """Packing copies the weights into memory, so a model that fits only when mapped cannot be packed."""
    if not settings.loading.repack or gpus(settings.placement.devices):
        return settings.loading
    distinct = {file.path: file for file in (files.target, *files.drafters)}
    sizes = [size for file in distinct.values() for size in _sizes_when_packed(file)]
    # The largest tensor is held once more while it is read, and again if it is a tied embedding.
    needed, free = sum(sizes) + 2 * max(sizes, default=0), available_memory()
    if needed <= free:
        return settings.loading
    log.warning(
        "Packing this model needs %.1f GB and %.1f GB is free, so it is mapped and read as it lies.",
        *(needed / 1e9, free / 1e9),
    )
    return replace(settings.loading, repack=False)


def allow_packed_copies(settings: Settings, on_host: Mapping[str, int]) -> None:
    """Weights beside a GPU stay in GGUF's layout, for its prefills. A packed copy of each is faster for us.

    `on_host` is what the model will take of main memory. Call this before it is loaded.
    """
    is_wanted = settings.loading.repack and gpus(settings.placement.devices)
    spare = available_memory() - sum(on_host.values())
    flat_kernels().allow_copies(int(_COPIES_SHARE * max(spare, 0)) if is_wanted else 0)


def load_mode(file: ModelFile, loading: Loading, placement: Placement) -> str:
    """Returns the load mode.

    `auto` does not map a packed file, which would stay resident beside its copy. If there is no room to keep
    it cached either, it is read directly: filling the system's cache and then evicting it doubles the time.
    """
    is_packed = loading.repack and not gpus(placement.devices)
    if loading.mode != "auto" or not (
        is_packed and any(map(flat_kernels().packed_bytes, file.tensors.values()))
    ):
        return loading.mode
    size = sum(tensor.size_bytes for tensor in file.tensors.values())
    return "none" if size + sum(_sizes_when_packed(file)) <= available_memory() else "dio"


def _sizes_when_packed(file: ModelFile) -> list[int]:
    return [flat_kernels().packed_bytes(tensor) or tensor.size_bytes for tensor in file.tensors.values()]


class Weights:
    """Loads each file once for each use and placement. All are freed when `resources` closes."""

    def __init__(self, loading: Loading, resources: ExitStack, *, is_dry_run: bool = False) -> None:
        self._loading, self._resources, self._is_dry_run = loading, resources, is_dry_run
        self._loaded: dict[tuple[Path, Placement, bool, str], Model] = {}
        self.mapped = MappedFiles()

    def load_target(self, files: Located, placement: Placement) -> Model:
        with_head = files.head is files.target
        return self._load(files.target, self._loading, placement, with_head=with_head, use="target")

    def load_drafter(self, file: ModelFile, placement: Placement, *, is_head: bool) -> Model:
        """The overrides of metadata are the target's alone."""
        loading = replace(self._loading, metadata={})
        return self._load(file, loading, placement, with_head=is_head, use="drafter")

    def _load(
        self, file: ModelFile, loading: Loading, placement: Placement, *, with_head: bool, use: str
    ) -> Model:
        if (key := (file.path, placement, with_head, use)) not in self._loaded:
            loading = replace(loading, mode=load_mode(file, loading, placement))
            if loading.mode in _MAPPING_MODES:
                self.mapped.add(part_paths(file.path))
            model = Model(
                file.path,
                loading,
                placement,
                with_head=with_head,
                is_dry_run=self._is_dry_run,
                on_progress=LoadProgress(file.path.name),
            )
            self._resources.callback(flat_kernels().drop_copies)
            self._loaded[key] = self._resources.enter_context(closing(model))
        return self._loaded[key]
