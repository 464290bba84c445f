"""A text as a cache knows it, and how much of it another text shares."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from paceline.core.media import Attachments
from paceline.core.owners import NOBODY, Owner
from paceline.core.tokens import common_length
from paceline.worker.drafting.drafter import DrafterState

# A chat template may rewrite the last few tokens of a prompt in the next turn, such as an empty thought.
MARGIN = 4
FEWEST_WORTH_A_COPY = 24  # tokens
COPIES_FOR_A_RUN = 32  # running a token costs at least as much as copying this many


@dataclass
class Prefix:
    tokens: list[int] = field(default_factory=list)
    adapter_scales: tuple[float, ...] = ()
    n_prompt: int = 0  # how many of the tokens are expected again; an answer may come back rewritten
    attachments: Attachments = field(default_factory=Attachments)  # Some may be yet to come.
    owner: Owner = NOBODY

    @property
    def scope(self) -> tuple[Owner, tuple[float, ...]]:
        """Texts of different scopes share nothing."""
        return self.owner, self.adapter_scales

    @property
    def keys(self) -> list[int]:
        """Its tokens, but with each medium's digest in place of that medium's first. Do not change them."""
        keys = list(self.tokens) if self.attachments else self.tokens
        for one in self.attachments.before(len(keys)):
            keys[one.start] = int.from_bytes(one.medium.digest)
        return keys

    def first(self, length: int) -> "Prefix":
        return replace(self, tokens=self.tokens[:length], attachments=self.attachments.before(length))

    def common_length(self, other: "Prefix") -> int:
        """It never lies within an image or a sound."""
        n_keys = common_length(self.keys, other.keys) if self.scope == other.scope else 0
        return self.attachments.resumable(n_keys)

    def give_to(self, key: str) -> None:
        """Makes the text and its media this API key's. They keep their salt."""
        self.owner = self.owner._replace(key=key)
        self.attachments = Attachments(
            one._replace(medium=replace(one.medium, owner=self.owner)) for one in self.attachments
        )


class Checkpoint(NamedTuple):
    """State that cannot be cut back, as it was after `length` tokens."""

    length: int
    is_fork: bool  # prompts have been seen to diverge just after this checkpoint
    state: bytearray


class SlotDump(NamedTuple):
    """A slot's whole state, as a file has it. It can go into any slot."""

    prefix: Prefix
    target: bytearray = bytearray()
    drafter: DrafterState = DrafterState()
    checkpoints: Sequence[Checkpoint] = ()  # shortest first


def is_worth_a_copy(n_saved: int, n_copied: int) -> bool:
    """Whether to copy the state of so many tokens, to save running so many."""
    return n_saved >= max(FEWEST_WORTH_A_COPY, n_copied // COPIES_FOR_A_RUN)
