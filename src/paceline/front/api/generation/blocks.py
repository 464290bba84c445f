"""An answer as a series of blocks that open, grow and close, as Anthropic and Responses send it."""

import secrets
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from paceline.core.events import Token
from paceline.front.api.errors import Json
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.turn_answer import TurnAnswer
from paceline.front.api.generation.wire import WireFormat
from paceline.front.chat.deltas import Arguments, CallStart, Content, Delta, Thought

Kind = Literal["thought", "text", "call", "refusal"]
Status = Literal["in_progress", "completed", "incomplete"]
_KINDS: dict[type[Delta], Kind] = {Thought: "thought", Content: "text", CallStart: "call", Arguments: "call"}


@dataclass
class Block:
    index: int
    kind: Kind
    name: str = ""  # the tool's name, for a call
    status: Status = "in_progress"
    pieces: list[str] = field(default_factory=list)
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def text(self) -> str:
        """The block's text so far. For a call, that is its arguments."""
        return "".join(self.pieces)


class BlockFormat(WireFormat):
    """It has one block open at a time. A subclass gives the events."""

    names_events = True
    answer: TurnAnswer

    def __init__(self, answer: TurnAnswer) -> None:
        super().__init__(answer)
        self.blocks: list[Block] = []
        self.n_reasoned = self._n_tokens = 0  # The first counts tokens up to the last of the reasoning.
        self._has_begun = False

    @abstractmethod
    def reply(self, choice: Choice) -> Json:
        """Returns the finished answer, built from `blocks`."""

    @abstractmethod
    def begun(self, choice: Choice) -> list[Json]: ...

    @abstractmethod
    def keep_alive(self) -> Json: ...

    @abstractmethod
    def opened(self, block: Block) -> list[Json]: ...

    @abstractmethod
    def grown(self, block: Block, text: str) -> list[Json]: ...

    @abstractmethod
    def closed(self, block: Block) -> list[Json]: ...

    @abstractmethod
    def ended(self, choice: Choice) -> list[Json]: ...

    def whole(self) -> Json:
        (choice,) = self.answer.choices
        for token in choice.ticket.tokens:
            self.token_chunks(choice, token)
        self._finish(choice)
        return self.reply(choice)

    def progress_chunks(self, choice: Choice) -> list[Json]:
        return self.opening_chunks(choice) or [self.keep_alive()]

    def opening_chunks(self, choice: Choice) -> list[Json]:
        had_begun, self._has_begun = self._has_begun, True
        return [] if had_begun else self.begun(choice)

    def token_chunks(self, choice: Choice, token: Token) -> list[Json]:
        deltas, self._n_tokens = self.answer.deltas(choice, [token]), self._n_tokens + 1
        if any(isinstance(delta, Thought) for delta in deltas):
            self.n_reasoned = self._n_tokens
        return self._add(deltas)

    def closing_chunks(self, choice: Choice) -> list[Json]:
        return [*self._finish(choice), *self.ended(choice)]

    def _finish(self, choice: Choice) -> list[Json]:
        events = self._add(self.answer.deltas(choice, [], last=True))
        if refusal := self.answer.refusal(choice):
            events += self._open("refusal") + self._grow(refusal)
        return events + self._close(
            "completed" if self.answer.ending(choice) in ("stop", "tool_calls") else "incomplete"
        )

    def _add(self, deltas: Iterable[Delta]) -> list[Json]:
        events = []
        for delta in deltas:
            kind = _KINDS[type(delta)]
            if isinstance(delta, CallStart):
                events += self._open(kind, delta.name)
                continue
            if not self.blocks or self.blocks[-1].kind != kind:
                events += self._open(kind)
            events += self._grow(delta.text)
        return events

    def _grow(self, text: str) -> list[Json]:
        self.blocks[-1].pieces.append(text)
        return self.grown(self.blocks[-1], text)

    def _open(self, kind: Kind, name: str = "") -> list[Json]:
        events = self._close("completed")
        self.blocks.append(Block(len(self.blocks), kind, name))
        return events + self.opened(self.blocks[-1])

    def _close(self, status: Status) -> list[Json]:
        if not self.blocks:
            return []
        self.blocks[-1].status = status
        return self.closed(self.blocks[-1])
