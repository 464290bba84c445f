"""Drafting with an MTP head: the loop that its three modes share.

The head's entry at position p is token p with the target's hidden row p - 1, and it predicts token
p + 1. Further steps give it its own last guess and its own hidden row.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from paceline.drafting.drafter import Order
from paceline.native.context import Context, Output
from paceline.native.passes import Entry, Floats
from paceline.planning.cutoff import Cutoff


@dataclass
class Chain:
    """A draft in the making."""

    order: Order
    tokens: list[int] = field(default_factory=list)
    confidences: list[float] = field(default_factory=list)
    hidden: list[Floats] = field(default_factory=list)  # the head's own row for each token

    @property
    def start(self) -> int:
        """The position of the last real token."""
        return len(self.order.tokens) - 1

    def extend(self, output: Output) -> None:
        token, confidence = self.order.sampler.guess(output.logits[0], self.order.tokens, self.tokens)
        self.tokens.append(token)
        self.confidences.append(confidence)
        self.hidden.append(output.hidden[-1].copy())


class HeadDrafter(ABC):
    mode: str

    def __init__(self, context: Context, target: Context, cutoff: Cutoff) -> None:
        self.context, self._cutoff = context, cutoff
        self.max_length = context.shape.max_draft
        self._in_step = target.rules.equal_widths
        context.report_hidden(every_token=False)
        target.report_hidden(every_token=not context.shares_target_cache)

    def draft(self, orders: Sequence[Order]) -> Mapping[int, Sequence[int]]:
        chains = {order.slot: Chain(order) for order in orders}
        groups = growing = self._group(list(chains.values()))
        step = 0
        while growing:
            entries = self.prepare(step, [chain for group in growing for chain in group])
            for batch in self.context.rules.divide(entries):
                for entry, output in zip(batch, self.context.forward(batch), strict=True):
                    chains[entry.slot].extend(output)
            step += 1
            growing = [
                group
                for group in growing
                if step < group[0].order.limit
                and self._cutoff.extends([chain.confidences for chain in group])
            ]
        drafts = {}
        for group in groups:
            length = self._cutoff.length([chain.confidences for chain in group])
            for chain in group:
                self.discard(chain)
                drafts[chain.order.slot] = chain.tokens[:length]
        return drafts

    def _group(self, chains: list[Chain]) -> list[list[Chain]]:
        """Drafts that end together, because unequal ones would cost the target a pass each."""
        groups: dict[int, list[Chain]] = {}
        for chain in chains:
            groups.setdefault(chain.order.limit if self._in_step else chain.order.slot, []).append(chain)
        return list(groups.values())

    @abstractmethod
    def prepare(self, step: int, chains: Sequence[Chain]) -> list[Entry]:
        """Ready the context for this step, and return each chain's entry, with one output."""

    @abstractmethod
    def discard(self, chain: Chain) -> None:
        """Drop what a finished chain left in the head's cache on the strength of its guesses."""

    @abstractmethod
    def observe(self, slot: int, tokens: Sequence[int], hidden: Floats) -> None: ...

    @abstractmethod
    def reusable(self, slot: int, n_common: int) -> int: ...

    @abstractmethod
    def rewind(self, slot: int, length: int) -> None: ...
