"""The seam between the round and any model that guesses the target's next tokens."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from paceline.core.events import Origin
from paceline.native.device_logits import DeviceLogits
from paceline.native.passes import NO_ROWS, Candidates, Features, Floats, Logits, Output, Row
from paceline.native.top import best_of
from paceline.worker.sampling.sampler import Foresight

N_CANDIDATES = 20

Steps = Generator[Mapping[int, Candidates], None, None]


def candidates_in(logits: Logits) -> Candidates:
    return Candidates(*logits.best()) if isinstance(logits, DeviceLogits) else best_of(logits, N_CANDIDATES)


@dataclass(slots=True)
class Block:
    """The tokens that one slot drafts in a round. The target has seen all of `tokens` but the last."""

    slot: int
    tokens: Sequence[int]
    is_open: bool = True  # whether it wants another token
    drafted: list[int] = field(default_factory=list)
    hidden: list[Row] = field(default_factory=list)  # a head's own row from each step
    # A drafter may take the planned steps at once, if it can foresee the picks between them.
    n_planned: int = 1
    foresight: Foresight | None = None
    n_taken_ahead: int = 0  # steps that it has taken so, and has yet to yield

    @property
    def start(self) -> int:
        """The position of the last real token."""
        return len(self.tokens) - 1


class Stepped(NamedTuple):
    """What a pass of a drafter gives for one slot."""

    slot: int
    candidates: Sequence[Candidates]  # of each step
    picks: Sequence[int]  # from which the later steps were taken
    hidden: Iterable[Row]  # its hidden row, if the drafter is a head and may take another step


class DrafterState(NamedTuple):
    """One slot's part of a drafter, copied to the host's memory."""

    position: int = 0  # where its cache ends
    cache: bytearray = bytearray()
    rows: Floats = NO_ROWS  # the target's rows that it has yet to read
    second: "DrafterState | None" = None  # that of the second of a pair

    @property
    def n_bytes(self) -> int:
        return len(self.cache) + self.rows.nbytes + (self.second.n_bytes if self.second else 0)


class Drafter:
    """It follows each slot's cache. This base class drafts nothing, and serves models without a drafter."""

    mode: str | None = None  # its kind, for the user to see
    origin = Origin.HEAD  # of its tokens
    max_length = 0
    reads = Features()  # what `observe` needs of each of the target's passes

    @property
    def members(self) -> Sequence["Drafter"]:
        """The drafters that it consists of."""
        return (self,) if self.mode else ()

    def propose(self, blocks: Sequence[Block]) -> Steps:
        """Yield the open blocks' candidates by slot, a step for each position.

        After each step the caller adds a token to each block or closes it, and at last it closes the
        generator. Every step is timed, so the planner prices each length without knowing how the work
        is divided: a drafter may run a pass for each position, or one pass for them all.
        A block that is left out of a step can have no more.
        """
        yield from ()

    def work_ahead(self) -> None:
        """The host has nothing else to do while a device runs the target's pass."""

    def observe(self, slot: int, tokens: Sequence[int], length: int, output: Output, count: int) -> None:
        """The target's cache has grown to `length` of `tokens`, by the first `count` rows of `output`.

        This must be cheap. The work that it calls for may be put off until `catch_up`.
        """

    def catch_up(self, slot: int, tokens: Sequence[int]) -> bool:
        """Do what was put off, or as much as one round should. Returns whether it can now propose."""
        return True

    def reusable(self, slot: int, n_common: int) -> int:
        """The longest length to `rewind` to, for new text that shares `n_common` tokens with the old."""
        return n_common

    def rewind(self, slot: int, length: int) -> None:
        """The target's cache was cut to `length` tokens, all of which the new text shares.

        It is more than `reusable` allowed only if the target could go on from nowhere else nearby.
        It may lie past all that the drafter has seen, if the target was restored without the drafter's state.
        """

    def skip_to(self, slot: int, length: int) -> None:
        """The target's cache has grown to `length` tokens with no pass, so there are no rows for them."""

    def save(self, slot: int) -> DrafterState:
        return DrafterState()

    def restore(self, slot: int, state: DrafterState) -> None:
        """Load `state` into an empty slot, whose target is as it was at `save`."""
