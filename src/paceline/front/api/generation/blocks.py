"""An answer as a series of blocks that open, grow and close, as Anthropic and Responses send it."""

import secrets
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from paceline.core.errors import RequestError
from paceline.core.events import Token
from paceline.front.api.errors import Json
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.plans import PlannedTurn
from paceline.front.api.generation.turn_answer import TurnAnswer
from paceline.front.api.generation.turns import TurnBody
from paceline.front.chat.deltas import Arguments, CallStart, Content, Delta, Thought
from paceline.front.supervisor.supervisor import Supervisor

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


class BlockAnswer(TurnAnswer):
    """An answer that has one block open at a time. A subclass gives the events."""

    names_events = True

    def __init__(self, supervisor: Supervisor, body: TurnBody, planned: PlannedTurn) -> None:
        if body.n_choices > 1:
            raise RequestError("this route's reply holds one answer, so 'n' must be 1")
        super().__init__(supervisor, body, planned)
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
        (choice,) = self.choices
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
        deltas, self._n_tokens = self.deltas(choice, [token]), self._n_tokens + 1
        if any(isinstance(delta, Thought) for delta in deltas):
            self.n_reasoned = self._n_tokens
        return self._add(deltas)

    def closing_chunks(self, choice: Choice) -> list[Json]:
        return [*self._finish(choice), *self.ended(choice)]

    def _finish(self, choice: Choice) -> list[Json]:
        events = self._add(self.deltas(choice, [], last=True))
        if refusal := self.refusal(choice):
            events += self._open("refusal") + self._grow(refusal)
        return events + self._close(
            "completed" if self.ending(choice) in ("stop", "tool_calls") else "incomplete"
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
