"""What the three chat APIs share: turning a body into a turn, and the turn's tokens into deltas."""

import asyncio
import logging
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

from fastapi import Request
from pydantic import Field, model_validator

from paceline.api.errors import Json
from paceline.api.generation.answer import Answer
from paceline.api.generation.choice import Choice
from paceline.api.generation.fields import GenerationBody
from paceline.api.generation.media import MediaReader, n_media_characters
from paceline.api.generation.parts import without_unread
from paceline.api.generation.shapes import text_of
from paceline.api.serving import supervisor_of, while_connected
from paceline.chat.conversation import Conversation, Tool
from paceline.chat.deltas import CallStart, Delta
from paceline.chat.parser import Parser
from paceline.chat.turn import Turn
from paceline.core.errors import RequestError
from paceline.core.events import StopReason, Token
from paceline.core.requests import CountTokens, MixedPrompt
from paceline.supervisor.supervisor import Supervisor

log = logging.getLogger(__name__)

ToolChoice = Literal["auto", "none", "required"] | Tool

# Claude Code opens its system prompt with this. It changes with each request, so no cache would get past it.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:(?:[ \t]*[\w-]+=[^;\n]*;?)*\s*")


class TurnBody(GenerationBody):
    may_hold_a_history = True

    chat_template_kwargs: Json = Field(default_factory=dict)
    add_generation_prompt: bool | None = None
    continue_final_message: bool | str = False
    parallel_tool_calls: bool | None = None
    reasoning_format: str | None = None
    reasoning_effort: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_extra_params(cls, data: Any) -> Any:
        """Merges in `extra_params`, where llama-server takes its own fields in Messages and Responses."""
        extra = data.get("extra_params") if isinstance(data, dict) else None
        return data | {k: v for k, v in extra.items() if v is not None} if isinstance(extra, dict) else data

    @abstractmethod
    def conversation(self) -> Conversation:
        """Returns the messages, the tools, and whatever else this API spells in its own way."""

    def n_media_characters(self) -> int:
        return n_media_characters(self)

    def conversation_of(
        self,
        messages: Sequence[Json],
        tools: Sequence[Tool],
        tool_choice: ToolChoice,
        left_out: Sequence[str] = (),
    ) -> Conversation:
        """`left_out` names the parts of the request that the model will not see."""
        messages = without_unread(messages, left_out := list(left_out))
        if not messages:
            raise RequestError("there is no message to answer")
        if (first := messages[0])["role"] == "system":
            messages = [{**first, "content": _BILLING_LINE.sub("", first["content"])}, *messages[1:]]
        return Conversation(
            messages,
            tools,
            tool_choice,
            parallel_tool_calls=self.parallel_tool_calls,
            grammar=self.own_grammar(),
            variables={name: value for name, value in self.chat_template_kwargs.items() if value is not None},
            reasoning_format=self.reasoning_format,
            reasoning_effort=self.reasoning_effort or None,
            reasoning_budget=self.reasoning_budget,
            reasoning_budget_message=self.reasoning_budget_message,
            add_generation_prompt=self.add_generation_prompt,
            continue_final_message=self.continue_final_message,
            echo=self.echo,
            is_streamed=self.stream,
            left_out=tuple(dict.fromkeys(left_out)),
        )

    async def _turn(self, supervisor: Supervisor) -> Turn:
        conversation, settings = await asyncio.to_thread(self.conversation), supervisor.settings
        may_call = conversation.tools and conversation.tool_choice != "none"
        if not (conversation.grammar or may_call):  # the flag's grammar would forbid a call
            conversation = replace(conversation, grammar=settings.generation.grammar)
        turn = await supervisor.chats.turn(supervisor.model, conversation)
        if changes := [*(f"{what} was left out" for what in conversation.left_out), *turn.warnings]:
            log.warning("A chat was changed so that it can be answered: %.1000s.", "; ".join(changes))
        return turn

    async def prompted_turn(self, request: Request) -> tuple[Turn, MixedPrompt]:
        """Returns the turn, and its prompt with the media in their places."""
        supervisor = supervisor_of(request)
        media = MediaReader(supervisor, self.owner)
        await while_connected(request, media.mark(self))
        turn = await self._turn(supervisor)
        return turn, media.prompt_of(turn.prompt)

    async def n_input_tokens(self, request: Request) -> int:
        _, prompt = await self.prompted_turn(request)
        return len((await supervisor_of(request).ask(CountTokens(prompt))).tokens)


class TurnAnswer(Answer):
    def __init__(self, supervisor: Supervisor, body: TurnBody, turn: Turn, prompt: MixedPrompt) -> None:
        request = body.to_request(prompt, supervisor.model, supervisor.settings)
        request = replace(
            request,
            grammar=turn.grammar,
            reasoning=turn.reasoning,
            preserved_tokens=turn.preserved_tokens,
            markers=turn.markers,
            ends_with_user=turn.ends_with_user,
        )
        super().__init__(supervisor, body, body.choices_of(request))
        self.turn = turn
        self._parsers: dict[Choice, Parser] = defaultdict(turn.new_parser)
        self._calling: set[Choice] = set()

    def deltas(self, choice: Choice, tokens: Iterable[Token], *, last: bool = False) -> list[Delta]:
        """Parses a choice's tokens into deltas. The caller must give each token once, in order."""
        parser = self._parsers[choice]
        deltas = parser.feed(text_of(tokens))
        deltas += parser.finish() if last else []
        if any(isinstance(delta, CallStart) for delta in deltas):
            self._calling.add(choice)
        return deltas

    def ending(self, choice: Choice) -> Literal["length", "tool_calls", "stop"]:
        """Returns why the choice ended. Call it only after its last deltas have been taken."""
        if choice.finished.reason is StopReason.LIMIT:
            return "length"
        return "tool_calls" if choice in self._calling else "stop"
