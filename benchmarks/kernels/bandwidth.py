"""How fast this machine reads memory, and how much of it a pass must read."""

import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from paceline.models.files import ModelFile
from paceline.native.kernels import flat_kernels

_BYTES = 1 << 30  # This is far more than any cache holds.


class Memory:
    def __init__(self, n_threads: int) -> None:
        self._parts = np.array_split(np.ones(_BYTES, np.uint8), n_threads)

    def bytes_per_second(self) -> float:
        """Returns the best of a few reads, since it serves as a ceiling."""
        with ThreadPoolExecutor(len(self._parts)) as pool:
            seconds = timeit.repeat(
                lambda: list(pool.map(flat_kernels().read_through, self._parts)), number=1
            )
        return _BYTES / min(seconds)


def weight_bytes_per_token(file: ModelFile) -> float:
    """Leaves out the head, the experts that a token skips, and embeddings that are only looked up."""
    n_blocks = file.parameter("block_count")
    unread = [f"blk.{n_blocks - 1 - index}." for index in range(file.parameter("nextn_predict_layers") or 0)]
    unread += ["token_embd."] if "output.weight" in file.tensors else []
    total = 0.0
    for name, tensor in file.tensors.items():
        if not name.startswith(tuple(unread)):
            routed = (
                file.parameter("expert_used_count") / file.parameter("expert_count")
                if "_exps." in name
                else 1
            )
            total += routed * tensor.size_bytes
    return total
