"""LoRA adapters. They are freed with their model."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

import llama_cpp

from paceline.core.errors import ComputeError, ModelError
from paceline.native.context import Context
from paceline.native.library import take_error


class Adapters:
    """A target's LoRA adapters. They do not act on its drafter, and each starts with a scale of 1."""

    def __init__(self, target: Context, paths: Sequence[Path]) -> None:
        self._target, self._scales = target, tuple[float, ...]()
        self._handles = (llama_cpp.llama_adapter_lora_p_ctypes * len(paths))(*map(self._load, paths))
        self.scale((1.0,) * len(paths))

    def scale(self, scales: tuple[float, ...]) -> None:
        """Sets each adapter's scale for all later passes."""
        if scales != self._scales:
            values = (ctypes.c_float * len(scales))(*scales)
            if llama_cpp.llama_set_adapters_lora(self._target.handle, self._handles, len(scales), values):
                raise ComputeError(f"the adapters could not be applied: {take_error()}")
            self._scales = scales

    def _load(self, path: Path) -> object:
        if not (handle := llama_cpp.llama_adapter_lora_init(self._target.model.handle, bytes(path))):
            raise ModelError(f"cannot load the adapter {path}: {take_error()}")
        if llama_cpp.llama_adapter_get_alora_n_invocation_tokens(handle):
            raise ModelError(
                f"{path} is an activated LoRA, which starts in mid-prompt: that is not supported"
            )
        return handle
