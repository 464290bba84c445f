"""A slot: one sequence of the target's cache, and the drafter's state that goes with it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

from paceline.core.errors import ComputeError
from paceline.core.media import Span
from paceline.native.context import Context
from paceline.native.passes import NO_ROWS, Entry, Floats, Output
from paceline.native.projector import Chunk
from paceline.worker.drafting.drafter import Drafter, DrafterState
from paceline.worker.engine.job import Job
from paceline.worker.engine.prompt import media_entry
from paceline.worker.prompt_cache.places import Places
from paceline.worker.prompt_cache.prefix import Checkpoint, Prefix, SlotDump
from paceline.worker.prompt_cache.store import Store, Stored


class Phase(Enum):
    IDLE = auto()
    PREFILL = auto()
    GENERATE = auto()


class Slot:
    """`prefix` is what the cache holds. With a job, its tokens are a proper prefix of the job's."""

    def __init__(self, index: int, target: Context, drafter: Drafter, store: Store) -> None:
        self.id, self._target, self._drafter, self._store = index, target, drafter, store
        self.prefix = Prefix()
        self.moved: Prefix | None = None  # the text that has gone to the store while it was idle
        self.phase = Phase.IDLE
        self.erased_by: str | None = None  # the API key that emptied it on purpose, until its next use
        self._job: Job | None = None
        self._places: Places | None = None
        self._assigned = 0.0
        self.chunk_rows: Floats = NO_ROWS  # The engine sets them to those of `next_chunk`.

    @property
    def job(self) -> Job:
        assert self._job, "the slot is idle"
        return self._job

    @property
    def depth(self) -> int:
        """How many tokens its sequence holds."""
        return len(self.prefix.tokens)

    @property
    def text(self) -> Prefix:
        """What it holds as a client sees it."""
        return self.moved or self.prefix

    @property
    def busy_ms(self) -> float:
        return 1000 * (time.perf_counter() - self._assigned)

    def assign(self, job: Job) -> None:
        self._job, self.phase, self._assigned = job, Phase.PREFILL, time.perf_counter()
        self.erased_by = self.moved = None

    def usable(self, job: Job) -> int:
        """Returns about how many of the job's tokens its cache would save."""
        limit = job.resumable(job.common_length(self.prefix))
        if not self._store.forgets or limit == self.depth:
            return limit
        return max((one.length for one in self._store.checkpoints(self.prefix, limit)), default=0)

    def resume(self) -> None:
        """Keep as much of the cache as the job can use."""
        job, self.phase = self.job, Phase.PREFILL
        n_common = job.common_length(self.prefix)
        lengths = map(job.resumable, (self._drafter.reusable(self.id, n_common), n_common))
        length = next((one for one in lengths if self._target.can_resume(self.id, self._position(one))), None)
        self.cut(self._restore_checkpoint(job.resumable(n_common)) if length is None else length)
        job.start(self.depth)
        self.prefix = replace(job.text, tokens=self.prefix.tokens)
        self._places = self._store.places(job.text, self.depth, job.forks, self._target.rules.max_tokens)

    def prepare_fork(self, n_common: int) -> int:
        """Another text shares so many of its job's tokens. Returns the length that it can go on from."""
        if self._places is None:
            return 0 if self._store.forgets else n_common
        return self._places.add_fork(n_common, self.depth)

    def release(self) -> None:
        self._job, self.phase, self.chunk_rows = None, Phase.IDLE, NO_ROWS

    def cut(self, length: int) -> None:
        self._target.truncate(self.id, self._position(length))
        self._drafter.rewind(self.id, length)
        self.prefix = self.prefix.first(length)

    def move_up(self, n_common: int, runs: Sequence[range]) -> None:
        """Keep only its first tokens and these runs, as its job has them. After an error, cut it to 0."""
        self._target.close_gaps(self.id, [range(n_common), *runs])
        self.prefix = self.job.text.first(n_common + sum(map(len, runs)))
        self._drafter.rewind(self.id, n_common)
        self._drafter.skip_to(self.id, self.depth)

    def dump(self) -> SlotDump:
        """It is empty if the text has gone to the store, and been dropped there."""
        if self.moved:
            return self._store.dump(self.moved) or SlotDump(Prefix())
        target, drafter = self._target.save(self.id, fleeting=False), self._drafter.save(self.id)
        checkpoints = self._store.checkpoints(self.prefix, self.depth)
        return SlotDump(self.prefix.first(self.depth), target, drafter, checkpoints)

    def load(self, dump: SlotDump) -> None:
        """Replace what the slot holds. An error leaves it empty."""
        self.erased_by = self.moved = None
        self._replace(dump.prefix.first(len(dump.prefix.tokens)), dump.target, dump.drafter)
        for checkpoint in dump.checkpoints:
            self._store.add_checkpoint(self.prefix, checkpoint)

    def fetch(self, stored: Stored) -> None:
        """Replace what the slot holds with the start of its job's text. After an error, cut it to 0."""
        self._replace(self.job.text.first(stored.length), stored.target, stored.ending.drafter)
        if stored.checkpoint and stored.ending.frame.whole:
            self._target.restore(self.id, stored.checkpoint, fleeting=True)
        self._target.truncate(self.id, self._position(stored.length))

    def n_bytes(self, n_left_out: int = 0) -> int:
        """The size of its state without the first cells, apart from the drafter's small part."""
        whole = self._target.state_bytes(self.id, fleeting=False)
        return whole - (whole - self._target.fleeting_bytes(self.id)) * n_left_out // max(self.depth, 1)

    def n_stored(self) -> int:
        """Returns how many of its first cells it need not copy to the store, if it is emptied."""
        window = self._target.model.sliding_window if self._store.forgets else 0
        length = self.prefix.attachments.resumable(
            min(self._store.n_stored(self.prefix), self.depth - max(window, 1))
        )
        return length if length > 0 and self._position(self.depth) - self._position(length) >= window else 0

    def copy_to_store(self, length: int, n_left_out: int = 0) -> None:
        """Store its first `length` tokens. If it leaves out some, up to `n_stored`, it must then be cut to 0.

        libllama copies a whole sequence, so those are dropped from it first.
        """
        self._target.forget_before(self.id, self._position(n_left_out))
        parts = self._target.save_in_parts(self.id, self.depth - n_left_out)
        if length < self.depth or self.prefix.attachments.span_ending(length):
            parts = parts._replace(fleeting=None)
        self._store.keep(self.prefix.first(length), parts, n_left_out, self._drafter.save(self.id))

    def next_chunk(self) -> tuple[Span, Chunk] | None:
        """Returns the part of an image or a sound that its prefill has come to, if any."""
        span = self.job.attachments.span_ending(self.depth + 1)
        return (span, self.job.chunks[span.start]) if span else None

    def prefill_entry(self, budget: int) -> Entry:
        """Returns some text, or some of the next chunk, which must have been encoded."""
        if found := self.next_chunk():
            return self._media_entry(*found, budget)
        start, end = self.depth, len(self.job.tokens)
        breaks = (*(self._places or ()), *self.job.chunks)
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
        if self.phase is Phase.PREFILL and self._places and length in self._places:
            new = Checkpoint(length, self._places[length], self._target.save(self.id, fleeting=True))
            self._store.add_checkpoint(self.prefix, new)
            self._store.thin(self.prefix, [fork for fork in self._places.forks if fork <= length])

    def _position(self, length: int) -> int:
        """The target counts positions. Everything else, a drafter included, counts tokens."""
        return self.prefix.attachments.position_after(length)

    def _media_entry(self, span: Span, chunk: Chunk, budget: int) -> Entry:
        n_done, position = self.depth - span.start, self._position(span.start)
        entry = media_entry(self.id, position, chunk, self.chunk_rows, n_done, budget)
        return entry._replace(n_outputs=int(self.ends_prompt(entry)))

    def _replace(self, prefix: Prefix, target: bytearray, drafter: DrafterState) -> None:
        self.cut(0)
        if prefix.tokens:
            try:
                self._target.restore(self.id, target, fleeting=False)
                self._drafter.restore(self.id, drafter)
            except ComputeError:
                self.cut(0)
                raise
            self.prefix = prefix

    def _restore_checkpoint(self, limit: int) -> int:
        if not (checkpoints := self._store.checkpoints(self.prefix, limit)):
            return 0
        self._target.restore(self.id, checkpoints[-1].state, fleeting=True)
        return checkpoints[-1].length
