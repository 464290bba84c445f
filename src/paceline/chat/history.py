"""Adapting a conversation's messages to what its template can show."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from paceline.chat.arguments import to_json
from paceline.chat.capabilities import Capabilities
from paceline.chat.conversation import Message, Tool
from paceline.chat.formats import GENERIC
from paceline.chat.harmony import HARMONY
from paceline.core.errors import RequestError

Editable = dict[str, Any]


def adapt_messages(
    messages: Sequence[Message], tools: Sequence[Tool], capabilities: Capabilities
) -> list[Editable]:
    """Returns messages that the template can show. If it cannot show tools, a system message lists them."""
    adapted = list(_with_calls_read(messages, capabilities))
    if tools and not (capabilities.tools and capabilities.calls):
        at = int(adapted[0]["role"] in ("system", "developer"))
        adapted.insert(at, {"role": "system", "content": _instructions(tools, capabilities)})
    adapted = _with_known_roles(adapted, capabilities)
    for message in adapted:
        if capabilities.calls is HARMONY and (reasoning := message.get("reasoning_content")):
            message["thinking"] = reasoning
            if message.get("tool_calls"):  # the template takes reasoning or content, not both
                message["content"] = ""
        text = {"type": "text", "text": message["content"]}
        if capabilities.thinking_parts and (reasoning := message.get("reasoning_content")):
            message["content"] = [{"type": "thinking", "thinking": reasoning}, text]
        elif not capabilities.string_content:
            message["content"] = [text]
    return adapted


def _with_calls_read(messages: Iterable[Message], capabilities: Capabilities) -> Iterator[Editable]:
    names: dict[str, str] = {}
    for message in map(dict, messages):
        if not isinstance(made := message.pop("tool_calls", []), list):
            raise RequestError("a message's 'tool_calls' must be a list")
        calls = list(map(_read_call, made))
        names |= {str(call.get("id")): call["function"]["name"] for call in calls}
        if message["role"] == "tool" and (name := names.get(str(message.get("tool_call_id")))):
            message.setdefault("name", name)
        if calls and not capabilities.calls:
            written = (f"<tool_call>\n{to_json(call['function'])}\n</tool_call>" for call in calls)
            message["content"] = "\n".join(filter(None, (message["content"], *written)))
        elif calls:
            for call in () if capabilities.object_arguments else calls:
                call["function"]["arguments"] = to_json(call["function"]["arguments"])
            message["tool_calls"] = calls
        yield message


def _read_call(call: Any) -> Editable:
    match call:
        case {"function": {"name": str(name), **rest}}:
            arguments = rest.get("arguments") or {}
        case _:
            raise RequestError("each of a message's 'tool_calls' needs a 'function' with a 'name'")
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError) as error:
        raise RequestError(f"the arguments of an earlier call of '{name}' are not JSON: {error}") from None
    if not isinstance(arguments := {} if arguments is None else arguments, dict):
        raise RequestError(f"the arguments of an earlier call of '{name}' are not a JSON object")
    return {"type": "function", **call, "function": {"name": name, "arguments": arguments}}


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
        if role == "tool" and not capabilities.calls:
            content, is_moved = f"<tool_response>\n{content}\n</tool_response>", True
        role = "user" if is_moved else role
        if known and (
            opens if role == "system" else role == known[-1]["role"] == "user" and (is_moved or was_moved)
        ):
            known[-1]["content"] += "\n\n" + content
        else:
            known.append(message | {"role": role, "content": content})
        was_moved = is_moved
    return known


def _instructions(tools: Sequence[Tool], capabilities: Capabilities) -> str:
    listed = "\n".join(to_json(tool.as_json()["function"]) for tool in tools)
    example = (capabilities.calls or GENERIC).write("TOOL_NAME", "PARAMETER", "VALUE")
    advice = "Write a call like this, and then wait for its result:"
    return f"You can call these tools:\n{listed}\n\n{advice}\n{example}"
