"""The target writes many conversations side by side, a token of each in a pass, and its rows are kept."""

import random
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from paceline.core.errors import ComputeError
from paceline.native.context import Context
from paceline.native.passes import Entry, Output, Row, on_host
from paceline.native.top import best_of
from paceline.tools.training.corpus import N_BEST, ROW_TYPE, Corpus, Shard
from paceline.tools.training.dialogue import Dialogue, Script

_SHORTEST = 32  # tokens in a conversation, however little time there is


class Writer:
    """`row_of` gives what the drafter reads of a token's output, which `target` must expose."""

    def __init__(self, target: Context, script: Script, row_of: Callable[[Output], Row], length: int) -> None:
        self._target, self._script, self._row_of, self._length = target, script, row_of, length

    def fill(
        self, corpus: Corpus, seconds: float, most_tokens: int, tell: Callable[[float, int], None]
    ) -> None:
        """Adds shards while another fits both limits. `tell` gets the seconds and the tokens so far."""
        n_streams = self._target.shape.n_slots
        while has_room_for(n_streams * self._length, corpus, seconds, most_tokens):
            started, columns = time.monotonic(), []
            for column in self._columns(random.Random(corpus.next_number)):
                columns.append(column)
                spent = corpus.seconds + time.monotonic() - started
                tell(spent, corpus.n_tokens + n_streams * len(columns))
                if not corpus.conversations and spent > seconds and len(columns) >= _SHORTEST:
                    break
            shard = Shard(*(np.stack(parts, axis=1) for parts in zip(*columns, strict=True)))
            corpus.add(shard, time.monotonic() - started)

    def _columns(self, chance: random.Random) -> Iterator[Shard]:
        """Yields one position of every conversation at a time."""
        dialogues = [Dialogue(self._script, chance) for _ in range(self._target.shape.n_slots)]
        tokens = [dialogue.first_token() for dialogue in dialogues]
        for slot in range(len(dialogues)):
            self._target.truncate(slot, 0)
        for position in range(self._length):
            rows, best = [], []
            for output in self._outputs(tokens, position):
                rows.append(np.asarray(self._row_of(output), ROW_TYPE))
                best.append(best_of(on_host(output.logits[0]), N_BEST))
            if any(len(one.tokens) < N_BEST for one in best):
                raise ComputeError("the model's logits are not numbers")
            yield Shard(
                np.array(tokens, np.int32),
                np.array(rows),
                np.array([one.tokens for one in best], np.int32),
                np.array([one.logits for one in best], np.float32),
                np.array([dialogue.is_answering for dialogue in dialogues]),
            )
            tokens = list(map(Dialogue.next_token, dialogues, best))

    def _outputs(self, tokens: Sequence[int], position: int) -> Iterator[Output]:
        entries = [Entry(slot, position, [token], n_outputs=1) for slot, token in enumerate(tokens)]
        for batch in self._target.rules.divide(entries):
            yield from self._target.forward(batch)


def has_room_for(n_tokens: int, corpus: Corpus, seconds: float, most_tokens: int) -> bool:
    """An empty corpus always has."""
    total = corpus.n_tokens + n_tokens
    return not corpus.n_tokens or (
        total <= most_tokens and corpus.seconds * total / corpus.n_tokens <= seconds
    )
