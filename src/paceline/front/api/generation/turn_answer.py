"""What the answers of the three chat APIs share: the turn's tokens as deltas, and strict schemas."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from fastapi import Request

from paceline.core.errors import PacelineError
from paceline.core.events import StopReason, Token
from paceline.core.requests import CountTokens
from paceline.front.api.generation.ahead import expect_sequels
from paceline.front.api.generation.answer import Answer
from paceline.front.api.generation.attempts import Attempt
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.plans import PlannedTurn
from paceline.front.api.generation.shapes import text_of
from paceline.front.api.generation.turns import TurnBody
from paceline.front.api.serving import supervisor_of
from paceline.front.chat.deltas import Delta

Ending = Literal["length", "refusal", "tool_calls", "stop"]

_MOST_ATTEMPTS = 3


class TurnAnswer(Answer):
    def __init__(self, request: Request, body: TurnBody, planned: PlannedTurn) -> None:
        supervisor = supervisor_of(request)
        generate = planned.applied_to(body.to_request((), supervisor.model, supervisor.settings))
        super().__init__(request, body, body.choices_of(generate))
        self.turn, self.is_strict = planned.turn, planned.conversation.is_strict
        self.changes += planned.repairs
        self.unenforced += planned.turn.unenforced
        self._attempts: dict[Choice, Attempt] = defaultdict(lambda: Attempt(planned))
        self._planned = planned

    def conclude(self) -> None:
        """Of several answers, it is not known which will come back."""
        choice, *others = self.choices
        if choice.has_finished and not (others or self.refusal(choice)):
            has_calls = self.ending(choice) == "tool_calls"
            expect_sequels(self._supervisor, self._planned, choice, has_calls=has_calls)

    def deltas(self, choice: Choice, tokens: Iterable[Token], *, last: bool = False) -> list[Delta]:
        """Parses a choice's tokens into deltas. The caller must give each token once, in order."""
        return self._attempts[choice].deltas(text_of(tokens), holds=self._holds(choice), last=last)

    def ending(self, choice: Choice) -> Ending:
        """Returns why the choice ended. Call it only after its last deltas have been taken."""
        attempt = self._attempts[choice]
        if choice.finished.reason is StopReason.LIMIT:
            return "length"
        return "refusal" if attempt.breach else "tool_calls" if attempt.has_calls else "stop"

    def refusal(self, choice: Choice) -> str:
        """Returns the text that stands in for an answer that has broken a strict schema, if this one has."""
        return (
            f"Refused, because {self._attempts[choice].breach}." if self.ending(choice) == "refusal" else ""
        )

    async def _review(self, choice: Choice) -> None:
        """The model is told of its mistake and tries again, so that an agent can go on without its user."""
        attempt, reason = self._attempts[choice], choice.finished.reason
        await attempt.judge(
            text_of(choice.ticket.tokens), self._supervisor, is_cut_off=reason is StopReason.LIMIT
        )
        if not attempt.breach:
            return
        may_retry = reason is StopReason.EOS and self._holds(choice) and not self.turn.expected.is_continued
        if may_retry and attempt.number < _MOST_ATTEMPTS and await self._retry(choice, attempt):
            self.changes.append(f"the model was asked again, because {attempt.breach}")
        else:
            self.changes.append(attempt.breach)

    async def _retry(self, choice: Choice, attempt: Attempt) -> bool:
        """Returns whether it could be started, which a full context or queue prevents."""
        with suppress(PacelineError):
            planned = await PlannedTurn.of(attempt.corrected(), attempt.planned.media, self._supervisor)
            if (
                len((await self._supervisor.ask(CountTokens(planned.prompt))).tokens)
                < self.model.slot_context
            ):
                # With the same noise, it would tend to the same mistake.
                sampling = replace(choice.request.sampling, seed=choice.request.sampling.seed + 1)
                self._restart(choice, replace(planned.applied_to(choice.request), sampling=sampling))
                self._attempts[choice] = Attempt(planned, attempt.number + 1)
                return True
        return False

    def _holds(self, choice: Choice) -> bool:
        """A stream need not wait for a check that its grammar is sure to pass."""
        may_break = self.unenforced or choice.ticket.unenforced or choice.request.stop
        return self.is_strict and bool(may_break or not self.asked.stream)
