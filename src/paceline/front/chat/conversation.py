"""What a chat route asks for, whatever its wire format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from paceline.core.requests import Grammar

Message = Mapping[str, Any]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)  # a JSON schema
    is_strict: bool = False  # no call that breaks the schema may reach the client as a success

    def as_json(self) -> dict[str, Any]:
        parameters = self.parameters or {"type": "object", "properties": {}}
        return {
            "type": "function",
            "function": {"name": self.name, "description": self.description, "parameters": parameters},
        }


@dataclass(frozen=True)
class Conversation:
    """A chat request. A field that is `None` is left to the flags and the template.

    Messages have OpenAI's shape, each with its `content` as one text. Their other fields reach the template.
    """

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    parallel_tool_calls: bool | None = None
    grammar: Grammar | None = None  # this binds the answer's content
    is_grammar_strict: bool = False  # it is a JSON schema, which is strict as a tool's may be
    variables: Mapping[str, Any] = field(default_factory=dict)  # these are passed to the template
    reasoning_format: str | None = None
    reasoning_effort: str | None = None
    reasoning_budget: int | None = None
    reasoning_budget_message: str | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | str = False  # a string names the field to continue
    echo: bool = False  # the answer starts with the message that it continues
    is_streamed: bool = False
    left_out: Sequence[str] = ()  # what the request had, and this lacks

    @property
    def is_strict(self) -> bool:
        return self.is_grammar_strict or any(tool.is_strict for tool in self.tools)
