"""Copying what is new of each conversation for the disk, when that holds nobody up.

While requests run, copying and writing may take a small share of their time. The rest waits until the engine
is idle. A turn that has lost its slot by then is taken from the store.
"""

import logging
from collections import deque
from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

from paceline.core.cache_folder.conversations import Kind, Name
from paceline.core.errors import ComputeError
from paceline.native.context import Context
from paceline.native.outline import Outline
from paceline.native.state import cells_within, find_cells
from paceline.worker.drafting.drafter import DrafterState
from paceline.worker.engine.slot import Phase, Slot
from paceline.worker.prompt_cache.disk.chain import BLOCK, Chain, start_of
from paceline.worker.prompt_cache.disk.contents import Block, Content, checkpoint_file, ending_file
from paceline.worker.prompt_cache.disk.tier import DiskTier, OnDisk
from paceline.worker.prompt_cache.disk.writing import Batch
from paceline.worker.prompt_cache.prefix import Checkpoint, Prefix
from paceline.worker.prompt_cache.store import Store

log = logging.getLogger(__name__)

SHARE = 0.015  # of the time for which requests run
_MOST_CREDIT_S = 1.0
_LEAST_COPY_S = 0.01  # Even a small copy walks over all of a slot's cells.
_LEAST_WAIT_S = 0.02  # A reply may always wait this long for its turn to be written.
_BYTES_IN_A_SECOND = 500e6  # that are copied and written
_STEP_BYTES = 2**26  # A request that comes to an idle engine waits for at most about this much.
_MOST_UNWRITTEN_BYTES = 2**28
_WRITER_WAIT_S = 0.005
_MOST_TURNS = 64


class _Turn(NamedTuple):
    slot: Slot
    text: Prefix  # The slot still has it if this very object is its prefix.
    forks: Sequence[int]
    on_disk: OnDisk
    has_ended: bool

    @property
    def length(self) -> int:
        """How many of its tokens are to be written by now. An answer waits for its end."""
        n_tokens = len(self.text.tokens)
        if self.has_ended:
            return n_tokens
        return self.text.n_prompt if n_tokens >= self.text.n_prompt else n_tokens // BLOCK * BLOCK


class _UndividedError(Exception):
    """A state cannot be taken apart by token."""


