"""The one store of prefixes: every checkpoint, and the cells of the texts that have left their slots."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from paceline.core.cgroups import available_memory
from paceline.core.settings import PromptCache
from paceline.native.state import Cells, Parts
from paceline.worker.drafting.drafter import DrafterState
from paceline.worker.prompt_cache.places import Places
from paceline.worker.prompt_cache.prefix import FEWEST_WORTH_A_COPY, Checkpoint, Prefix, SlotDump
from paceline.worker.prompt_cache.tree import Ending, Node, Reason, Tree, below
from paceline.worker.prompt_cache.worth import drop_least, last_checkpoint, losses, thin

_FREE_SHARE = 0.5  # the store may take this share of the free memory plus what it already holds
_LONGEST_RUN = 2048  # tokens in a node with cells, which is copied when it is split, and dropped as one


class Holder(Protocol):
    """A slot."""

    prefix: Prefix  # what its cache holds
    moved: Prefix | None  # what it held, and would be asked to save


class Stored(NamedTuple):
    """The state of a text's first tokens. It stays valid whatever the store drops."""

    length: int
    runs: Sequence[Cells]
    checkpoint: bytearray | None
    ending: Ending

    @property
    def target(self) -> bytearray:
        return self.ending.frame.join(self.runs, self.length, self.checkpoint)


