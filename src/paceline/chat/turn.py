"""From a conversation to the assistant's next turn in it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from paceline.chat.conversation import Conversation
from paceline.chat.parser import Parser
from paceline.chat.template import render, template_source
from paceline.core.errors import NotSupportedError
from paceline.core.events import ModelInfo
from paceline.core.requests import Grammar, Reasoning
from paceline.core.settings import Settings


@dataclass(frozen=True)
class Turn:
    """The fields are for `Generate`, where `grammar` replaces the request's own and `stop` adds to it."""

    prompt: str
    new_parser: Callable[[], Parser]
    grammar: Grammar | None = None
    reasoning: Reasoning | None = None
    stop: tuple[str, ...] = ()
    preserved_tokens: tuple[str, ...] = ()
    format_name: str = "Content-only"
    generation_prompt: str = ""  # the end of `prompt` that belongs to this turn


async def prepare(model: ModelInfo, settings: Settings, conversation: Conversation) -> Turn:
    if conversation.tools:
        raise NotSupportedError("tools are not supported")
    opens = conversation.add_generation_prompt is not False
    if conversation.messages[-1]["role"] == "assistant" and (opens or conversation.continue_final_message):
        raise NotSupportedError("continuing a last message from the assistant is not supported")
    variables = {**settings.chat_template_kwargs, **conversation.variables, "add_generation_prompt": opens}
    return Turn(render(model, conversation.messages, variables), Parser, conversation.grammar)


async def describe_template(model: ModelInfo, settings: Settings) -> dict[str, Any]:
    """The fields of `/props` that concern the template."""
    return {"chat_template": template_source(model), "chat_template_caps": {}}
