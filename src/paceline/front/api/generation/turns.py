"""What the bodies of the three chat APIs share: becoming a conversation."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field, model_validator

from paceline.core.errors import RequestError
from paceline.core.schemas.order import in_usual_order
from paceline.front.api.errors import Json
from paceline.front.api.generation.fields import GenerationBody
from paceline.front.api.generation.media import n_media_characters
from paceline.front.api.generation.parts import without_unread
from paceline.front.chat.conversation import Conversation, Tool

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
        left_out = list(left_out)
        messages = without_unread(messages, left_out)
        if not messages:
            raise RequestError("there is no message to answer")
        if (first := messages[0])["role"] == "system":
            messages = [{**first, "content": _BILLING_LINE.sub("", first["content"])}, *messages[1:]]
        return Conversation(
            messages,
            [replace(tool, parameters=in_usual_order(tool.parameters)) for tool in tools],
            tool_choice,
            parallel_tool_calls=self.parallel_tool_calls,
            grammar=self.own_grammar(),
            is_grammar_strict=self.has_strict_schema(),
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
