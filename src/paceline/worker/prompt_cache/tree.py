"""A radix tree of texts, with what has been copied of their state. It decides nothing about what is kept."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from paceline.core.tokens import common_length
from paceline.native.state import Cells, Frame
from paceline.worker.drafting.drafter import DrafterState
from paceline.worker.prompt_cache.prefix import Prefix


class Reason(Enum):
    """Why a checkpoint is where it is."""

    STEP = auto()  # No prompt is expected to fork there.
    TOLD = auto()  # The latest request that passed it expects a fork.
    SEEN = auto()  # Prompts have forked there.


class Ending(NamedTuple):
    """What a stored text has only once. It also serves every start of that text."""

    frame: Frame
    drafter: DrafterState
    n_prompt: int

    @property
    def n_bytes(self) -> int:
        return len(self.frame.whole or b"") + self.drafter.n_bytes


@dataclass(eq=False, repr=False)
class Node:
    """A run of tokens. Its cells and its checkpoint depend on nothing but the keys from the root to it.

    If it has cells, so has every node above it, and it or a stored node below it has an ending.
    If it has none, they are in a slot.
    """

    parent: "Node | None" = None
    keys: list[int] = field(default_factory=list)
    stop: int = 0  # the length of the text at its end
    children: dict[int, "Node"] = field(default_factory=dict)  # by their first keys
    cells: Cells | None = None
    checkpoint: bytearray | None = None  # the fleeting state at `stop`
    reason: Reason = Reason.STEP
    ending: Ending | None = None
    used: int = 0

    @property
    def start(self) -> int:
        return self.stop - len(self.keys)

    @property
    def stored_children(self) -> list["Node"]:
        return [child for child in self.children.values() if child.cells]

    @property
    def is_stored_leaf(self) -> bool:
        return bool(self.cells) and not any(child.cells for child in self.children.values())

    @property
    def n_bytes(self) -> int:
        """Without its checkpoint, which a slot may be using."""
        return (self.cells.n_bytes if self.cells else 0) + (self.ending.n_bytes if self.ending else 0)

    def drop_cells(self) -> None:
        """Call it on a node with no stored children. Its ending goes to the text that is left."""
        ending, self.cells, self.ending = self.ending, None, None
        if self.parent and self.parent.is_stored_leaf:
            self.parent.ending = self.parent.ending or ending

    def split(self, length: int) -> "Node":
        """Returns a new parent, which has its tokens up to `length`."""
        assert self.parent
        size = length - self.start
        upper = Node(self.parent, self.keys[:size], length, {self.keys[size]: self}, used=self.used)
        if self.cells:
            upper.cells, self.cells = self.cells.part(0, size), self.cells.part(size, len(self.keys))
        self.parent.children[upper.keys[0]] = upper
        self.parent, self.keys = upper, self.keys[size:]
        return upper


class Match(NamedTuple):
    nodes: list[Node]  # The text may leave the last one before its end.
    length: int

    @property
    def passed(self) -> list[Node]:
        return [node for node in self.nodes if node.stop <= self.length]


class Tree:
    def __init__(self) -> None:
        self._roots: dict[Hashable, Node] = {}  # by scope

    def __iter__(self) -> Iterator[Node]:
        return below(child for root in self._roots.values() for child in root.children.values())

    def match(self, text: Prefix) -> Match:
        keys, nodes, length = text.keys, list[Node](), 0
        node = self._roots.get(text.scope)
        while node and node.stop == length < len(keys):
            if node := node.children.get(keys[length]):
                nodes.append(node)
                length += common_length(node.keys, keys[length : node.stop])
        return Match(nodes, length)

    def add(self, text: Prefix, stops: Iterable[int] = ()) -> list[Node]:
        """Returns the nodes that make up the text. One ends at each of `stops`, which must lie within it."""
        match = self.match(text)
        nodes = match.passed
        if len(nodes) < len(match.nodes):
            nodes.append(match.nodes[-1].split(match.length))
        if keys := text.keys[match.length :]:
            parent = nodes[-1] if nodes else self._roots.setdefault(text.scope, Node())
            parent.children[keys[0]] = leaf = Node(parent, keys, len(text.tokens))
            nodes.append(leaf)
        cuts = sorted(stops, reverse=True)
        path = []
        for node in nodes:
            while cuts and cuts[-1] < node.stop:
                cut = cuts.pop()
                if cut > node.start:
                    path.append(node.split(cut))
            path.append(node)
        return path

    def remove(self, leaf: Node) -> None:
        assert leaf.parent
        del leaf.parent.children[leaf.keys[0]]
        if not (leaf.parent.parent or leaf.parent.children):
            self._roots = {scope: root for scope, root in self._roots.items() if root.children}


def below(tops: Iterable[Node]) -> Iterator[Node]:
    """Yields these nodes and all that are under them, each before its children."""
    stack = list(tops)
    while stack:
        node = stack.pop()
        yield node
        stack += node.children.values()
