"""Copying a part of a slot's state out of libllama, through `binding/outline.cpp`."""

import struct

import numpy as np
from numpy.typing import NDArray

from paceline.core.errors import ComputeError
from paceline.native import binding

_MAGIC = 0xAF143CD8  # With the slot's number, it opens each state that libllama saves.


class Outline:
    """A slot's state as libllama would save it, with the values left where they are until they are read.

    It is valid until the slot changes.
    """

    def __init__(self, context: binding.Context, slot: int) -> None:
        try:
            self._handle = binding.Outline(context, slot, struct.pack("Ii", _MAGIC, slot))
        except RuntimeError as error:
            raise ComputeError(f"the state of slot {slot} could not be outlined: {error}") from None

    def __len__(self) -> int:
        return len(self._handle)

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(len(self))
        return self.read(np.array([start]), np.array([stop - start])).tobytes()

    def read(self, starts: NDArray[np.intp], sizes: NDArray[np.intp]) -> NDArray[np.uint8]:
        """Returns the bytes of these ranges, one after another."""
        into = np.empty(int(sizes.sum()), np.uint8)
        self._handle.read(starts, sizes, into)
        return into
