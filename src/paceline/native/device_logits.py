"""Logits that stay on the device. Only each row's best come to the host, unless more are asked for."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from paceline.core.errors import ComputeError
from paceline.native import binding
from paceline.native.tensors import read


class DeviceLogits(NamedTuple):
    """One row of logits, valid until its context's next pass."""

    best_tokens: NDArray[np.int32]  # in no order
    best_logits: NDArray[np.float32]
    tensor: binding.Tensor
    row: int
    size: int

    def best(self) -> tuple[list[int], list[float]]:
        """Returns the tokens that the device found, best first, and their logits. Ties go to the lower id."""
        order = np.lexsort((self.best_tokens, -self.best_logits))
        return self.best_tokens[order].tolist(), self.best_logits[order].tolist()

    def whole(self) -> NDArray[np.float32]:
        """Copies the row from the device. It must not be a shortlist's."""
        return read(self.tensor, np.empty(self.size, np.float32), offset=4 * self.size * self.row)


class DeviceTopK:
    """Has the device find the `count` best logits of each row of a context's passes."""

    def __init__(self, context: binding.Context, n_slots: int, n_vocab: int, count: int) -> None:
        self._n_vocab, self._count, self._state = n_vocab, count, binding.TopK()
        self.keep_to(0, range(0))
        self.is_attached = self._state.attach(context, n_slots)

    @property
    def is_shortlisted(self) -> bool:
        """Whether the last graph that was built obeys `keep_to`."""
        return self._state.is_shortlisted

    def keep_to(self, n_leading: int, later: range) -> None:
        """Later graphs give logits for only the leading tokens and a later run. With 0, they give all."""
        state = self._state
        state.n_leading, state.later_start, state.n_later = n_leading, later.start, len(later)
        state.count = min(self._count, n_leading + len(later) if n_leading else self._n_vocab)

    def rows(self, n_rows: int) -> list[DeviceLogits]:
        """Returns the rows of the last pass, which must have ended."""
        state = self._state
        if state.logits.n_rows != n_rows:
            raise ComputeError(
                "libllama split a pass and kept only its last logits. Use --no-backend-sampling"
            )
        tokens = read(state.best_tokens, np.empty((n_rows, state.count), np.int32))
        if state.is_shortlisted and state.n_later:
            tokens[tokens >= state.n_leading] += state.later_start - state.n_leading
        logits = read(state.best_logits, np.empty((n_rows, state.count), np.float32))
        return [DeviceLogits(tokens[at], logits[at], state.logits, at, self._n_vocab) for at in range(n_rows)]
