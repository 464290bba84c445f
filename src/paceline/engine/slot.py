"""A slot: one sequence of the target's cache, and the drafter's state that goes with it."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import Enum, auto

from paceline.core.errors import ComputeError
from paceline.core.media import Span
from paceline.core.settings import PromptCache
from paceline.drafting.drafter import Drafter
from paceline.engine.job import Job
from paceline.engine.prompt import media_entry
from paceline.native.context import Context
from paceline.native.passes import NO_ROWS, Entry, Floats, Output
from paceline.native.projector import Chunk
from paceline.prompt_cache.prefix import MARGIN, Checkpoint, Prefix, Snapshot


class Phase(Enum):
    IDLE = auto()
    PREFILL = auto()
    GENERATE = auto()


class Slot:
    """`prefix` is what the cache holds. With a job, its tokens are a proper prefix of the job's."""

    def __init__(self, index: int, target: Context, drafter: Drafter, settings: PromptCache) -> None:
        self.id, self._target, self._drafter, self._settings = index, target, drafter, settings
        self.prefix = Prefix(target.is_recurrent or 0 < target.model.sliding_window < target.slot_cells)
        self.phase = Phase.IDLE
        self.erased_by: str | None = None  # the API key that emptied it on purpose, until its next use
        self._job: Job | None = None
        self._checkpoints_due: dict[int, bool] = {}  # the lengths for checkpoints, and whether each is a fork
        self._parked: Snapshot | None = None
        self._assigned = 0.0
        self.chunk_rows: Floats = NO_ROWS  # The engine sets them to those of `next_chunk`.

    @property
    def job(self) -> Job:
        assert self._job, "the slot is idle"
        return self._job

    @property
    def depth(self) -> int:
        """How many tokens its sequence holds."""
        return 0 if self._parked else len(self.prefix.tokens)

    @property
    def is_parked(self) -> bool:
        return self._parked is not None

    @property
    def busy_ms(self) -> float:
        return 1000 * (time.perf_counter() - self._assigned)

    @property
    def n_bytes(self) -> int:
        """The size of a snapshot, apart from the drafter's small part."""
        if self._parked:
            return self._parked.n_bytes
        checkpoints = sum(len(one.state) for one in self.prefix.checkpoints)
        return self._target.state_bytes(self.id, fleeting=False) + checkpoints

    def assign(self, job: Job) -> None:
        self._job, self.phase, self._assigned = job, Phase.PREFILL, time.perf_counter()
        self.erased_by = None

    def resume(self, forks: Collection[int] = ()) -> None:
        """Keep as much of the cache as the job can use. Other texts may part from it at `forks`.

        The slot must not be parked.
        """
        job, self.phase = self.job, Phase.PREFILL
        # The last token has to be run again for its logits.
        length = min(self._drafter.reusable(self.id, job.common_length(self.prefix)), len(job.tokens) - 1)
        length = job.attachments.resumable(length)
        if not self._target.can_resume(self.id, self._position(length)):
            length = self._restore_checkpoint(length)
        self.cut(length)
        job.start(length)
        self._drafter.assign(self.id, job.request.owner)
        self.prefix.attachments, self.prefix.owner = job.attachments, job.request.owner
        self.prefix.adapter_scales = job.request.adapter_scales or ()
        self.prefix.n_prompt = job.n_prompt if job.request.cache_prompt else 0
        if job.request.ends_with_user:
            self.prefix.n_asked = job.n_prompt
        self._checkpoints_due = self._plan_checkpoints(forks)

    def release(self) -> None:
        self._job, self.phase, self.chunk_rows = None, Phase.IDLE, NO_ROWS

    def cut(self, length: int) -> None:
        self._parked = None
        self._target.truncate(self.id, self._position(length))
        self._drafter.rewind(self.id, length)
        self.prefix.cut(length)

    def snapshot(self) -> Snapshot:
        return self._parked or Snapshot(
            self.prefix.copy(), self._target.save(self.id, fleeting=False), self._drafter.save(self.id)
        )

    def load(self, snapshot: Snapshot) -> None:
        """Replace what the slot holds. An error leaves it empty."""
        self.cut(0)
        self.erased_by = None
        if snapshot.prefix.tokens:
            try:
                self._target.restore(self.id, snapshot.target, fleeting=False)
                self._drafter.restore(self.id, snapshot.drafter)
            except ComputeError:
                self.cut(0)
                raise
            self.prefix = replace(snapshot.prefix.copy(), forgets=self.prefix.forgets)

    def park(self) -> None:
        """Empty an idle slot's sequence, and keep what it held for the next job."""
        snapshot = self.snapshot()
        self.cut(0)
        self._parked, self.prefix = snapshot, snapshot.prefix.copy()

    def next_chunk(self) -> tuple[Span, Chunk] | None:
        """Returns the part of an image or a sound that its prefill has come to, if any."""
        span = self.job.attachments.span_ending(self.depth + 1)
        return (span, self.job.chunks[span.start]) if span else None

    def prefill_entry(self, budget: int) -> Entry:
        """Returns some text, or some of the next chunk, which must have been encoded."""
        if found := self.next_chunk():
            return self._media_entry(*found, budget)
        start, end = self.depth, len(self.job.tokens)
        breaks = (*self._checkpoints_due, *self.job.chunks)
        stop = min(start + budget, end, *(one for one in breaks if one > start))
        n_outputs = stop - start if self.job.scorer else int(stop == end)
        return Entry(self.id, self._position(start), self.job.tokens[start:stop], n_outputs)

    def ends_prompt(self, entry: Entry) -> bool:
        """Whether the entry, which has not been kept yet, reaches the job's last token."""
        return self.depth + len(entry.tokens) >= len(self.job.tokens)

    def verify_entry(self, draft: Sequence[int], length: int) -> Entry:
        """Returns the last token and its draft, padded to `length` where the cache has room."""
        tokens, start = [self.job.tokens[-1], *draft], len(self.prefix.tokens)
        tokens += tokens[-1:] * (min(1 + length, self._target.slot_cells - start) - len(tokens))
        return Entry(self.id, self._position(start), tokens, n_outputs=len(tokens))

    def filler_entry(self, length: int) -> Entry:
        """Returns rows that only join two slots in a pass. This slot must be empty, and be emptied after."""
        return Entry(self.id, 0, [0] * (1 + length), n_outputs=0)

    def keep(self, entry: Entry, output: Output, count: int) -> None:
        """Keep the first `count` tokens of an entry that the target has just run, and roll back the rest."""
        self.prefix.tokens += self.job.tokens[self.depth : self.depth + count]
        length = len(self.prefix.tokens)
        if count < len(entry.tokens):
            self._target.truncate(self.id, self._position(length))
        self._drafter.observe(self.id, self.job.tokens, length, output, count)
        if self.phase is Phase.PREFILL and length in self._checkpoints_due:
            new = Checkpoint(length, self._checkpoints_due[length], self._target.save(self.id, fleeting=True))
            limits = self._settings.max_checkpoints, self._settings.checkpoint_min_step
            self.prefix.add_checkpoint(new, *limits)

    def _position(self, length: int) -> int:
        """The target counts positions. Everything else, a drafter included, counts tokens."""
        return self.prefix.attachments.position_after(length)

    def _media_entry(self, span: Span, chunk: Chunk, budget: int) -> Entry:
        n_done, position = self.depth - span.start, self._position(span.start)
        entry = media_entry(self.id, position, chunk, self.chunk_rows, n_done, budget)
        return entry._replace(n_outputs=int(self.ends_prompt(entry)))

    def _plan_checkpoints(self, forks: Collection[int]) -> dict[int, bool]:
        """Checkpoints lie just before each fork and the prompt's end, and at even steps through it."""
        if not (self.prefix.forgets and self._settings.max_checkpoints):
            return {}
        start, last = self.depth, min(self.prefix.n_prompt, len(self.job.tokens)) - MARGIN
        step = max(self._settings.checkpoint_min_step, self._target.rules.max_tokens)
        due = dict.fromkeys([*range(start + step, last, step), last], False)
        due |= {fork - MARGIN: True for fork in forks if start + 2 * MARGIN < fork < last + MARGIN}
        return {self._clear_of_media(length, is_fork): is_fork for length, is_fork in due.items()}

    def _clear_of_media(self, length: int, is_fork: bool) -> int:
        """A checkpoint goes just past a span if it can, so that the span need not be run again."""
        while span := self.job.attachments.span_ending(length):
            is_last = span.stop + 1 >= len(self.job.tokens)
            if is_last or (is_fork and length + MARGIN <= span.stop):
                return span.start
            length = span.stop + 1
        return length

    def _restore_checkpoint(self, limit: int) -> int:
        if not (checkpoint := self.prefix.checkpoint_within(limit)):
            return 0
        self._target.restore(self.id, checkpoint.state, fleeting=True)
        return checkpoint.length
