"""What a cache holds, and how much of it another text can use."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from paceline.core.media import Attachments
from paceline.core.owners import NOBODY, Owner
from paceline.core.tokens import common_length
from paceline.drafting.drafter import DrafterState

# A chat template may rewrite the last few tokens of a prompt in the next turn.
MARGIN = 8

_N_RECENT = 2  # this many of the latest checkpoints are kept however close they lie
_FEWEST_WORTH_A_COPY = 24  # tokens
_COPIES_FOR_A_RUN = 32  # running a token costs at least as much as copying this many


class Checkpoint(NamedTuple):
    """State that cannot be cut back, as it was after `length` tokens."""

    length: int
    is_fork: bool  # prompts have been seen to diverge just after this checkpoint
    state: bytearray


@dataclass
class Prefix:
    forgets: bool  # the cache has recurrent state or a sliding window, so it rewinds only to a checkpoint
    tokens: list[int] = field(default_factory=list)
    checkpoints: Sequence[Checkpoint] = ()  # shortest first
    adapter_scales: tuple[float, ...] = ()
    n_prompt: int = 0  # how many of the tokens are expected again; an answer may come back rewritten
    n_asked: int = 0  # the length of the latest prompt that ended with the user's message
    attachments: Attachments = field(default_factory=Attachments)  # Some may be yet to come.
    owner: Owner = NOBODY

    def copy(self) -> "Prefix":
        return replace(self, tokens=list(self.tokens), attachments=self.attachments.before(len(self.tokens)))

    def common_length(
        self, tokens: list[int], attachments: Attachments, adapter_scales: tuple[float, ...], owner: Owner
    ) -> int:
        """Returns how many leading tokens are shared: none, with other adapter scales or another owner."""
        if (adapter_scales, owner) != (self.adapter_scales, self.owner):
            return 0
        return self.attachments.common_length(attachments, common_length(self.tokens, tokens))

    def resumable(self, n_common: int) -> int:
        """Returns about how many of `n_common` shared tokens need not be run again."""
        if not self.forgets or n_common == len(self.tokens):
            return n_common
        return checkpoint.length if (checkpoint := self.checkpoint_within(n_common)) else 0

    def checkpoint_within(self, length: int) -> Checkpoint | None:
        return next((one for one in reversed(self.checkpoints) if one.length <= length), None)

    def outlives(self, n_common: int) -> bool:
        """Whether this prefix is still worth keeping beside a text that shares `n_common` tokens with it."""
        return self.is_worth_a_copy(min(self.n_prompt, len(self.tokens)) - n_common)

    def is_worth_a_copy(self, n_saved: int) -> bool:
        return n_saved >= max(_FEWEST_WORTH_A_COPY, len(self.tokens) // _COPIES_FOR_A_RUN)

    def add_checkpoint(self, new: Checkpoint, most: int, min_step: int) -> None:
        """Adds a checkpoint and thins out the older ones.

        It keeps the forks, the one at the user's last message, and one in every `min_step` tokens.
        """
        kept: list[Checkpoint] = []
        asked = self.checkpoint_within(self.n_asked)
        for old in (checkpoints := [*self.checkpoints, new])[:-_N_RECENT]:
            if old.is_fork or old is asked or old.length - (kept[-1].length if kept else 0) >= min_step:
                kept.append(old)
        self.checkpoints = (kept + checkpoints[-_N_RECENT:])[-most:]

    def give_to(self, key: str) -> None:
        """Makes the text and its media this API key's. They keep their salt."""
        self.owner = self.owner._replace(key=key)
        self.attachments = Attachments(
            one._replace(medium=replace(one.medium, owner=self.owner)) for one in self.attachments
        )

    def cut(self, length: int) -> None:
        del self.tokens[length:]
        self.attachments = self.attachments.before(length)
        self.checkpoints = [one for one in self.checkpoints if one.length <= length]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A slot's whole state, in the host's memory. It can go into any slot."""

    prefix: Prefix
    target: bytearray
    drafter: DrafterState

    @property
    def n_bytes(self) -> int:
        parts = [self.target, *(one.state for one in self.prefix.checkpoints)]
        return sum(map(len, parts)) + self.drafter.n_bytes
