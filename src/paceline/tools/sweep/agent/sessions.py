"""Files of recorded sessions: JSON lines that hold either whole requests, or one message each."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from paceline.core.errors import UsageError
from paceline.tools.sweep.prompts import json_of, read_lines

Json = dict[str, Any]
_DAY_S = 86_400


@dataclass(frozen=True)
class Exchange:
    """A chat completion's body, and the assistant's message that answered it."""

    body: Json
    reply: Json


@dataclass(frozen=True)
class Turn:
    """The requests that are sent at once, after a pause."""

    exchanges: list[Exchange]
    pause_s: float = 0


@dataclass(frozen=True)
class Session:
    name: str
    turns: Sequence[Turn]


def text_in(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(str(part.get("text", "")) for part in content)


def reasoning_in(message: Json) -> str:
    return str(message.get("reasoning_content") or message.get("reasoning") or "")


def calls_in(message: Json) -> list[Json]:
    return message.get("tool_calls") or []


class _Function(BaseModel):
    name: str
    arguments: str | Json = ""


class _Call(BaseModel):
    id: str = ""
    type: str = "function"
    function: _Function


class _Said(BaseModel):
    content: str | list[Json] | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None


class _Message(_Said):
    model_config = ConfigDict(extra="allow")

    role: str


class _Body(BaseModel):
    """The fields that shape a prompt. The replay sets the others."""

    messages: list[_Message] = Field(min_length=1)
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None
    chat_template_kwargs: Json | None = None
    reasoning_effort: str | None = None


class _Line(BaseModel):
    conversation_id: str | int = ""
    delay_seconds: float | None = Field(None, ge=0, le=_DAY_S)


class _RequestLine(_Line):
    request: _Body
    reply: _Message
    with_previous: bool = False


class _Result(BaseModel):
    tool_call_id: str = ""
    content: str | list[Json]


class _MessageLine(_Line, _Said):
    role: Literal["user", "assistant", "tool"]
    system: str | None = None
    tools: list[Json] | None = None
    tool_results: list[_Result] | None = None

    @model_validator(mode="after")
    def _has_text(self) -> Self:
        if self.role == "tool" and not self.tool_results:
            raise ValueError("a tool's line needs 'tool_results'")
        if self.role == "user" and self.content is None:
            raise ValueError("a user's line needs 'content'")
        return self

    def messages(self) -> list[Json]:
        if self.tool_results:
            return [{"role": "tool", **result.model_dump()} for result in self.tool_results]
        return [{"content": ""} | self.model_dump(include={"role", *_Said.model_fields}, exclude_none=True)]


def read_sessions(path: Path) -> list[Session]:
    """Lines with the same `conversation_id` are one session, in the file's order."""
    by_name = defaultdict(list)
    for number, text in read_lines(path):
        line = _line_of(text, f"{path}, line {number}")
        by_name[str(line.conversation_id) or path.stem].append(line)
    sessions = [Session(name, _turns(lines)) for name, lines in by_name.items()]
    if not any(session.turns for session in sessions):
        raise UsageError(f"{path} has no session in which the assistant answers")
    return [session for session in sessions if session.turns]


def _line_of(text: str, where: str) -> _RequestLine | _MessageLine:
    if not isinstance(record := json_of(text, where), dict) or record.keys().isdisjoint({"request", "role"}):
        raise UsageError(f"{where} needs 'request' and 'reply', or a message's 'role'")
    try:
        return (_RequestLine if "request" in record else _MessageLine).model_validate(record)
    except ValidationError as error:
        first = error.errors()[0]
        place, cause = ".".join(map(str, first["loc"])), re.sub("^Value error, ", "", first["msg"])
        raise UsageError(": ".join(filter(None, (where, place, cause)))) from None


def _turns(lines: Sequence[_RequestLine | _MessageLine]) -> list[Turn]:
    turns: list[Turn] = []
    for exchange, pause_s, joins in _exchanges(lines):
        if joins and turns:
            turns[-1].exchanges.append(exchange)
        else:
            turns.append(Turn([exchange], pause_s))
    return turns


def _exchanges(lines: Sequence[_RequestLine | _MessageLine]) -> Iterator[tuple[Exchange, float, bool]]:
    """Yields each with the pause before it, and whether it goes with the previous one."""
    history, tools, pause_s = list[Json](), Json(), 0.0
    for line in lines:
        pause_s += line.delay_seconds or 0
        if isinstance(line, _RequestLine):
            body, reply = (part.model_dump(exclude_none=True) for part in (line.request, line.reply))
            for message in body["messages"]:
                message.setdefault("content", "")
            yield Exchange(body, reply), pause_s, line.with_previous
            pause_s = 0
            continue
        history += [{"role": "system", "content": line.system}] if line.system and not history else []
        tools = {"tools": line.tools} if line.tools else tools
        said = line.messages()
        if line.role == "assistant" and history:
            yield Exchange({"messages": [*history], **tools}, said[0]), pause_s, False
            pause_s = 0
        history += said
