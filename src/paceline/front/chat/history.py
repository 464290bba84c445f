"""Adapting a conversation's messages to what its template can show."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from pydantic_core import from_json

from paceline.core.errors import RequestError
from paceline.core.schemas.references import Warn
from paceline.front.chat.arguments import to_json
from paceline.front.chat.capabilities import Calling, Capabilities
from paceline.front.chat.conversation import Message, Tool
from paceline.front.chat.harmony import HARMONY
from paceline.front.chat.wildcards import example_of

Editable = dict[str, Any]

_MOST_LEVELS = 32  # of a call's arguments. Templates write them by recursion, which has its limit.
# Agents add these in the user's name: Claude Code, Cursor, and Cline and its kin.
_REMINDER = re.compile(r"\s*<(system[-_]reminder|environment_details)>.*?</\1>", re.DOTALL)


def with_calls_read(messages: Iterable[Message], warn: Warn) -> Iterator[Message]:
    """Gives each call an object for its arguments, and each result the name of its tool."""
    names: dict[str, str] = {}
    for message in map(dict, messages):
        made = message.pop("tool_calls", None) or []
        if not isinstance(made, list):
            raise RequestError("a message's 'tool_calls' must be a list")
        calls = [_read_call(call, warn) for call in made]
        names |= {str(call.get("id")): call["function"]["name"] for call in calls}
        if message["role"] == "tool" and (name := names.get(str(message.get("tool_call_id")))):
            message.setdefault("name", name)
        yield message | ({"tool_calls": calls} if calls else {})


def with_last_calls_answered(messages: Sequence[Message], warn: Warn) -> list[Message]:
    """An agent that was interrupted during a call may resume with no result for it."""
    calls = messages[-1].get("tool_calls", ()) if messages[-1]["role"] == "assistant" else ()
    if calls:
        warn("the last message's calls have no results, so the model was told that these are missing")
    return [*messages, *map(missing_result, calls)]


def missing_result(call: Message) -> Message:
    text = "Error: this call has no result. It may not have been run."
    return {"role": "tool", "content": text, "tool_call_id": call.get("id"), "name": call["function"]["name"]}


def with_notes_placed(messages: Iterable[Message], capabilities: Capabilities) -> list[Message]:
    """Puts the notes that come among a call's results after them, or into the last of them.

    A note must not pass for a question, since many templates drop all reasoning before the last question.
    """
    placed: list[Message] = []
    for _, run in groupby(messages, lambda message: message["role"] == "tool" or _is_note(message)):
        group = list(run)
        results = [one for one in group if one["role"] == "tool"]
        notes = [one for one in group if _is_note(one)]
        if not results:
            placed += group
        elif capabilities.system_after_results and all(one["role"] != "user" for one in notes):
            placed += results + notes
        else:
            *others, last = results
            placed += *others, {**last, "content": _joined(*(one["content"] for one in (last, *notes)))}
    return placed


def adapt_messages(
    messages: Sequence[Message], tools: Sequence[Tool], capabilities: Capabilities
) -> list[Editable]:
    """Takes messages from `with_calls_read`. If the template is not given the tools, a message lists them."""
    adapted = [_with_calls_shown(dict(message), capabilities.calling) for message in messages]
    if tools and not capabilities.lists_tools:
        at = int(adapted[0]["role"] in ("system", "developer"))
        adapted.insert(at, {"role": "system", "content": _instructions(tools, capabilities.calling)})
    adapted = _with_known_roles(adapted, capabilities)
    for message in adapted:
        if reasoning := message.get("reasoning_content"):
            if capabilities.calling.format is HARMONY and message.get("tool_calls"):
                # The template takes reasoning or content, not both, and shows either as reasoning.
                reasoning, message["content"] = _joined(*filter(None, (reasoning, message["content"]))), ""
            message[capabilities.reasoning_field] = reasoning
        text = {"type": "text", "text": message["content"]}
        if capabilities.calling.null_content and message.get("tool_calls"):
            message["content"] = None
        elif capabilities.thinking_parts and reasoning:
            message["content"] = [{"type": "thinking", "thinking": reasoning}, text]
        elif not capabilities.string_content:
            message["content"] = [text]
    return adapted


def result_as_text(content: str) -> str:
    return f"<tool_response>\n{content}\n</tool_response>"


def _read_call(call: Any, warn: Warn) -> Editable:
    match call:
        case {"function": {"name": str(name), **rest}}:
            arguments = rest.get("arguments") or {}
        case {"custom": {"name": str(name), **rest}}:
            arguments = {"input": rest.get("input", "")}
        case _:
            warn("an earlier call has no name, so it is shown as one of 'unknown'")
            call, name, arguments = call if isinstance(call, dict) else {}, "unknown", {}
    problem = ""
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError):
            problem = "are not whole JSON, so only what can be read of them is shown"
            arguments = _start_of(arguments)
    if not isinstance(arguments := {} if arguments is None else arguments, dict):
        problem = "are not an object, so they are shown as its 'input'"
        arguments = {"input": arguments}
    if _is_deeper(arguments, _MOST_LEVELS):
        problem = f"are nested over {_MOST_LEVELS} deep, so they are shown as text"
        arguments = {name: to_json(value) for name, value in arguments.items()}
    if problem:
        warn(f"an earlier call's arguments {problem}")
    return {**call, "type": "function", "function": {"name": name, "arguments": arguments}}


def _is_deeper(value: object, n_levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return n_levels == 0 or any(_is_deeper(item, n_levels - 1) for item in items)


def _start_of(arguments: str) -> object:
    """Closes JSON that was cut off. Any other text stays as it is."""
    with suppress(ValueError, TypeError):
        return from_json(arguments, allow_partial="trailing-strings")
    return arguments.strip() or None


def _with_calls_shown(message: Editable, calling: Calling) -> Editable:
    functions = [call["function"] for call in message.get("tool_calls", ())]
    if functions and not calling.is_shown:
        written = (example_of(calling.format.write(one["name"], one["arguments"])) for one in functions)
        message["content"] = "\n".join(filter(None, (message["content"], *written)))
        del message["tool_calls"]
    elif functions and not calling.object_arguments:
        message["tool_calls"] = [
            call | {"function": one | {"arguments": to_json(one["arguments"])}}
            for call, one in zip(message["tool_calls"], functions, strict=True)
        ]
    return message


def _is_note(message: Message) -> bool:
    """Whether it is the system's, or has only an agent's reminders."""
    if message["role"] != "user":
        return message["role"] in ("system", "developer")
    text, end = message["content"], 0
    while reminder := _REMINDER.match(text, end):
        end = reminder.end()
    return end > 0 and not text[end:].strip()


def _joined(*texts: str) -> str:
    return "\n\n".join(texts)


def _with_known_roles(messages: Iterable[Editable], capabilities: Capabilities) -> list[Editable]:
    """Turns each message whose role the template lacks into a user's message.

    The message keeps its place, so that the prompt before it is unchanged.
    """
    known: list[Editable] = []
    was_moved = False
    for message in messages:
        role, content = message["role"], message["content"]
        if role == "developer" and (known or not capabilities.developer_role):
            role = "system"
        opens = all(one["role"] in ("system", "developer") for one in known[:2])
        is_moved = role == "system" and not (capabilities.system_role if opens else capabilities.late_system)
        if role == "tool" and capabilities.calling.why_generic:
            content, is_moved = result_as_text(content), True
        role = "user" if is_moved else role
        if known and (
            opens if role == "system" else role == known[-1]["role"] == "user" and (is_moved or was_moved)
        ):
            known[-1] = message | known[-1] | {"content": _joined(known[-1]["content"], content)}
        else:
            known.append(message | {"role": role, "content": content})
        was_moved = is_moved
    return known


def _instructions(tools: Sequence[Tool], calling: Calling) -> str:
    listed = "\n".join(to_json(tool.as_json()["function"]) for tool in tools)
    example = example_of(calling.format.write("TOOL_NAME", {"PARAMETER": "VALUE"}))
    advice = "Write a call like this, and then wait for its result:"
    return f"You can call these tools:\n{listed}\n\n{advice}\n{example}"
