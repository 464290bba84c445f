"""A GGUF file's header, read by ggml: the `gguf` package takes seconds over a large vocabulary."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paceline.native import binding
from paceline.native.library import start, take_error


@dataclass(frozen=True)
class TensorInfo:
    ggml_type: int
    shape: tuple[int, ...]  # four sizes, innermost first
    size_bytes: int
    path: Path
    start: int  # the offset of the tensor's bytes in that file

    def mapped(self) -> NDArray[np.uint8]:
        return np.memmap(self.path, np.uint8, "r", self.start, self.size_bytes)


@dataclass(frozen=True)
class Header:
    values: Mapping[str, Any]  # an array appears as its length, except for a drafter's `target_layers`
    tensors: Mapping[str, TensorInfo]


def read_header(path: Path) -> Header | None:
    """Returns None if ggml cannot parse the file."""
    start()
    found = binding.read_header(path, listed=".target_layers")
    if not found:
        take_error()
        return None
    values, tensors = found
    return Header(
        values,
        {name: TensorInfo(kind, tuple(shape), size, path, at) for name, kind, shape, size, at in tensors},
    )
