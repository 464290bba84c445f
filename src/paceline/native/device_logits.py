"""Logits that stay on the device. Only each row's best come to the host, unless more are asked for."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from paceline.native import binding
from paceline.native.tensors import read


class DeviceLogits(NamedTuple):
    """One row of logits, valid until its context's next pass."""

    top_k: binding.TopK
    row: int

    def best(self) -> tuple[list[int], list[float]]:
        """Returns the tokens that the device found, best first, and their logits. Ties go to the lower id."""
        return self.top_k.best(0, self.row)

    def whole(self) -> NDArray[np.float32]:
        """Copies the row from the device. It must not be a shortlist's."""
        logits = self.top_k.logits
        row = np.empty(logits.n_elements // logits.n_rows, np.float32)
        return read(logits, row, offset=row.nbytes * self.row)
