"""A conversation's messages, made into ones that its template can show."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from paceline.chat.abilities import Abilities
from paceline.chat.arguments import to_json
from paceline.chat.conversation import Message, Tool
from paceline.chat.formats import GENERIC
from paceline.chat.harmony import HARMONY
from paceline.core.errors import RequestError

Editable = dict[str, Any]


def suited(messages: Sequence[Message], tools: Sequence[Tool], abilities: Abilities) -> list[Editable]:
    """Where the template cannot show the tools, the system message describes them."""
    suiting = list(_with_calls_read(messages, abilities))
    if tools and not (abilities.tools and abilities.calls):
        at = int(suiting[0]["role"] in ("system", "developer"))
        suiting.insert(at, {"role": "system", "content": _instructions(tools, abilities)})
    suiting = _with_known_roles(suiting, abilities)
    for message in suiting:
        if abilities.calls is HARMONY and (reasoning := message.get("reasoning_content")):
            message["thinking"] = reasoning
            if message.get("tool_calls"):  # the template takes one or the other
                message["content"] = ""
        text = {"type": "text", "text": message["content"]}
        if abilities.thinking_parts and (reasoning := message.get("reasoning_content")):
            message["content"] = [{"type": "thinking", "thinking": reasoning}, text]
        elif not abilities.string_content:
            message["content"] = [text]
    return suiting


def _with_calls_read(messages: Iterable[Message], abilities: Abilities) -> Iterator[Editable]:
    names: dict[str, str] = {}
    for message in map(dict, messages):
        if not isinstance(made := message.pop("tool_calls", []), list):
            raise RequestError("a message's 'tool_calls' must be a list")
        calls = list(map(_read_call, made))
        names |= {str(call.get("id")): call["function"]["name"] for call in calls}
        if message["role"] == "tool" and (name := names.get(str(message.get("tool_call_id")))):
            message.setdefault("name", name)
        if calls and not abilities.calls:
            written = (f"<tool_call>\n{to_json(call['function'])}\n</tool_call>" for call in calls)
            message["content"] = "\n".join(filter(None, (message["content"], *written)))
        elif calls:
            for call in () if abilities.object_arguments else calls:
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


def _with_known_roles(messages: Iterable[Editable], abilities: Abilities) -> list[Editable]:
    """What has no role of its own is the user's, in its place, so that the prompt before it is unchanged."""
    known: list[Editable] = []
    was_moved = False
    for message in messages:
        role, content = message["role"], message["content"]
        if role == "developer" and (known or not abilities.developer_role):
            role = "system"
        opens = all(one["role"] in ("system", "developer") for one in known[:2])
        is_moved = role == "system" and not (abilities.system_role if opens else abilities.late_system)
        if role == "tool" and not abilities.calls:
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


def _instructions(tools: Sequence[Tool], abilities: Abilities) -> str:
    listed = "\n".join(to_json(tool.as_json()["function"]) for tool in tools)
    example = (abilities.calls or GENERIC).write("TOOL_NAME", "PARAMETER", "VALUE")
    advice = "Write a call like this, and then wait for its result:"
    return f"You can call these tools:\n{listed}\n\n{advice}\n{example}"
