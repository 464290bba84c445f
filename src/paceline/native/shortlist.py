"""Having a head compute the logits of only some tokens, from parts of the output matrix that it already has.

The flat kernels do it in `kernels/ggml/shortlist.h`, and a GPU along with its top-k.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from paceline.core.errors import ModelError
from paceline.native import binding
from paceline.native.context import Context
from paceline.native.header import TensorInfo
from paceline.native.kernels import flat_kernels
from paceline.native.tensors import rebuild_graphs

BAND = 32  # Logits are computed for whole bands of this many tokens.


class Shortlist(Protocol):
    @property
    def n_bytes(self) -> int:
        """What it holds in main memory."""

    def turn(self, *, is_on: bool) -> None:
        """While it is off, every token gets a logit."""

    def close(self) -> None: ...


def shortlist(head: Context, tokens: Sequence[int], tensors: Mapping[str, TensorInfo] | None) -> Shortlist:
    """Returns it turned on. `tensors` are those of the head's file, or None in a dry run."""
    bands = sorted({token // BAND for token in tokens})
    if top_k := head.outputs.top_k:
        return _OnDevice(head, top_k, bands)
    return _OnHost(head, bands, tensors)


class _OnDevice:
    """It takes the leading bands, and one run from the first of the others to the last."""

    n_bytes = 0

    def __init__(self, head: Context, top_k: binding.TopK, bands: Sequence[int]) -> None:
        if head.model.splits_rows:
            raise ModelError("its output matrix is split between GPUs")
        if not top_k.can_shortlist:
            raise ModelError("its logits are not a plain product with the output matrix")
        self._top_k, n_vocab = top_k, head.model.vocabulary.size
        n_leading = next((index for index, band in enumerate(bands) if band != index), len(bands))
        later = bands[n_leading:]
        run = range(BAND * later[0], min(BAND * (later[-1] + 1), n_vocab)) if later else range(0)
        self._columns = min(BAND * n_leading, n_vocab), run.start, len(run)
        self.turn(is_on=True)

    def turn(self, *, is_on: bool) -> None:
        self._top_k.keep_to(*self._columns if is_on else (0, 0, 0))

    def close(self) -> None:
        pass


class _OnHost:
    def __init__(self, head: Context, bands: Sequence[int], tensors: Mapping[str, TensorInfo] | None) -> None:
        if head.outputs.are_made_on_gpu or not flat_kernels().are_selected:
            raise ModelError("that needs the flat kernels, or a GPU that finds the head's top-k")
        self._editor = binding.Shortlist(head.handle, bands)
        rebuild_graphs(head.handle, head.shape)
        if not self._editor.matrix_name:
            self.close()
            raise ModelError("the flat kernels do not compute its logits")
        matrix = tensors and tensors.get(self._editor.matrix_name)
        self._editor.sketch(matrix.mapped() if matrix else None)

    @property
    def n_bytes(self) -> int:
        return self._editor.n_bytes

    def turn(self, *, is_on: bool) -> None:
        self._editor.is_on = is_on

    def close(self) -> None:
        self._editor.close()
