"""What a template supports, found by rendering small conversations with it."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from paceline.chat.conversation import Message, Tool
from paceline.chat.formats import FORMATS, THINKINGS, CallFormat, Thinking
from paceline.chat.harmony import ANALYSIS, HARMONY
from paceline.chat.template import Template
from paceline.core.errors import RequestError

MARK = "paceline_probe"
KEEPS_REASONING = {
    "preserve_thinking": True,
    "clear_thinking": False,
    "truncate_history_thinking": False,
    "drop_thinking": False,
}

_KEY, _VALUE, _FIRST, _SECOND = "city", "Oslo", "probe_one", "probe_two"
_PARAMETERS = {
    "type": "object",
    "properties": {_KEY: {"type": "string", "description": "Where"}},
    "required": [_KEY],
}
_TOOLS = [Tool(name, MARK, _PARAMETERS) for name in (_FIRST, _SECOND)]
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class Capabilities:
    string_content: bool
    typed_content: bool
    system_role: bool
    late_system: bool  # the template shows a system message that is not the first message
    developer_role: bool
    tools: bool
    calls: CallFormat | None  # None unless the template shows calls in a known format, and their results
    parallel_calls: bool
    object_arguments: bool
    thinking: Thinking | None
    thinking_parts: bool  # the template takes reasoning as a part of the content
    keeps_reasoning: bool  # the template keeps the reasoning of earlier turns
    efforts: tuple[str, ...]  # the reasoning efforts that it accepts; empty if none changes the prompt

    def as_caps(self) -> dict[str, Any]:
        """Returns the capabilities under llama-server's names."""
        return {
            "supports_string_content": self.string_content,
            "supports_typed_content": self.typed_content,
            "supports_tools": self.tools,
            "supports_tool_calls": bool(self.calls),
            "supports_parallel_tool_calls": self.parallel_calls,
            "supports_system_role": self.system_role,
            "supports_preserve_reasoning": self.keeps_reasoning,
            "supports_reasoning_effort": bool(self.efforts),
            "supports_object_arguments": self.object_arguments,
            "reasoning_effort_levels": self.efforts,
            "reasoning_effort_rejected": [
                one for one in _EFFORTS if self.efforts and one not in self.efforts
            ],
        }


class _Probe:
    def __init__(self, template: Template) -> None:
        self._template, self.is_typed = template, False

    def __call__(self, *messages: Message, tools: bool = False, **variables: Any) -> str:
        """Renders the messages. The result is empty if the template refuses them."""
        if self.is_typed:
            messages = tuple(
                {**one, "content": [{"type": "text", "text": one["content"]}]} for one in messages
            )
        try:
            return self._template.render(
                messages, _TOOLS * tools, {"add_generation_prompt": True, **variables}
            )
        except RequestError:
            return ""

    def calling(self, arguments: object, *names: str) -> str:
        calls = [
            {
                "id": f"call_{index:032}",
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
            for index, name in enumerate(names)
        ]
        results = [
            _said("tool", "Sunny") | {"tool_call_id": call["id"], "name": name}
            for call, name in zip(calls, names, strict=True)
        ]
        text = self(_QUESTION, _said("assistant", "") | {"tool_calls": calls}, *results, tools=True)
        return text if "Sunny" in text else ""


def _said(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "content": text}


_QUESTION, _ANSWER = _said("user", "Well?"), _said("assistant", "Yes.")


@lru_cache(maxsize=4)
def capabilities_of(template: Template) -> Capabilities:
    probe, source = _Probe(template), template.source
    string_content = MARK in probe(_said("user", MARK))
    probe.is_typed = True
    typed_content = MARK in (typed := probe(_said("user", MARK))) and "'text'" not in typed
    probe.is_typed = typed_content and not string_content
    calls, arguments = _find_calls(probe)
    both = probe.calling(arguments, _FIRST, _SECOND) if calls and calls.between else ""
    reasoned = _ANSWER | {"reasoning_content": MARK, "thinking": MARK}
    keeps_reasoning = MARK in probe(_QUESTION, reasoned, _QUESTION, **KEEPS_REASONING)
    thought = _ANSWER | {"content": [{"type": "thinking", "thinking": MARK}]}
    shown = probe(_QUESTION, thought, _QUESTION) if typed_content else ""
    shows_part = any(MARK + one.end in shown for one in THINKINGS)  # some only dump the part as JSON
    by_effort = {one: probe(_QUESTION, reasoning_effort=one, enable_thinking=True) for one in _EFFORTS}
    heeds_effort = len(set(by_effort.values())) > 1
    return Capabilities(
        string_content=not probe.is_typed,
        typed_content=typed_content,
        system_role=MARK in probe(_said("system", MARK), _QUESTION),
        late_system=MARK in probe(_QUESTION, _ANSWER, _said("system", MARK), _QUESTION).partition("Yes.")[2],
        developer_role="developer" in source and MARK in probe(_said("developer", MARK), _QUESTION),
        tools=MARK in probe(_QUESTION, tools=True),
        calls=calls,
        parallel_calls=both.count(_VALUE) > 1,
        object_arguments=bool(calls) and isinstance(arguments, dict),
        thinking=ANALYSIS
        if calls is HARMONY
        else next((one for one in THINKINGS if one.end in source or one.start in source), None),
        thinking_parts=shows_part and not keeps_reasoning,
        keeps_reasoning=keeps_reasoning,
        efforts=tuple(one for one, text in by_effort.items() if text and heeds_effort),
    )


def _find_calls(probe: _Probe) -> tuple[CallFormat | None, object]:
    """Returns the template's call format, and the form in which it wants arguments.

    Templates are careless with white space, so a format may also match without it.
    """
    for arguments in ({_KEY: _VALUE}, json.dumps({_KEY: _VALUE})):
        text = probe.calling(arguments, _FIRST)
        for tidy in (str, lambda text: "".join(text.split())):
            for calls in (HARMONY, *FORMATS):
                if tidy(calls.write(_FIRST, _KEY, _VALUE)) in tidy(text):
                    return calls, arguments
    return None, None


def caps_of(template: Template) -> dict[str, Any]:
    return capabilities_of(template).as_caps()
