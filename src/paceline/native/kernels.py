"""Switching the flat kernels on. They are a property of the process, like libllama itself."""

import ctypes
import itertools
import logging
from ctypes import c_bool, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

from numpy.typing import NDArray

from paceline.core.errors import UsageError
from paceline.native.header import TensorInfo
from paceline.native.library import KERNELS_PATH, LIBLLAMA, start
from paceline.native.self_test import kernels_work

log = logging.getLogger(__name__)

GGML = "ggml"


class FlatKernels:
    """The kernel library, hooked into ggml but idle until selected. Create it before loading any model."""

    def __init__(self, path: str) -> None:
        start()
        self._library = library = ctypes.CDLL(path)
        library.paceline_install.argtypes, library.paceline_install.restype = [c_void_p], c_void_p
        library.paceline_packs.argtypes, library.paceline_packs.restype = [c_int32, c_int64], c_bool
        library.paceline_isa.restype, library.paceline_declined.restype = c_char_p, c_int64
        library.paceline_read_through.argtypes = [c_void_p, c_size_t]
        library.paceline_reset_copies.argtypes, library.paceline_copied_bytes.restype = [c_size_t], c_size_t
        self._most_bytes_copied, self.are_selected = 0, False
        self.buffers: int | None = library.paceline_install(LIBLLAMA._handle)
        names = itertools.takewhile(bool, map(library.paceline_isa, itertools.count()))
        self.instruction_sets: list[str] = [name.decode() for name in names] if self.buffers else []

    def select(self, name: str) -> None:
        """Switches to an instruction set's kernels, or to ggml's own if `name` is `GGML`.

        A model works only with the kernels that were selected when it was loaded.
        """
        self._library.paceline_select(-1 if name == GGML else self.instruction_sets.index(name))
        self.are_selected = name != GGML

    def choose(self, wanted: str) -> str:
        """Selects the kernels that `--kernels` asks for, and returns the name of those in use.

        Kernels that fail their self-test are replaced by ggml's.
        """
        usable = [*self.instruction_sets, GGML]
        if wanted not in ("auto", *usable):
            raise UsageError(
                f"--kernels {wanted} is not available here; choose from auto, {', '.join(usable)}"
            )
        name = usable[0] if wanted == "auto" else wanted
        self.select(name)
        if name != GGML and not kernels_work(self.buffers):
            log.warning(
                "The %s kernels failed their self-test, so ggml's are used. Please report this.", name
            )
            name = GGML
            self.select(name)
        elif name == GGML and wanted == "auto":
            log.warning("There are no flat kernels for this CPU or platform, so ggml's are used.")
        return name

    @property
    def n_declined(self) -> int:
        """A count that grows whenever the flat kernels leave a mat-mul or an attention to ggml."""
        return int(self._library.paceline_declined())

    @property
    def n_bytes_copied(self) -> int:
        return int(self._library.paceline_copied_bytes())

    def pack_on(self, n_threads: int) -> None:
        self._library.paceline_set_loading_threads(n_threads)

    def allow_copies(self, n_bytes: int) -> None:
        """Lets weights that are in GGUF's layout have packed copies, which their first pass makes."""
        self._most_bytes_copied = n_bytes
        self.drop_copies()

    def drop_copies(self) -> None:
        """Call it when any weights are freed. Others that are still in use get their copies again."""
        self._library.paceline_reset_copies(self._most_bytes_copied)

    def packs(self, tensor: TensorInfo) -> bool:
        return bool(self._library.paceline_packs(tensor.ggml_type, tensor.shape[0]))

    def read_through(self, memory: NDArray[Any]) -> None:
        """Reads all of `memory` as fast as one thread can, without holding the GIL."""
        self._library.paceline_read_through(memory.ctypes.data, memory.nbytes)


@cache
def flat_kernels() -> FlatKernels:
    return FlatKernels(str(KERNELS_PATH))
