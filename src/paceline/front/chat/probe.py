"""Rendering small conversations with a template, to see what it makes of them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from paceline.core.errors import RequestError
from paceline.front.chat.conversation import Message, Tool
from paceline.front.chat.template import Template

MARK = "paceline_probe"
ASKED, ANSWERED, THOUGHT, RESULT, NOTE = "Well?", "Yes.", "Pondering", "Sunny", "Hurry"
FIRST, SECOND = "probe_one", "probe_two"  # the tools
IDS = "callid00a", "callid00b"  # Mistral's templates insist on nine letters or digits.
KEY, VALUE, OTHER_KEY, OTHER_VALUE = "city", "Oslo", "country", "Norway"

_TEXT = {"type": "string", "description": "Where"}
_PARAMETERS = {"type": "object", "properties": {KEY: _TEXT, OTHER_KEY: _TEXT}, "required": [KEY]}
TOOLS = [Tool(name, MARK, _PARAMETERS) for name in (FIRST, SECOND)]


def said(role: str, text: str | None) -> dict[str, Any]:
    return {"role": role, "content": text}


QUESTION, ANSWER = said("user", ASKED), said("assistant", ANSWERED) | {"reasoning_content": ""}
REASONED = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), THOUGHT)


@dataclass(frozen=True)
class Probe:
    """The fields after `template` say in which form it is given its messages."""

    template: Template
    typed_content: bool = False
    object_arguments: bool = True
    null_content: bool = False  # beside calls

    def __call__(self, *messages: Message, tools: bool = False, **variables: Any) -> str:
        """Renders the messages. The result is empty if the template refuses them."""
        if self.typed_content:
            messages = tuple(
                {**one, "content": [{"type": "text", "text": one["content"]}]} for one in messages
            )
        try:
            return self.template.render(messages, TOOLS * tools, {"add_generation_prompt": True, **variables})
        except RequestError:
            return ""

    def calls(self, arguments: Mapping[str, object], n_calls: int = 1) -> dict[str, Any]:
        """Returns a message that calls the first tools, each with these arguments."""
        given = arguments if self.object_arguments else json.dumps(arguments)
        calls = [
            {"id": call_id, "type": "function", "function": {"name": tool.name, "arguments": given}}
            for call_id, tool in zip(IDS[:n_calls], TOOLS, strict=False)
        ]
        return ANSWER | {"content": None if self.null_content else "", "tool_calls": calls}

    def round_trip(self, message: Message, *later: Message, **variables: Any) -> str:
        """Renders a message's calls and their results. It is empty unless the results are shown."""
        results = (
            said("tool", RESULT) | {"tool_call_id": call["id"], "name": call["function"]["name"]}
            for call in message["tool_calls"]
        )
        text = self(QUESTION, message, *results, *later, tools=True, **variables)
        return text if RESULT in text else ""
