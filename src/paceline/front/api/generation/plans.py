"""A conversation's next turn, ready for a worker."""

import asyncio
import logging
from dataclasses import dataclass, replace
from typing import Self

from fastapi import Request

from paceline.core.requests import CountTokens, Generate, MixedPrompt
from paceline.front.api.errors import Json
from paceline.front.api.generation.media import MediaReader
from paceline.front.api.generation.shapes import warnings_field
from paceline.front.api.generation.turns import TurnBody
from paceline.front.api.serving import supervisor_of, while_connected
from paceline.front.chat.conversation import Conversation
from paceline.front.chat.turn import Turn
from paceline.front.supervisor.supervisor import Supervisor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlannedTurn:
    conversation: Conversation
    media: MediaReader  # It holds those whose markers are in the conversation.
    turn: Turn
    prompt: MixedPrompt

    @classmethod
    async def of(cls, conversation: Conversation, media: MediaReader, supervisor: Supervisor) -> Self:
        turn = await supervisor.chats.turn(supervisor.model, conversation)
        return cls(conversation, media, turn, media.prompt_of(turn.prompt))

    @property
    def repairs(self) -> list[str]:
        """How the prompt differs from what the client sent."""
        repairs = [*(f"{what} was left out" for what in self.conversation.left_out), *self.turn.warnings]
        if n_missing := self.media.n_missing_from(self.turn.prompt):
            repairs.append(f"the template leaves out {n_missing} of the images and sounds")
        return repairs

    def applied_to(self, request: Generate) -> Generate:
        ends = self.media.without_markers(self.turn.outline.ends, self.turn.prompt)
        return replace(
            request,
            prompt=self.prompt,
            grammar=self.turn.grammar,
            reasoning=self.turn.reasoning,
            preserved_tokens=self.turn.preserved_tokens,
            markers=self.turn.markers,
            forks=self.media.without_markers(self.turn.forks, self.turn.prompt),
            outline=self.turn.outline._replace(ends=ends),
        )


async def plan(request: Request, body: TurnBody) -> PlannedTurn:
    """Reads the body's media, and has its template rendered."""
    supervisor = supervisor_of(request)
    media = MediaReader(supervisor, body.owner)
    await while_connected(request, media.mark(body))
    conversation = await asyncio.to_thread(body.conversation)
    may_call = conversation.tools and conversation.tool_choice != "none"
    if not (conversation.grammar or may_call):  # the flag's grammar would forbid a call
        conversation = replace(conversation, grammar=supervisor.settings.generation.grammar)
    planned = await PlannedTurn.of(conversation, media, supervisor)
    if repairs := planned.repairs:
        log.warning("A chat was changed so that it can be answered: %.1000s.", "; ".join(repairs))
    return planned


async def count_tokens(request: Request, body: TurnBody) -> Json:
    """Returns the fields of a reply that counts the prompt's tokens."""
    supervisor, planned = supervisor_of(request), await plan(request, body)
    owner = body.owner if body.uses_cache(supervisor.settings) else None
    counted = await supervisor.ask(CountTokens(planned.prompt, owner))
    return {"input_tokens": len(counted.tokens), **warnings_field([*body.warnings, *planned.repairs])}