class Backups:
    """Texts of less than a block are not kept."""

    def __init__(self, disk: DiskTier, target: Context, slots: Sequence[Slot], store: Store) -> None:
        self._disk, self._target, self._slots, self._store = disk, target, slots, store
        self._ended: deque[_Turn] = deque(maxlen=_MOST_TURNS)
        self._credit_s = 0.0
        self._writing_s: float | None = None  # the writer's time after the last round, if no pause followed
        self._cell_bytes = self._fleeting_bytes = 0

    @property
    def has_work(self) -> bool:
        return bool(self._ended)

    @property
    def is_done(self) -> bool:
        """Whether all ended turns are on disk. Any thread may ask."""
        return not (self._ended or self._disk.n_unwritten_bytes)

    def add(self, slot: Slot) -> None:
        """The slot's job is about to leave it."""
        turn = self._turn_in(slot, has_ended=True)
        if turn:
            self._ended.append(turn)

    def forget(self, text: Prefix) -> None:
        """Drops an erased text. It waits a little, so that the next request does not find it."""
        self._ended = deque((turn for turn in self._ended if turn.text is not text), _MOST_TURNS)
        self._disk.forget(text)
        self._disk.wait(_MOST_CREDIT_S)

    def after_round(self, seconds: float, *, is_last: bool) -> None:
        """Uses the share of a round that took this long. Call it before the round's report is sent.

        After the last round, the reply waits until its turn is written, if the share is enough for that.
        """
        written_s = 0 if self._writing_s is None else self._disk.busy_s - self._writing_s
        self._writing_s = None if is_last else self._disk.busy_s
        self._credit_s = min(self._credit_s + SHARE * seconds - written_s, _MOST_CREDIT_S)
        if is_last:
            allowed_s, self._credit_s = max(self._credit_s, _LEAST_WAIT_S), 0.0
            if self._ended and self._n_bytes_left() <= allowed_s * _BYTES_IN_A_SECOND:
                self.finish(allowed_s)
        elif (
            self._credit_s
            >= _LEAST_COPY_S + (BLOCK * self._cell_bytes + self._fleeting_bytes) / _BYTES_IN_A_SECOND
        ):
            started = perf_counter()
            if self._disk.n_unwritten_bytes < _MOST_UNWRITTEN_BYTES and (turn := self._next_turn()):
                self._copy(turn, min(self._credit_s * _BYTES_IN_A_SECOND, _STEP_BYTES))
                self._credit_s -= perf_counter() - started

    def step(self) -> None:
        """Copies a little of the oldest turn that has ended."""
        if self._disk.n_unwritten_bytes < _MOST_UNWRITTEN_BYTES:
            self._copy(self._ended[0], _STEP_BYTES)
        else:
            self._disk.wait(_WRITER_WAIT_S)

    def finish(self, seconds: float) -> None:
        """Returns once all ended turns are on disk, or after about this long."""
        deadline = perf_counter() + seconds
        while self._ended and perf_counter() < deadline:
            self.step()
        self._disk.wait(deadline - perf_counter())

    def _turn_in(self, slot: Slot, *, has_ended: bool) -> _Turn | None:
        if not (self._disk.is_on and slot.job.on_disk and slot.depth >= BLOCK):
            return None
        if not self._cell_bytes:
            self._fleeting_bytes = self._target.fleeting_bytes(slot.id)
            self._cell_bytes = 1 + (slot.n_bytes() - self._fleeting_bytes) // slot.depth
        return _Turn(slot, slot.prefix, slot.job.forks, slot.job.on_disk, has_ended)

    def _next_turn(self) -> _Turn | None:
        if self._ended:
            return self._ended[0]
        turns = (self._turn_in(slot, has_ended=False) for slot in self._slots if slot.phase is not Phase.IDLE)
        return next((turn for turn in turns if turn and turn.length > turn.on_disk.n_copied), None)

    def _n_bytes_left(self) -> int:
        n_cells = sum(turn.length - max(turn.on_disk.n_copied, turn.on_disk.length) for turn in self._ended)
        return (
            self._disk.n_unwritten_bytes
            + n_cells * self._cell_bytes
            + len(self._ended) * self._fleeting_bytes
        )

    def _copy(self, turn: _Turn, n_bytes: float) -> None:
        """Hands about so many bytes of a turn to the writer, but at least one block."""
        chains, n_blocks = self._disk.chains(turn.text), max(1, int(n_bytes / (BLOCK * self._cell_bytes)))
        copy = self._from_slot if turn.slot.prefix is turn.text else self._from_store
        try:
            contents, is_complete = copy(turn, chains, n_blocks)
        except (ComputeError, MemoryError) as error:
            log.warning("A conversation could not be copied for the disk: %s", error)
            contents, is_complete = [], True
        except _UndividedError:
            log.info("This model's state cannot be written a turn at a time, so none is kept on disk.")
            contents, is_complete, self._disk.is_on = [], True, False
        turn.on_disk.names.update(content.name for content in contents)
        held = self._store.checkpoints(turn.text, turn.length)
        contents += _new_checkpoints(chains[0], held, turn)
        forks = [*turn.forks, *(one.length for one in held)]
        self._disk.write(turn.text, Batch(chains, contents, forks, turn.on_disk.is_later))
        if is_complete:
            turn.on_disk.n_copied = turn.length
            if turn.has_ended:
                self._ended.popleft()

    def _from_slot(self, turn: _Turn, chains: Sequence[Chain], n_blocks: int) -> tuple[list[Content], bool]:
        """Returns some new files, and whether they are the last."""
        slot, draft_models = turn.slot, self._disk.drafters.draft_models.values()
        caches = [(self._target, slot.depth), *((one.context, one.n_fed(slot.id)) for one in draft_models)]
        contents: list[Content] = []
        for chain, (context, n_cells) in zip(chains, caches, strict=True):
            missing = _missing(chain, min(turn.length, n_cells), turn)
            try:
                contents += _blocks_in(context, slot.id, n_cells, chain, missing[: n_blocks - len(contents)])
            except _UndividedError:
                if context is self._target:
                    raise
                continue  # A draft model catches up by itself.
            if missing and missing[-1] not in [content.name for content in contents]:
                return contents, False
        if turn.has_ended:
            if self._target.forgets and not turn.text.attachments.span_ending(slot.depth):
                state = self._target.save(slot.id, fleeting=True)
                contents.append(checkpoint_file(chains[0], Checkpoint(slot.depth, False, state)))
            contents.append(_ending(chains[0], turn, self._disk.drafters.of_slot(slot.id)))
        return contents, True

    def _from_store(self, turn: _Turn, chains: Sequence[Chain], n_blocks: int) -> tuple[list[Content], bool]:
        """The store may have only a start of the text. Its checkpoints are written in any case."""
        if not (stored := self._store.find(turn.text, turn.length)) or stored.length < BLOCK:
            return [], True
        if (frame := stored.ending.frame).whole:
            raise _UndividedError
        missing = _missing(chains[0], stored.length, turn)
        contents: list[Content] = [
            Block.of(chains[0], name, frame, cells_within(stored.runs, start_of(name.stop), name.stop))
            for name in missing[:n_blocks]
        ]
        if len(missing) <= n_blocks and stored.length == turn.length:
            contents.append(_ending(chains[0], turn, self._disk.drafters.of_stored(stored.ending.drafter)))
        return contents, len(missing) <= n_blocks


def _missing(chain: Chain, length: int, turn: _Turn) -> list[Name]:
    return [name for name in chain.blocks(length) if name not in turn.on_disk.names]


def _blocks_in(context: Context, slot: int, n_cells: int, chain: Chain, names: Sequence[Name]) -> list[Block]:
    """Only these blocks' cells are copied."""
    if not names:
        return []
    outline = Outline(context.handle, slot)
    if not (parts := find_cells(outline, n_cells, context.fleeting_bytes(slot))):
        raise _UndividedError
    return [
        Block.of(chain, name, parts.frame, [parts.cells(start_of(name.stop), name.stop)]) for name in names
    ]


def _new_checkpoints(chain: Chain, held: Sequence[Checkpoint], turn: _Turn) -> list[Content]:
    """Returns those that are not on disk, and whose cells are."""
    names = turn.on_disk.names
    n_cells = max((name.stop for name in names if name.kind is Kind.CELLS and chain.has(name)), default=0)
    files = [checkpoint_file(chain, checkpoint) for checkpoint in held if checkpoint.length <= n_cells]
    new: list[Content] = [file for file in files if file.name not in names]
    names.update(file.name for file in new)
    return new


def _ending(chain: Chain, turn: _Turn, drafters: Sequence[DrafterState]) -> Content:
    return ending_file(chain, turn.text.n_prompt, drafters)
