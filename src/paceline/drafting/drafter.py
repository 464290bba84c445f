"""What the engine needs from a source of drafts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from paceline.native.passes import Floats
from paceline.sampling.sampler import Sampler


@dataclass(frozen=True)
class Order:
    """A call for up to `limit` tokens to follow `tokens`, of which the target has seen all but the last."""

    slot: int
    tokens: Sequence[int]
    limit: int
    sampler: Sampler


class Drafter(Protocol):
    """Follows each slot's cache. A wrong draft costs time and never changes the text."""

    max_length: int

    @property
    def mode(self) -> str | None:
        """The kind of head, for the user to see."""

    def draft(self, orders: Sequence[Order]) -> Mapping[int, Sequence[int]]:
        """Drafts by slot. Every order has a limit of at least 1."""

    def observe(self, slot: int, tokens: Sequence[int], hidden: Floats) -> None:
        """The target's cache has grown to `tokens`. `hidden` ends at their last, and is not kept."""

    def reusable(self, slot: int, n_common: int) -> int:
        """The longest length to `rewind` to, for new text that shares `n_common` tokens with the old."""

    def rewind(self, slot: int, length: int) -> None:
        """The target's cache was cut to `length` tokens: 0, or no more than `reusable` allowed."""


class NoDrafter:
    """Plain decoding."""

    mode = None
    max_length = 0

    def draft(self, orders: Sequence[Order]) -> Mapping[int, Sequence[int]]:
        return {}

    def observe(self, slot: int, tokens: Sequence[int], hidden: Floats) -> None:
        pass

    def reusable(self, slot: int, n_common: int) -> int:
        return n_common

    def rewind(self, slot: int, length: int) -> None:
        pass
