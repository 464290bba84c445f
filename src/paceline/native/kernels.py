"""Switching the flat kernels on. They are a property of the process, like libllama itself."""

import logging
import math
from functools import cache
from typing import Any

from numpy.typing import NDArray

from paceline.core.errors import UsageError
from paceline.native import binding
from paceline.native.header import TensorInfo
from paceline.native.library import start
from paceline.native.self_test import kernels_work

log = logging.getLogger(__name__)

GGML = "ggml"


class FlatKernels:
    """The kernels, hooked into ggml but idle until selected. Create it before loading any model."""

    def __init__(self) -> None:
        start()
        self._most_bytes_copied, self.are_selected = 0, False
        self.buffers = binding.install_kernels()
        self.instruction_sets = binding.instruction_sets()

    def select(self, name: str) -> None:
        """Switches to an instruction set's kernels, or to ggml's own if `name` is `GGML`.

        A model works only with the kernels that were selected when it was loaded.
        """
        binding.select_kernels(-1 if name == GGML else self.instruction_sets.index(name))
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
        return binding.n_declined()

    @property
    def n_bytes_copied(self) -> int:
        return binding.n_bytes_copied()

    def pack_on(self, n_threads: int) -> None:
        binding.pack_on(n_threads)

    def allow_copies(self, n_bytes: int) -> None:
        """Lets weights that are in GGUF's layout have packed copies, which their first pass makes."""
        self._most_bytes_copied = n_bytes
        self.drop_copies()

    def drop_copies(self) -> None:
        """Call it when any weights are freed. Others that are still in use get their copies again."""
        binding.reset_copies(self._most_bytes_copied)

    def packed_bytes(self, tensor: TensorInfo) -> int:
        """Returns 0 for a tensor that is not packed."""
        length, n_rows, *stack = tensor.shape
        return binding.packed_bytes(tensor.ggml_type, length, n_rows) * math.prod(stack)

    def read_through(self, memory: NDArray[Any]) -> None:
        """Reads all of `memory` as fast as one thread can, without holding the GIL."""
        binding.read_through(memory.view("u1"))


@cache
def flat_kernels() -> FlatKernels:
    return FlatKernels()
