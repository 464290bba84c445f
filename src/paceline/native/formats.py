"""ggml's formats, with its own encoders and decoders, since the `gguf` package lacks some of them."""

from enum import IntEnum
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from paceline.native import binding
from paceline.native.binding import block_of as block_of

_IDS = {kind.name: kind.value for kind in gguf.GGMLQuantizationType} | {"Q2_0": 42, "F8_E4M3": 43}
Format = IntEnum("Format", _IDS)  # type: ignore[misc]

FLOATS = [Format[name] for name in ("F32", "F16", "BF16", "F8_E4M3")]
QUANTISED = [
    Format[name]
    for name in ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "MXFP4",
                 "NVFP4", "IQ4_NL", "IQ4_XS", "IQ3_XXS", "IQ3_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ1_S",
                 "IQ1_M", "TQ1_0", "TQ2_0", "Q1_0", "Q2_0")
]  # fmt: skip


def encode(values: NDArray[Any], kind: int) -> NDArray[np.uint8]:
    """Returns each row's bytes."""
    block, block_bytes = block_of(kind)
    data = np.empty((*values.shape[:-1], values.shape[-1] // block * block_bytes), np.uint8)
    binding.encode(kind, np.ascontiguousarray(values, np.float32), data, values.shape[-1])
    return data


def decode(data: NDArray[Any], kind: int) -> NDArray[np.float32]:
    data = np.ascontiguousarray(data).view(np.uint8)
    if kind == Format["F32"]:
        return data.view(np.float32)
    block, block_bytes = block_of(kind)
    values = np.empty((*data.shape[:-1], data.shape[-1] // block_bytes * block), np.float32)
    binding.decode(kind, data, values)
    return values
