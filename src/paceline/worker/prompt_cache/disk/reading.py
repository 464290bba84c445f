"""Finding the longest start of a text that a folder has, and reading its state."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain as chained
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from paceline.core.cache_folder.conversations import Kind, Name
from paceline.core.tokens import common_length
from paceline.worker.drafting.drafter import DrafterState
from paceline.worker.prompt_cache.disk import files
from paceline.worker.prompt_cache.disk.chain import BLOCK, Chain, digest_after, start_of
from paceline.worker.prompt_cache.disk.contents import CHECKPOINTS, Block, drafters_in
from paceline.worker.prompt_cache.disk.drafters import DrafterParts
from paceline.worker.prompt_cache.disk.files import DamagedError
from paceline.worker.prompt_cache.prefix import Checkpoint, Prefix, SlotDump

log = logging.getLogger(__name__)


class Start(NamedTuple):
    """The files that make up the state of a text's first tokens."""

    length: int = 0
    blocks: Sequence[Name] = ()
    checkpoint: Name | None = None


class Reader:
    """It reads for one text. It takes the files that prove damaged out of `names`, and off the disk."""

    def __init__(self, folder: Path, names: set[Name], text: Prefix, chain: Chain, forgets: bool) -> None:
        self._folder, self._text, self._chain, self._forgets = folder, text, chain, forgets
        self.names = names

    def find(self, limit: int) -> Start:
        """Returns the longest that a slot can be given, of up to `limit` tokens."""
        n_names = len(self.names)
        blocks, n_common = self._cover(self._chain)
        length, checkpoint = self._text.attachments.resumable(min(limit, n_common)), None
        if self._forgets:
            within = (name for name in self.names if name.kind in CHECKPOINTS and name.stop <= length)
            checkpoint = max(filter(self._chain.has, within), default=None)
            length = checkpoint.stop if checkpoint else 0
        if len(self.names) < n_names:
            self._drop_past(length, self._chain, blocks)
        return Start(length, [name for name in blocks if start_of(name.stop) < length], checkpoint)

    def n_bytes(self, start: Start) -> int:
        """About how much there is to read."""
        return len(start.blocks) * self._size(next(iter(start.blocks), None)) + self._size(start.checkpoint)

    def read(self, limit: int, drafters: DrafterParts) -> SlotDump | None:
        """Returns the longest start that is sound."""
        while (start := self.find(limit)).length:
            length, checkpoints = start.length, []
            try:
                if name := start.checkpoint:
                    (state,) = files.read(self._folder, name)
                    checkpoints.append(Checkpoint(length, name.kind is Kind.FORK, state))
                target = self._join(start.blocks, length, checkpoints[0].state if checkpoints else None)
            except DamagedError as error:
                self._drop(error.name)
                self._drop_past(self.find(limit).length, self._chain, start.blocks)
            else:
                drafter = drafters.joined(self._drafters(length, drafters))
                return SlotDump(self._text.first(length), target, drafter, checkpoints)
        return None

    def _size(self, name: Name | None) -> int:
        with suppress(OSError):
            return (self._folder / str(name)).stat().st_size if name else 0
        return 0

    def _cover(self, chain: Chain) -> tuple[list[Name], int]:
        """Returns the blocks that have a text's first cells, and how many. The last may go on differently."""
        blocks = list(takewhile(self.names.__contains__, chain.blocks(len(chain.keys) // BLOCK * BLOCK)))
        if not blocks:
            return [], 0
        start = blocks[-1].stop
        wanted = chain.keys[start : start + BLOCK].tolist()
        following = [
            name for name in self.names if name.parent == blocks[-1].digest and name.kind is Kind.CELLS
        ]
        shares = [(common_length(self._keys_of(name), wanted), name) for name in following]
        n_more, last = max(shares, default=(0, blocks[-1]))
        return ([*blocks, last] if n_more else blocks), start + n_more

    def _keys_of(self, block: Name) -> list[int]:
        """Its name vouches for them, so the rest need not be read."""
        keys = files.peek(self._folder, block)
        if digest_after(block.parent, keys) == block.digest:
            return list(keys.tolist())
        self._drop(block)
        return []

    def _join(self, names: Sequence[Name], length: int, fleeting: bytearray | None) -> bytearray:
        """Only one block at a time is in memory beside the whole."""
        blocks = (Block.from_sections(name, files.read(self._folder, name)) for name in names)
        first = next(blocks)
        return first.frame.join((block.runs[0] for block in chained([first], blocks)), length, fleeting)

    def _drafters(self, length: int, drafters: DrafterParts) -> Sequence[DrafterState]:
        """Returns their states at the end of a turn whose text has these tokens, or else empty ones."""
        endings = (name for name in self.names if name.kind is Kind.ENDING and self._chain.has(name))
        for name in sorted(endings, reverse=True):
            ended = self._chain.going_on(name.stop, files.peek(self._folder, name))
            if ended.keys[:length].tobytes() == self._chain.keys[:length].tobytes():
                try:
                    states = drafters_in(files.read(self._folder, name))
                except DamagedError:
                    self._drop(name)
                    continue
                for index in drafters.draft_models:
                    states[index] = (
                        self._with_cells(states[index], ended.of_drafter(index)) or drafters.empty[index]
                    )
                return states
        return drafters.empty

    def _with_cells(self, state: DrafterState, chain: Chain) -> DrafterState | None:
        """Returns a draft model's whole state, given its fleeting part."""
        blocks, n_common = self._cover(chain)
        if not 0 < state.position <= n_common:
            return None
        try:
            needed = [name for name in blocks if start_of(name.stop) < state.position]
            return state._replace(cache=self._join(needed, state.position, state.cache))
        except DamagedError as error:
            self._drop(error.name)
            self._drop_past(0, chain, blocks)
            return None

    def _drop(self, damaged: Name) -> None:
        """One that is gone has been outgrown, or has made room for another."""
        if os.path.exists(path := self._folder / str(damaged)):
            log.warning("A conversation's file is damaged, and is not used: %s", path)
        self._remove(damaged)

    def _drop_past(self, length: int, chain: Chain, blocks: Sequence[Name]) -> None:
        """These tokens will be run again. Their files may be damaged too, and so are written anew."""
        for name in {*blocks, *filter(chain.has, self.names)}:
            if start_of(name.stop) >= length:
                self._remove(name)

    def _remove(self, name: Name) -> None:
        self.names.discard(name)
        with suppress(OSError):
            (self._folder / str(name)).unlink()
