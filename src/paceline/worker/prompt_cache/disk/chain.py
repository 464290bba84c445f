"""The names that a text's files have. Each block's digest takes in the one before it."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from paceline.core.cache_folder.conversations import DIGITS, Kind, Name
from paceline.worker.prompt_cache.prefix import Prefix

BLOCK = 256  # tokens in a file of cells

Keys = NDArray[np.int64]


class Chain:
    """`root` stands for all that the text's state depends on, other than its keys."""

    def __init__(self, root: str, keys: Keys) -> None:
        self.root, self.keys, self.links = root, keys, [digest_after(root, keys[:0])]
        for stop in range(BLOCK, len(keys) + 1, BLOCK):
            self.links.append(self.name(stop, Kind.CELLS).digest)

    def name(self, stop: int, kind: Kind) -> Name:
        parent = self.links[start_of(stop) // BLOCK]
        return Name(stop, parent, digest_after(parent, self.keys[start_of(stop) : stop]), kind)

    def blocks(self, length: int) -> list[Name]:
        """Returns the names of the cells of its first tokens."""
        stops = [*range(BLOCK, length, BLOCK), length] if length else []
        return [self.name(stop, Kind.CELLS) for stop in stops]

    def leads_to(self, name: Name) -> bool:
        """Whether the file's text has the same whole blocks before its last token."""
        index = start_of(name.stop) // BLOCK
        return index < len(self.links) and self.links[index] == name.parent

    def has(self, name: Name) -> bool:
        """Whether the file is of a start of this text."""
        is_near = name.stop <= len(self.keys) and self.leads_to(name)
        return is_near and self.name(name.stop, name.kind) == name

    def going_on(self, length: int, keys: Keys) -> "Chain":
        """Returns that of a text which has other keys after its first `length`."""
        return Chain(self.root, np.concatenate([self.keys[:length], keys]))

    def of_drafter(self, index: int) -> "Chain":
        """Returns the names of a draft model's cells for the same text."""
        return Chain(f"{self.root} {index}", self.keys)


def keys_of(text: Prefix, projector: str) -> Keys:
    """Returns its tokens, but with each medium's first few replaced by a digest of it and its projector."""
    keys = np.array(text.tokens, np.int64)
    for start, stop, medium, _ in text.attachments.before(len(keys)):
        words = np.frombuffer(hashlib.sha256(medium.digest + projector.encode()).digest(), np.int64)
        replaced = keys[start : min(stop, start + len(words))]
        replaced[:] = words[: len(replaced)]
    return keys


def start_of(stop: int) -> int:
    """Returns where the block that has the token before `stop` begins."""
    return (stop - 1) // BLOCK * BLOCK


def digest_after(parent: str, keys: Keys) -> str:
    return hashlib.sha256(parent.encode() + keys.tobytes()).hexdigest()[:DIGITS]
