"""Rendering one model's chat template, in the sandbox or in the worker."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from paceline.core.errors import PacelineError, RequestError
from paceline.core.events import ModelInfo
from paceline.core.requests import ApplyTemplate
from paceline.core.settings import ChatSettings
from paceline.front.chat.capabilities import Description, describe
from paceline.front.chat.conversation import Conversation
from paceline.front.chat.deltas import Content
from paceline.front.chat.parser import Expected
from paceline.front.chat.preserving import CANNOT_PRESERVE, describe_preserving
from paceline.front.chat.prompt import continued
from paceline.front.chat.sandbox import Sandbox, Sandboxes
from paceline.front.chat.template import CHATML, Template
from paceline.front.chat.turn import Turn, plan_turn

log = logging.getLogger(__name__)


class ChatRenderer:
    """Turns conversations into prompts. `apply` has the worker use one of libllama's own templates."""

    def __init__(self, settings: ChatSettings, apply: Callable[[ApplyTemplate], Awaitable[str]]) -> None:
        self._settings, self._apply = settings, apply
        self._sandbox = Sandboxes()
        self._descriptions: dict[Template, Description] = {}
        self._describing = asyncio.Lock()
        self._announcing: asyncio.Task[Description] | None = None

    async def turn(self, model: ModelInfo, conversation: Conversation) -> Turn:
        """Plans the next turn. A BOS that the tokenizer adds is left out, so that it does not come twice."""
        if model.has_built_in_template:
            return await self._plain_turn(conversation)
        turn = await self._sandbox.run(partial(plan_turn, _template(model), self._settings, conversation))
        return turn.without_prefix(model.bos_text) if model.adds_bos else turn

    async def breach_of(self, text: str, schema: Mapping[str, Any]) -> str:
        """Says how JSON breaks a schema, if it does. What cannot be checked does not pass."""
        try:
            return await self._sandbox.run(partial(_breach_of, text, schema))
        except RequestError:
            return "it takes too long to check"

    async def describe(self, model: ModelInfo) -> Description:
        """Describes the template, and logs that the first time. No process stays behind."""
        template = Template(CHATML) if model.has_built_in_template else _template(model)
        task = partial(describe_preserving if self._settings.reasoning_preserve else describe, template)
        async with self._describing, aclosing(Sandbox()) as sandbox:
            if template not in self._descriptions:
                try:
                    found = await sandbox.run(task)
                except PacelineError as error:
                    found = Description({}, problem=f"Chats will be refused: {error}.")
                if found.problem:
                    log.warning("%s", found.problem)
                else:
                    log.info("The format of tool calls: %s", found.tool_format)
                self._descriptions[template] = found
        return self._descriptions[template]

    def announce(self, model: ModelInfo) -> None:
        """Has the template described in the background, for the log's sake."""
        if model.has_built_in_template:
            if self._settings.reasoning_preserve:
                log.warning("%s", CANNOT_PRESERVE)
        elif _template(model) not in self._descriptions and not self._describing.locked():
            self._announcing = asyncio.create_task(self.describe(model))

    async def aclose(self) -> None:
        if self._announcing:
            self._announcing.cancel()
            await asyncio.wait([self._announcing])
        await self._sandbox.aclose()

    async def _plain_turn(self, conversation: Conversation) -> Turn:
        if conversation.tools:
            raise RequestError(
                "tools need a Jinja template, and this server was started with one of libllama's"
            )
        last = continued(self._settings, conversation)
        messages = tuple(
            ("system" if message["role"] == "developer" else message["role"], message["content"])
            for message in conversation.messages[: -1 if last else None]
        )
        written = last["content"] if last else ""
        prompt = await self._apply(
            ApplyTemplate(messages, bool(last) or conversation.add_generation_prompt is not False)
        )
        grammar = conversation.grammar and replace(conversation.grammar, written=written)
        return Turn(
            prompt + written,
            Expected(echo=[Content(written)] * bool(written and conversation.echo)),
            grammar=grammar,
        )


def _breach_of(text: str, schema: Mapping[str, Any]) -> str:
    from paceline.core.schemas.checking import (
        breach_of,  # It is slow to import, and only the sandbox needs it.
    )

    return breach_of(text, schema)


def _template(model: ModelInfo) -> Template:
    return Template(model.chat_template or CHATML, model.bos_text, model.eos_text)
