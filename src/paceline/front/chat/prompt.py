"""The prompt for the assistant's next turn, or for more of its last one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from paceline.core.errors import RequestError
from paceline.core.schemas.references import Warn
from paceline.core.settings import ChatSettings
from paceline.core.tokens import common_length
from paceline.front.chat.capabilities import KEEPS_REASONING, Capabilities
from paceline.front.chat.conversation import Conversation, Message
from paceline.front.chat.deltas import Content, Delta, Thought
from paceline.front.chat.formats import Thinking
from paceline.front.chat.parser import Expected
from paceline.front.chat.probe import MARK
from paceline.front.chat.repairs import Input, render_repaired
from paceline.front.chat.template import Template, TemplateRefusedError


def continued(settings: ChatSettings, conversation: Conversation) -> Message | None:
    """Returns the last message if the answer is to continue it."""
    last = conversation.messages[-1]
    if conversation.continue_final_message and conversation.add_generation_prompt:
        raise RequestError("'continue_final_message' and 'add_generation_prompt' cannot both be true")
    by_default = settings.prefill_assistant and conversation.add_generation_prompt is not False
    if last["role"] != "assistant" or not (conversation.continue_final_message or by_default):
        return None
    if last.get("tool_calls"):
        raise RequestError("a last message from the assistant cannot be continued if it has tool calls")
    return last


class Prompter:
    def __init__(
        self,
        template: Template,
        capabilities: Capabilities,
        settings: ChatSettings,
        conversation: Conversation,
        warn: Warn,
    ) -> None:
        """The conversation's messages are from `with_calls_read`. `warn` is told of any repair."""
        self._template, self._capabilities, self._warn = template, capabilities, warn
        self._settings, self._conversation = settings, conversation
        self._variables = _variables(settings, conversation, capabilities)

    def begin(self) -> tuple[str, str, Expected]:
        """Returns the prompt, the end of it that belongs to this turn, and how the answer starts."""
        conversation, thinking = self._conversation, self._capabilities.thinking
        last = continued(self._settings, conversation)
        if last and (last["content"] or last.get("reasoning_content")):
            return self._continue_message(last)
        opens = bool(last) or conversation.add_generation_prompt is not False
        messages = conversation.messages[: -1 if last else None] or conversation.messages
        prompt, opening = self._render(messages, opens=opens), self._opening() if opens else ""
        if opens and messages[-1]["role"] == "tool" and self._is_closed(prompt):
            prompt += opening
        if not thinking or _has_ended(thinking, prompt, opening.strip()):
            return prompt, opening, Expected()
        is_thinking = prompt.rstrip().endswith(thinking.start)
        if is_thinking and not self._variables["enable_thinking"]:  # the template cannot turn it off
            return prompt + thinking.end + "\n\n", opening + thinking.end + "\n\n", Expected()
        return prompt, opening, Expected(thinking, is_thinking)

    @property
    def before_questions(self) -> list[str]:
        """What the template writes before a user's message. Llama 3's puts the tools into the first."""
        texts = []
        with suppress(TemplateRefusedError):  # It has taken the real messages, and only forks need this.
            texts.append(self._closed_question)
            texts.append(self._template.render([{"role": "user", "content": MARK}], (), self._variables))
        return [text.partition(MARK)[0] for text in texts]

    def _continue_message(self, last: Message) -> tuple[str, str, Expected]:
        earlier, thinking = self._conversation.messages[:-1], self._capabilities.thinking
        content, reasoning = last["content"], str(last.get("reasoning_content") or "")
        wanted = self._conversation.continue_final_message
        is_thinking = bool(thinking) and (
            wanted == "reasoning_content" or (wanted != "content" and not content)
        )
        echo: list[Delta] = [Thought(reasoning)] * bool(reasoning) + [Content(content)] * (not is_thinking)
        expected = Expected(thinking if is_thinking else None, is_thinking, is_continued=True)
        if thinking and is_thinking:
            prompt = self._render(earlier, opens=True, enable_thinking=True)
            own = ("" if prompt.rstrip().endswith(thinking.start) else thinking.start) + reasoning
            prompt += own
        else:
            prompt, found, _ = self._render([*earlier, {**last, "content": content + MARK}]).rpartition(MARK)
            if not found:
                raise RequestError(
                    "the model's chat template does not show the message that is to be continued"
                )
            own = content
        return prompt, self._opening() + own, replace(expected, echo=echo if self._conversation.echo else ())

    @cached_property
    def _closed_question(self) -> str:
        return self._render([{"role": "user", "content": MARK}])

    def _opening(self) -> str:
        closed, opened = self._closed_question, self._render([{"role": "user", "content": MARK}], opens=True)
        return opened[common_length(closed, opened) :]

    def _is_closed(self, prompt: str) -> bool:
        """Whether the prompt ends with a closed turn.

        Gemma 4's template ends the model's turn after a tool's result, if text came with the call.
        """
        ending = self._closed_question.partition(MARK)[2]
        return bool(ending.strip()) and prompt.endswith(ending)

    def _render(self, messages: Sequence[Message], *, opens: bool = False, **variables: Any) -> str:
        variables = self._variables | variables | {"add_generation_prompt": opens}
        given = Input(list(messages), list(self._conversation.tools), variables, self._capabilities)
        return render_repaired(self._template, given, self._warn)


def _has_ended(thinking: Thinking, prompt: str, opening: str) -> bool:
    """Where reasoning is a turn of its own, it ends as the user's turn does, so the prompt cannot tell."""
    is_a_turn = opening not in ("", thinking.end) and thinking.end.endswith(opening)
    return not is_a_turn and prompt.rstrip().endswith(thinking.end)


def _variables(
    settings: ChatSettings, conversation: Conversation, capabilities: Capabilities
) -> dict[str, Any]:
    preserves = settings.reasoning_preserve is not False
    variables: dict[str, Any] = {
        **{name: keeps == preserves for name, keeps in KEEPS_REASONING.items()},
        "enable_thinking": settings.reasoning is not False,
        **_effort(settings.reasoning_effort, capabilities),
        **settings.template_kwargs,
        **_effort(conversation.reasoning_effort, capabilities),
        **conversation.variables,
    }
    if not isinstance(variables["enable_thinking"], bool):
        raise RequestError("'enable_thinking' must be true or false, without quotation marks")
    return variables


def _effort(level: str | None, capabilities: Capabilities) -> dict[str, Any]:
    if level == "none" and level not in capabilities.efforts:
        return {"enable_thinking": False}
    named = {"reasoning_effort": level, "reasoning_strength": level} if level else {}
    return named | ({"enable_thinking": False} if level == "none" else {})
