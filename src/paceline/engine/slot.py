"""A slot: one sequence of the target's cache, and what can be reused from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from paceline.drafting.drafter import Drafter
from paceline.engine.job import Job
from paceline.native.context import Context, Output
from paceline.native.passes import Entry

# A chat template may rewrite the last few tokens of a prompt in the next turn, so the checkpoint
# is taken this far before the end.
CHECKPOINT_MARGIN = 4


class Phase(Enum):
    IDLE = auto()
    PREFILL = auto()
    GENERATE = auto()


@dataclass(frozen=True)
class Checkpoint:
    """State that cannot be cut back, as it was after `length` tokens."""

    length: int
    state: bytearray


class Slot:
    """`tokens` is what the cache holds. With a job, it is a proper prefix of the job's tokens."""

    def __init__(self, index: int, target: Context, drafter: Drafter) -> None:
        self.id, self._target, self._drafter = index, target, drafter
        self.tokens: list[int] = []
        self.phase = Phase.IDLE
        self._job: Job | None = None
        self._checkpoint: Checkpoint | None = None
        self._forgets = target.is_recurrent or 0 < target.model.sliding_window < target.slot_cells

    @property
    def job(self) -> Job:
        assert self._job, "the slot is idle"
        return self._job

    @property
    def n_unseen(self) -> int:
        return len(self.job.tokens) - len(self.tokens)

    def common_length(self, job: Job) -> int:
        if not job.request.cache_prompt:
            return 0
        differences = (i for i, (a, b) in enumerate(zip(self.tokens, job.tokens, strict=False)) if a != b)
        return next(differences, min(len(self.tokens), len(job.tokens)))

    def assign(self, job: Job) -> None:
        """Take the job, keeping as much of the cache as it can use."""
        self._job, self.phase = job, Phase.PREFILL
        # The last token has to be run again for its logits.
        length = min(self._drafter.reusable(self.id, self.common_length(job)), len(job.tokens) - 1)
        if not self._target.can_resume(self.id, length):
            length = self._restore_checkpoint(length)
        self.cut(length)
        job.start(length)

    def release(self) -> None:
        self._job, self.phase = None, Phase.IDLE

    def cut(self, length: int) -> None:
        self._target.truncate(self.id, length)
        self._drafter.rewind(self.id, length)
        del self.tokens[length:]
        if self._checkpoint and self._checkpoint.length > length:
            self._checkpoint = None

    def prefill_entry(self, budget: int) -> Entry:
        start, end = len(self.tokens), len(self.job.tokens)
        pause = self._checkpoint_length()
        stop = min(start + budget, pause if pause > start else end)
        return Entry(self.id, start, self.job.tokens[start:stop], n_outputs=int(stop == end))

    def verify_entry(self, draft: Sequence[int], length: int) -> Entry:
        """The last token and its draft, padded to `length` where the cache has room."""
        tokens = [self.job.tokens[-1], *draft]
        width = min(1 + length, self._target.slot_cells - len(self.tokens))
        tokens += tokens[-1:] * (width - len(tokens))
        return Entry(self.id, len(self.tokens), tokens, n_outputs=len(tokens))

    def keep(self, entry: Entry, output: Output, count: int) -> None:
        """Keep the first `count` tokens of an entry that the target has just run, and roll back the rest."""
        self.tokens += entry.tokens[:count]
        if count < len(entry.tokens):
            self._target.truncate(self.id, len(self.tokens))
        self._drafter.observe(self.id, self.job.tokens, len(self.tokens), output, count)
        if entry.n_outputs:
            self.phase = Phase.GENERATE
        elif len(self.tokens) == self._checkpoint_length():
            self._checkpoint = Checkpoint(len(self.tokens), self._target.save(self.id, fleeting=True))

    def _checkpoint_length(self) -> int:
        return self.job.n_prompt - CHECKPOINT_MARGIN if self._forgets and self.job.request.cache_prompt else 0

    def _restore_checkpoint(self, limit: int) -> int:
        if not self._checkpoint or self._checkpoint.length > limit:
            return 0
        self._target.restore(self.id, self._checkpoint.state, fleeting=True)
        return self._checkpoint.length