class Store:
    """It `forgets` if the model has recurrent state or a sliding window, and so resumes only at a checkpoint.

    The checkpoints of a text that is in a slot are limited by their number, and all else by its bytes.
    Only `trim` enforces the latter, so call that when texts have come and gone.
    """

    def __init__(self, settings: PromptCache, forgets: bool) -> None:
        self.forgets, self._settings = forgets, settings
        self.holders: Sequence[Holder] = ()
        self.tree = Tree()
        self._limit_bytes = math.inf if settings.ram_mib < 0 else settings.ram_mib * 2**20
        self._now = 0  # how many texts have been stored

    @property
    def n_bytes(self) -> int:
        """What counts towards its limit."""
        return _size(self.tree, self._in_slots())

    def find(self, text: Prefix, limit: int) -> Stored | None:
        """Returns the longest start of the text that a slot can be given, of up to `limit` tokens."""
        match = self.tree.match(text)
        nodes = [node for node in match.nodes if node.cells]
        length = text.attachments.resumable(min(limit, match.length, nodes[-1].stop if nodes else 0))
        resumed = last_checkpoint(nodes, length)
        if self.forgets:
            length = resumed.stop if resumed else 0
        if not length:
            return None
        end = nodes[-1]
        while not end.ending:
            end = max(end.stored_children, key=lambda child: child.used)
        runs = [node.cells for node in nodes if node.cells and node.start < length]
        return Stored(length, runs, resumed.checkpoint if resumed else None, end.ending)

    def n_stored(self, text: Prefix) -> int:
        """Returns how many of the text's first cells `keep` can do without."""
        match = self.tree.match(text)
        nodes = [node for node in match.nodes if node.cells and node.cells.columns]
        return text.attachments.resumable(min(match.length, nodes[-1].stop if nodes else 0))

    def checkpoints(self, text: Prefix, limit: int) -> list[Checkpoint]:
        """Returns those within the text's first `limit` tokens, shortest first."""
        return [
            Checkpoint(node.stop, node.reason is Reason.SEEN, node.checkpoint)
            for node in self.tree.match(text).passed
            if node.checkpoint and node.stop <= limit
        ]

    def dump(self, text: Prefix) -> SlotDump | None:
        """Returns None unless the whole text is here."""
        length = len(text.tokens)
        if not (found := self.find(text, length)) or found.length < length:
            return None
        return SlotDump(text, found.target, found.ending.drafter, self.checkpoints(text, length - 1))

    def visit(self, text: Prefix) -> int:
        """Marks a request's text as used. Returns where it parts from an earlier prompt, or else 0."""
        match = self.tree.match(text)
        for node in match.passed:
            node.used = self._now
        others = (node for node in below(match.nodes[-1:]) if node.stop > match.length)
        return match.length * any(node.checkpoint and node.reason is not Reason.STEP for node in others)

    def places(self, text: Prefix, start: int, forks: Sequence[int], batch_size: int) -> Places | None:
        """Returns where a prefill from `start` is to make checkpoints, if it is to make any."""
        if not (self.forgets and self._settings.max_checkpoints):
            return None
        latest = last_checkpoint(self.tree.match(text).passed, start)
        step = max(self._settings.checkpoint_min_step, batch_size)
        return Places(text, start, latest.stop if latest else 0, forks, step)

    def add_checkpoint(self, text: Prefix, new: Checkpoint) -> None:
        node = self.tree.add(text.first(new.length))[-1]
        if not node.checkpoint or new.is_fork:
            node.reason = Reason.SEEN if new.is_fork else Reason.STEP
        node.checkpoint, node.used = new.state, self._now

    def thin(self, text: Prefix, forks: Iterable[int]) -> None:
        """Keeps a slot's checkpoints within their limits. Its request expects prompts to part at `forks`."""
        needed = set[Node | None]()
        for other in (one.moved or one.prefix for one in self.holders if one.prefix is not text):
            passed = self.tree.match(other).passed
            needed |= {last_checkpoint(passed, other.n_prompt)}
            needed |= {node for node in passed if node.reason is Reason.TOLD}
        path = self.tree.match(text).passed
        n_bytes = max((len(node.checkpoint) for node in path if node.checkpoint), default=1)
        most = min(self._settings.max_checkpoints, max(1, int(_FREE_SHARE * available_memory() / n_bytes)))
        thin(path, forks, needed, most, self._settings.checkpoint_min_step)

    def can_take(self, n_bytes: int, *, is_optional: bool) -> bool:
        """A text that need not leave its slot comes only if it displaces no other slot's."""
        if n_bytes > self._limit_bytes:
            return False
        moved = {node for one in self.holders if one.moved for node in self.tree.match(one.moved).passed}
        in_slots = self._in_slots()
        n_bytes += _size(moved, in_slots) if is_optional else 0
        return n_bytes <= self._capacity(_size(self.tree, in_slots))

    def keep(self, text: Prefix, parts: Parts, n_left_out: int, drafter: DrafterState) -> None:
        """Stores what is new of a text. `parts` has its cells but for the first, which are here already."""
        assert not (n_left_out and parts.frame.whole), "a state that is kept whole needs all of its cells"
        self._now += 1
        path = self.tree.add(text, range(0, len(text.tokens), _LONGEST_RUN))
        self._drop_superseded(path)
        for node in path:
            node.cells = node.cells or parts.cells(node.start - n_left_out, node.stop - n_left_out)
            node.used = self._now
        path[-1].ending = Ending(parts.frame, drafter, text.n_prompt)
        if parts.fleeting and not path[-1].checkpoint:
            path[-1].checkpoint, path[-1].reason = parts.fleeting, Reason.STEP

    def forget(self, text: Prefix) -> None:
        """Drops as much of a text as no other needs."""
        path = self.tree.add(text)
        self._drop_superseded(path)
        spared = self._spared()
        for node in reversed(path):
            if node.stored_children or node in spared:
                break
            node.drop_cells()

    def trim(self, n_bytes_to_come: int = 0) -> None:
        """Drops what is of no more use, and then what is worth least until the rest is within the limits.

        A text that is to come needs twice its bytes of free memory while it is taken apart.
        """
        in_slots, spared = self._in_slots(), self._spared()
        n_bytes = self._prune(in_slots)
        most = (
            n_bytes + available_memory() - 2 * n_bytes_to_come if n_bytes_to_come else self._capacity(n_bytes)
        )
        while n_bytes > max(most, 0):
            drop_least(losses(self.tree, self.forgets, self._now, in_slots, spared), n_bytes - most)
            n_bytes = self._prune(in_slots)

    def _prune(self, in_slots: set[Node]) -> int:
        """Drops checkpoints that have no cells, and cells that lead to no checkpoint. Returns the size."""
        for node in reversed(list(self.tree)):
            if self.forgets and node.is_stored_leaf and not node.checkpoint:
                node.drop_cells()
            if not (node.cells or node in in_slots):
                node.checkpoint = None
            if not (node.cells or node.checkpoint or node.children):
                self.tree.remove(node)
        return _size(self.tree, in_slots)

    def _drop_superseded(self, path: Sequence[Node]) -> None:
        """Drops the texts whose prompts are part of this one, as its own earlier turns are."""
        spared, on_path = self._spared(), set(path)
        for node in path:
            for child in set(node.stored_children) - on_path:
                branch = [one for one in below([child]) if one.cells]
                n_prompt = max(min(one.stop, one.ending.n_prompt) for one in branch if one.ending)
                if n_prompt - node.stop < FEWEST_WORTH_A_COPY and spared.isdisjoint(branch):
                    for one in branch:
                        one.cells = one.ending = None
            if node.ending and node not in spared and node is not path[-1]:
                node.ending, node.checkpoint = None, None if node.reason is Reason.STEP else node.checkpoint

    def _in_slots(self) -> set[Node]:
        return {node for one in self.holders for node in self.tree.match(one.prefix).passed}

    def _spared(self) -> set[Node]:
        """The last node of each text that a slot would be asked to save."""
        texts = [one.moved for one in self.holders if one.moved]
        lasts = ((node, text) for text in texts for node in self.tree.match(text).passed[-1:])
        return {node for node, text in lasts if node.ending and node.stop == len(text.tokens)}

    def _capacity(self, n_bytes_held: int) -> float:
        return min(self._limit_bytes, _FREE_SHARE * (n_bytes_held + available_memory()))


def _size(nodes: Iterable[Node], in_slots: set[Node]) -> int:
    return sum(node.n_bytes + (0 if node in in_slots else len(node.checkpoint or b"")) for node in nodes)
