"""How a client is expected to go on with a conversation, once it has the answer."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from paceline.front.chat.conversation import Conversation, Message
from paceline.front.chat.deltas import Reply
from paceline.front.chat.probe import QUESTION, said

_ID_LENGTH = 9  # Mistral's templates insist on it.


class Sequel(NamedTuple):
    """A later request. Its prompt is known as far as the first `unknown` in it."""

    conversation: Conversation
    unknown: str


def next_request(conversation: Conversation, reply: Reply) -> Sequel:
    """The answer comes back with the results of its calls, or else with the user's next message."""
    unknown, earlier = _new_text(), conversation.messages
    answer = said("assistant", reply.content)
    if reply.reasoning and _has_reasoning(earlier):
        answer["reasoning_content"] = reply.reasoning
    if not reply.calls:
        return _sequel(conversation, [*_as_finished([*earlier, answer]), said("user", unknown)], unknown)
    ids = [unknown, *(_new_text() for _ in reply.calls[1:])]
    answer["tool_calls"] = [
        {"id": call_id, "type": "function", "function": call._asdict()}
        for call_id, call in zip(ids, reply.calls, strict=True)
    ]
    results = [said("tool", unknown) | {"tool_call_id": call_id} for call_id in ids]
    return _sequel(conversation, [*earlier, answer, *results], unknown)


def after_the_turn(conversation: Conversation) -> Sequel:
    """The turn has ended some time later, and the user has spoken again."""
    unknown = _new_text()
    messages = [*_as_finished(conversation.messages), said("assistant", unknown), QUESTION]
    return _sequel(conversation, messages, unknown)


def _sequel(conversation: Conversation, messages: Sequence[Message], unknown: str) -> Sequel:
    """It needs no grammar."""
    return Sequel(replace(conversation, messages=messages, tool_choice="none", grammar=None), unknown)


def _new_text() -> str:
    """Returns a text that no history has, and that can be a call's id."""
    return secrets.token_hex(_ID_LENGTH)[:_ID_LENGTH]


def _has_reasoning(messages: Sequence[Message]) -> bool:
    """Whether the client has sent back the reasoning of any of these answers. With no answers, it may."""
    answers = [one for one in messages if one["role"] == "assistant"]
    return not answers or any(one.get("reasoning_content") for one in answers)


def _as_finished(messages: Sequence[Message]) -> Sequence[Message]:
    """Some clients send reasoning back only until its turn has ended, as their earlier turns show."""
    last_question = max((at for at, one in enumerate(messages) if one["role"] == "user"), default=0)
    if _has_reasoning(messages[:last_question]):
        return messages
    return [{name: value for name, value in one.items() if name != "reasoning_content"} for one in messages]
