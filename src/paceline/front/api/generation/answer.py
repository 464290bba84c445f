"""A generating request while it runs: its choices with their tickets, and what the client must be told."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress

from fastapi import Request

from paceline.core import limits
from paceline.core.errors import ComputeError, PacelineError, RequestError
from paceline.core.events import Failed, Finished, StopReason
from paceline.core.requests import Generate
from paceline.front.api.errors import Json
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.fields import GenerationBody
from paceline.front.api.generation.reply_size import within_limit
from paceline.front.api.generation.shapes import text_of, warnings_field
from paceline.front.api.serving import resources_of, supervisor_of


class Answer:
    """Whatever of it still runs when the HTTP request ends is cancelled."""

    def __init__(self, request: Request, body: GenerationBody, requests: Sequence[Generate]) -> None:
        if (grammar := requests[0].grammar) and len(grammar.source) > limits.GRAMMAR_CHARACTERS:
            raise RequestError(
                f"the grammar, schema or tools pass the limit of {limits.GRAMMAR_CHARACTERS} characters"
            )
        self._supervisor, self._resources = supervisor_of(request), resources_of(request)
        self.model, self.settings, self.asked = self._supervisor.model, self._supervisor.settings, body
        self._requests = requests
        self.choices: list[Choice] = []
        self.is_strict = body.has_strict_schema() and not (grammar and grammar.triggers)
        # What the client is to be warned of, besides `unenforced`.
        self.changes = [*body.warnings, *body.skipped(self.model.n_vocab)]
        self.unenforced: list[str] = []  # the parts of schemas that the grammar was not given
        self._changed = asyncio.Event()
        self._breach: PacelineError | None = None

    async def submit(self) -> None:
        """The worker gets the choices one by one, so that others can come between and a refusal ends all."""
        requests = await within_limit(self._requests, self._supervisor, is_streamed=self.asked.stream)
        for index, request in enumerate(requests):
            place = index - 1 if request.choice else index - self.asked.n_choices
            leader = self.choices[place].ticket if index else None
            ticket = self._resources.enter_context(self._supervisor.submit(request, self._changed, leader))
            ticket.n_siblings = len(requests) - 1
            self.choices.append(Choice(index, ticket, needs_review=self.is_strict))

    async def wait(self, seconds: float | None = None) -> None:
        """Waits until any ticket changes, or until `seconds` have passed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        self._changed.clear()

    @property
    def failure(self) -> PacelineError | None:
        outcomes = (choice.ticket.outcome for choice in self.choices)
        return next((outcome.error for outcome in outcomes if isinstance(outcome, Failed)), self._breach)

    def warnings(self) -> Json:
        """Returns the reply's field for all that is known so far to differ from what was asked."""
        parts = dict.fromkeys([*self.unenforced, *self.choices[0].ticket.unenforced])
        loosened = (
            [f"the grammar does not enforce these parts of a schema: {', '.join(parts)}"] if parts else []
        )
        return warnings_field([*loosened, *self.changes])

    async def review_due_choices(self) -> None:
        for choice in self.choices:
            ticket = choice.ticket
            is_due = choice.needs_review and isinstance(ticket.outcome, Finished)
            if is_due and not (self.asked.stream and ticket.unread_tokens):
                await self._review(choice)
                choice.needs_review = choice.ticket is not ticket or bool(self._breach)
                self._changed.set()

    def conclude(self) -> None:
        """Call it once the reply has been sent, or the client has left."""

    async def _review(self, choice: Choice) -> None:
        """Checks a choice whose tokens have all come against the request's strict schemas."""
        request, text = choice.request, text_of(choice.ticket.tokens)
        if (reasoning := request.reasoning) and (reasoning.is_open or text.startswith(reasoning.start)):
            text = text.partition(reasoning.end)[2]
        if request.grammar and choice.finished.reason is not StopReason.LIMIT:
            how = await self._supervisor.chats.breach_of(text, json.loads(request.grammar.source))
            if how:
                self._breach = ComputeError(f"the answer breaks its strict schema: {how}")

    def _restart(self, choice: Choice, request: Generate) -> None:
        """Has a choice that is being reviewed go on with another request's tokens."""
        ticket = self._resources.enter_context(self._supervisor.submit(request, self._changed))
        ticket.n_siblings, choice.ticket = choice.ticket.n_siblings, ticket
