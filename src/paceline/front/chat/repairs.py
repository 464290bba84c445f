"""Changes that make a conversation acceptable to a template that has thrown on it.

An agent sends its whole history again with each request, so one that is refused once is refused for ever.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from paceline.core.schemas.references import Warn
from paceline.core.schemas.walk import Schema, with_children
from paceline.front.chat.capabilities import EFFORTS, Calling, Capabilities
from paceline.front.chat.conversation import Message, Tool
from paceline.front.chat.history import adapt_messages
from paceline.front.chat.template import Template, TemplateRefusedError
from paceline.front.chat.translation import LANGUAGE_FIELDS

_EFFORT_NAMES = ("reasoning_effort", "reasoning_strength")
_ID_LENGTH = 9
_CONTROL_TOKEN = re.compile(r"<\|\w+\|>")
_SHOWN_KEYWORDS = ("type", "description", "properties", "required", "items", "enum")


class Input(NamedTuple):
    """All that a prompt is rendered from."""

    messages: Sequence[Message]
    tools: Sequence[Tool]
    variables: dict[str, Any]
    capabilities: Capabilities


class _Repair(NamedTuple):
    change: Callable[[Input], Input]
    warning: str = ""  # none if the model is told the same as before


def render_repaired(template: Template, given: Input, warn: Warn) -> str:
    """Renders with as few repairs as it takes. If none help, the template's first complaint is raised."""

    def attempt(changed: Input) -> str | None:
        with suppress(TemplateRefusedError):
            return _render(template, changed)
        return None

    try:
        return _render(template, given)
    except TemplateRefusedError:
        used, so_far = list[_Repair](), given
        for repair in _REPAIRS:
            if (changed := repair.change(so_far)) == so_far:
                continue
            used, so_far = [*used, repair], changed
            prompt = attempt(so_far)
            if prompt is not None:
                break
        else:
            raise
    for repair in used[:-1]:
        fewer = [one for one in used if one is not repair]
        without = attempt(_changed(given, fewer))
        if without is not None:
            prompt, used = without, fewer
    for repair in filter(lambda repair: repair.warning, used):
        warn(repair.warning)
    return prompt


def _changed(given: Input, repairs: Sequence[_Repair]) -> Input:
    for repair in repairs:
        given = repair.change(given)
    return given


def _render(template: Template, given: Input) -> str:
    messages, tools, variables, capabilities = given
    shown = tools if capabilities.lists_tools else ()
    return template.render(adapt_messages(messages, tools, capabilities), shown, variables)


def _nearest_effort(given: Input) -> Input:
    """Of two levels that are equally near it takes the higher, and for an unknown one the template's own."""
    level, accepted = given.variables.get("reasoning_effort"), given.capabilities.efforts
    if level is None or level in accepted:
        return given
    variables = {name: value for name, value in given.variables.items() if name not in _EFFORT_NAMES}
    if accepted and level in EFFORTS:
        nearest = min(accepted[::-1], key=lambda one: abs(EFFORTS.index(one) - EFFORTS.index(level)))
        variables |= dict.fromkeys(_EFFORT_NAMES, nearest)
    return given._replace(variables=variables)


def _short_ids(given: Input) -> Input:
    def short(call_id: object) -> str:
        return hashlib.sha256(ascii(call_id).encode()).hexdigest()[:_ID_LENGTH]

    def changed(message: Message) -> Message:
        if calls := message.get("tool_calls"):
            return {**message, "tool_calls": [{**call, "id": short(call.get("id"))} for call in calls]}
        is_result = message["role"] == "tool"
        return {**message, "tool_call_id": short(message.get("tool_call_id"))} if is_result else message

    return given._replace(messages=[changed(message) for message in given.messages])


def _empty_reasoning(given: Input) -> Input:
    messages = [
        {"reasoning_content": "", **one} if one["role"] == "assistant" else one for one in given.messages
    ]
    return given._replace(messages=messages)


