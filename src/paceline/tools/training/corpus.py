"""The conversations that have been written, which stay on disk. A shard has those of one batch."""

from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save_file

from paceline.tools.training.folder import WorkFolder

N_BEST = 32  # of the target's logits, for each token
ROW_TYPE = ml_dtypes.bfloat16  # Some models' rows overflow float16.


class Shard(NamedTuple):
    """Each array is indexed by conversation, and then by position."""

    tokens: NDArray[Any]
    rows: NDArray[Any]  # what the drafter reads of the target's pass over the token
    best_tokens: NDArray[Any]  # the target's likeliest next tokens, best first
    best_logits: NDArray[Any]
    is_answer: NDArray[Any]  # whether the next token is part of an answer


class Conversation(NamedTuple):
    """Where one is."""

    path: Path
    place: int
    length: int


def bytes_per_token(row_width: int) -> int:
    return 2 * row_width + 8 * N_BEST + 5


class Corpus:
    def __init__(self, folder: WorkFolder) -> None:
        self._folder = folder
        self.conversations: list[Conversation] = []
        self.seconds = 0.0  # that writing them took
        for path in folder.intact("shard-*"):
            self._take_up(path)

    @property
    def n_tokens(self) -> int:
        return sum(one.length for one in self.conversations)

    @property
    def next_number(self) -> int:
        """Returns the lowest that no shard has."""
        taken = {one.path.stem for one in self.conversations}
        return next(number for number in count() if _name(number) not in taken)

    def add(self, shard: Shard, seconds: float) -> None:
        def write(path: Path) -> None:
            save_file(shard._asdict(), path, {"seconds": str(seconds)})

        self._take_up(self._folder.add(_name(self.next_number), write))

    def _take_up(self, path: Path) -> None:
        with safe_open(path, "numpy") as file:
            n_conversations, length = file.get_slice("tokens").get_shape()
            self.seconds += float(file.metadata()["seconds"])
        self.conversations += [Conversation(path, place, length) for place in range(n_conversations)]


def read(conversation: Conversation, name: str) -> NDArray[Any]:
    """Returns the conversation's part of one of its shard's arrays."""
    with safe_open(conversation.path, "numpy") as file:
        return np.asarray(file.get_slice(name)[conversation.place])


def _name(number: int) -> str:
    return f"shard-{number:05}"
