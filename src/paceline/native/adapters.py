"""LoRA adapters. They are freed with their model."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

import llama_cpp

from paceline.core.errors import ComputeError, ModelError
from paceline.native.context import Context
from paceline.native.library import take_error
from paceline.native.model import Model


class Adapters:
    """A target's LoRA adapters. They do not act on its drafter."""

    def __init__(self, model: Model, paths: Sequence[Path]) -> None:
        handles = [_load(model, path) for path in paths]
        self._handles = (llama_cpp.llama_adapter_lora_p_ctypes * len(paths))(*handles)
        self._applied = WeakKeyDictionary[Context, tuple[float, ...]]()

    def apply(self, context: Context, scales: tuple[float, ...]) -> None:
        """Sets each adapter's scale for all of the context's later passes."""
        if scales != self._applied.get(context, ()):
            values = (ctypes.c_float * len(scales))(*scales)
            if llama_cpp.llama_set_adapters_lora(context.handle, self._handles, len(scales), values):
                raise ComputeError(f"the adapters could not be applied: {take_error()}")
            self._applied[context] = scales


def _load(model: Model, path: Path) -> object:
    handle = llama_cpp.llama_adapter_lora_init(model.handle, bytes(path))
    if not handle:
        raise ModelError(f"cannot load the adapter {path}: {take_error()}")
    if llama_cpp.llama_adapter_get_alora_n_invocation_tokens(handle):
        raise ModelError(f"{path} is an activated LoRA, which starts in mid-prompt: that is not supported")
    return handle