def _merged(given: Input) -> Input:
    messages: list[Message] = []
    for role, group in groupby(given.messages, lambda message: message["role"]):
        run = list(group)
        if role == "tool" or len(run) == 1:
            messages += run
            continue
        merged = {key: value for message in run for key, value in message.items()}
        for key in merged.keys() & {"content", "reasoning_content"}:
            merged[key] = "\n\n".join(str(message[key]) for message in run if message.get(key))
        calls = [call for message in run for call in message.get("tool_calls") or ()]
        messages.append(merged | ({"tool_calls": calls} if calls else {}))
    return given._replace(messages=messages)


def _missing_turns(given: Input) -> Input:
    """Adds the user's turn that must come first, and the assistant's between a result and the user's."""
    messages: list[Message] = []
    is_opened = False
    for message in given.messages:
        if not is_opened and message["role"] not in ("system", "developer"):
            is_question = message["role"] == "user" and not message["content"].lstrip().startswith(
                "<tool_response>"
            )
            messages += [{"role": "user", "content": ""}] * (not is_question)
            is_opened = True
        elif message["role"] == "user" and messages[-1]["role"] == "tool":
            messages.append({"role": "assistant", "content": "OK."})
        messages.append(message)
    return given._replace(messages=messages + [{"role": "user", "content": ""}] * (not is_opened))


def _plain_schemas(given: Input) -> Input:
    def plain(node: Schema) -> Schema:
        kept = {"type": "string", "description": ""} | {k: node[k] for k in _SHOWN_KEYWORDS if k in node}
        if isinstance(types := kept["type"], list):
            kept["type"] = next((name for name in types if name != "null"), "string")
        if not isinstance(kept["description"], str):
            kept["description"] = ""
        return with_children(kept, plain)

    root = {"type": "object", "properties": {}}
    return given._replace(
        tools=[replace(tool, parameters=plain(root | dict(tool.parameters))) for tool in given.tools]
    )


def _calls_as_text(given: Input) -> Input:
    if not (given.tools or any(one["role"] == "tool" or one.get("tool_calls") for one in given.messages)):
        return given
    calling = Calling(given.capabilities.calling.format, why_generic="threw on them")
    return given._replace(capabilities=replace(given.capabilities, calling=calling))


def _known_roles(given: Input) -> Input:
    roles = "system", "developer", "assistant", "tool"
    messages = [one if one["role"] in roles else {**one, "role": "user"} for one in given.messages]
    return given._replace(messages=messages)


def _known_fields(given: Input) -> Input:
    keys = "role", "content", "reasoning_content", "tool_calls", "tool_call_id", *LANGUAGE_FIELDS
    return given._replace(messages=[{key: one[key] for key in keys if key in one} for one in given.messages])


def _no_control_tokens(given: Input) -> Input:
    """A client that was given an answer unparsed sends its control tokens back, and gpt-oss refuses them."""

    def changed(message: Message) -> Message:
        keys = [key for key in ("content", "reasoning_content") if message.get(key)]
        return {**message, **{key: _CONTROL_TOKEN.sub(" ", message[key]) for key in keys}}

    return given._replace(
        messages=[changed(one) if one["role"] == "assistant" else one for one in given.messages]
    )


def _no_reasoning(given: Input) -> Input:
    messages = [
        {**one, "reasoning_content": ""} if one.get("reasoning_content") else one for one in given.messages
    ]
    return given._replace(messages=messages)


def _filled(given: Input) -> Input:
    messages = [
        one if one["content"] or one.get("tool_calls") else {**one, "content": "."} for one in given.messages
    ]
    return given._replace(messages=messages)


# The least change comes first.
_REPAIRS = (
    _Repair(_short_ids),
    _Repair(_empty_reasoning),
    _Repair(_nearest_effort, "the reasoning effort became the nearest that the template has"),
    _Repair(_known_roles, "unknown roles became the user's"),
    _Repair(_known_fields, "unknown fields of messages were left out"),
    _Repair(_merged, "messages in a row from one role were joined"),
    _Repair(_missing_turns, "a turn that the template needs was added"),
    _Repair(_filled, "an empty message was given a full stop"),
    _Repair(_no_control_tokens, "control tokens in an earlier answer were left out"),
    _Repair(_plain_schemas, "the template was shown simpler schemas than the tools have"),
    _Repair(_calls_as_text, "tools, calls and results were written as text"),
    _Repair(_no_reasoning, "earlier reasoning was left out"),
)
