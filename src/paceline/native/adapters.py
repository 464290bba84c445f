"""LoRA adapters. They are freed with their model."""

from collections.abc import Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from paceline.core.errors import ComputeError, ModelError
from paceline.native import binding
from paceline.native.context import Context
from paceline.native.library import take_error
from paceline.native.model import Model


class Adapters:
    """A target's LoRA adapters. They do not act on its drafter."""

    def __init__(self, model: Model, paths: Sequence[Path]) -> None:
        self._handles = [_load(model, path) for path in paths]
        self._applied = WeakKeyDictionary[Context, tuple[float, ...]]()

    def apply(self, context: Context, scales: tuple[float, ...]) -> None:
        """Sets each adapter's scale for all of the context's later passes."""
        if scales != self._applied.get(context, ()):
            if not context.handle.set_adapters(self._handles, scales):
                raise ComputeError(f"the adapters could not be applied: {take_error()}")
            self._applied[context] = scales


def _load(model: Model, path: Path) -> binding.Adapter:
    handle = model.handle.load_adapter(path)
    if not handle:
        raise ModelError(f"cannot load the adapter {path}: {take_error()}")
    if handle.n_invocation_tokens:
        raise ModelError(f"{path} is an activated LoRA, which starts in mid-prompt: that is not supported")
    return handle
