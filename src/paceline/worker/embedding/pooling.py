"""From the rows of an input's tokens to its embedding."""

from collections.abc import Sequence

import numpy as np

from paceline.core.errors import ComputeError
from paceline.core.requests import Embed
from paceline.native.passes import Floats

_NOT_AT_ALL, _TO_INT16 = -1, 0  # llama-server's normalisations, beside the p-norms
_INT16_RANGE = 32760


class Pool:
    """Takes one input's rows, a chunk at a time. A reranker's only row has its score."""

    def __init__(self, pooling: str) -> None:
        self._pooling, self._n_rows = pooling, 0
        self._kept: list[np.ndarray] = []

    def add(self, rows: Floats) -> None:
        match self._pooling:
            case "none":
                self._kept.append(rows.copy())
            case "mean":  # Rows are added one by one, so that the sum does not depend on the chunks.
                self._kept = [np.concatenate([*self._kept, rows], dtype=np.float64).sum(0, keepdims=True)]
            case "cls":
                self._kept = self._kept or [rows[:1].copy()]
            case _:
                self._kept = [rows[-1:].copy()]
        self._n_rows += len(rows)

    def result(self, request: Embed) -> Sequence[bytes]:
        """Returns rows of float32: one, or one for each token."""
        rows = np.concatenate(self._kept, dtype=np.float64)[:, : request.n_dimensions]
        if not np.isfinite(rows).all():
            raise ComputeError("the model's output is not a number")
        if self._pooling == "mean":
            rows /= self._n_rows
        if self._pooling not in ("none", "rank") and request.normalisation != _NOT_AT_ALL and rows.any():
            rows /= np.abs(rows).max()  # so that no power overflows
            is_scaled = request.normalisation == _TO_INT16
            rows *= _INT16_RANGE if is_scaled else 1 / np.linalg.norm(rows[0], request.normalisation)
        return [row.tobytes() for row in rows.astype("<f4")]
