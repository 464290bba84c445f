"""A conversation's next turn, ready for a worker."""

from dataclasses import dataclass, replace
from typing import Self

from paceline.core.requests import Generate, MixedPrompt
from paceline.front.api.generation.media import MediaReader
from paceline.front.chat.conversation import Conversation
from paceline.front.chat.turn import Turn
from paceline.front.supervisor.supervisor import Supervisor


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
