"""The body of OpenAI's `/v1/responses`. Nothing is stored, so each request brings the whole conversation."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import from_json

from paceline.core.errors import RequestError
from paceline.front.api.bodies import Body, aliased
from paceline.front.api.errors import Json
from paceline.front.api.generation.grammar_fields import ResponseFormat
from paceline.front.api.generation.parts import Part, as_result, call, content_of, extend, flat
from paceline.front.api.generation.thoughts import answer_of
from paceline.front.api.generation.turns import TurnBody
from paceline.front.chat.conversation import Conversation, Tool

# Some clients send back only a reasoning item's `encrypted_content`. Ours is this, and then the plain text.
OWN_REASONING = "plain:"

_CALLABLE = ("function", "custom")
_KNOWN_KINDS = ("message", "reasoning", "function_call_output", "custom_tool_call_output", None)
_FREE_TEXT = "input"  # A custom tool takes free text, so the model sees a function with this one parameter.


class Item(Body):
    type: str = "message"
    role: str = ""
    content: str | Sequence[Part] = ""
    summary: str | Sequence[Part] = ""
    encrypted_content: str = ""
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: Any = ""
    input: Any = ""
    output: Annotated[str | Sequence[Part], BeforeValidator(as_result)] = ""

    @model_validator(mode="before")
    @classmethod
    def _with_known_fields(cls, data: Any) -> Any:
        """An item of an unknown kind may use these names for anything."""
        if not isinstance(data, dict) or data.get("type", "message") in _KNOWN_KINDS:
            return data
        output = data.get("output", data.get("tools"))
        if isinstance(output, dict) and output.get("type") == "computer_screenshot":
            output = output | {"type": "input_image"}
        kept = {name: value for name, value in data.items() if name not in ("content", "summary")}
        return kept | {"output": output or ""}

    def as_call(self) -> Json:
        if self.type == "function_call":
            arguments = self.arguments
        elif self.type == "custom_tool_call":
            arguments = {_FREE_TEXT: self.input}
        else:  # such as a call of a shell, whose own fields say what it did
            extra = self.model_extra or {}
            arguments = self.arguments or {key: extra[key] for key in extra if key not in ("id", "status")}
        return call(
            self.call_id, _full_name(self.namespace, self.name or self.type.removesuffix("_call")), arguments
        )

    def as_result(self) -> Json:
        return {"role": "tool", "tool_call_id": self.call_id, **content_of(self.output)}

    def reasoning(self) -> str:
        """Returns the fullest text that an item of reasoning has come back with."""
        is_ours = self.encrypted_content.startswith(OWN_REASONING)
        own = self.encrypted_content.removeprefix(OWN_REASONING) if is_ours else ""
        return flat(self.content, []) or own or flat(self.summary, [])


class ResponsesTool(Body):
    type: str
    name: str = ""
    description: str = ""
    parameters: Json = Field(default_factory=dict)
    strict: bool = False
    format: Json = Field(default_factory=dict)  # of a custom tool's text
    tools: Sequence["ResponsesTool"] = ()  # in a namespace


class Offered(NamedTuple):
    """A tool as its client knows it."""

    tool: ResponsesTool
    namespace: ResponsesTool | None = None

    @property
    def is_custom(self) -> bool:
        return self.tool.type == "custom"

    def for_model(self, name: str) -> Tool:
        about = "\n".join(one.description for one in (self.namespace, self.tool) if one and one.description)
        if not self.is_custom:
            return Tool(name, about, self.tool.parameters, self.tool.strict)
        text = {"type": "string", "description": "The tool's whole input, as plain text."}
        if grammar := self.tool.format.get("definition"):
            text["description"] += f" It must follow this grammar:\n{grammar}"
        return Tool(
            name, about, {"type": "object", "properties": {_FREE_TEXT: text}, "required": [_FREE_TEXT]}
        )


class NamedTool(Body):
    type: Literal["function", "custom"]
    name: str
    namespace: str = ""


class ResponsesBody(TurnBody):
    lacks = {"background": (False,), "conversation": (), "prompt": (), "top_logprobs": (0,)}  # noqa: RUF012
    has_one_choice = True

    instructions: str = ""
    input: str | list[Item]
    previous_response_id: str = ""
    include: Sequence[str] = ()
    tools: Sequence[ResponsesTool] = ()
    tool_choice: Literal["auto", "none", "required"] | NamedTool = "auto"
    max_tokens: int = aliased(-1, "n_predict", "max_output_tokens", "max_completion_tokens", "max_tokens")
    reasoning_effort: str | None = aliased(None, ("reasoning", "effort"), "reasoning_effort")
    response_format: ResponseFormat = aliased(ResponseFormat(), ("text", "format"), "response_format")

    @cached_property
    def offered(self) -> dict[str, Offered]:
        """The tools that can be called, by the names that the model sees."""
        return {
            _full_name(one.namespace.name if one.namespace else "", one.tool.name): one
            for one in self._every_tool()
            if one.tool.type in _CALLABLE
        }

    def conversation(self) -> Conversation:
        if self.previous_response_id:
            raise RequestError("'previous_response_id': responses are not stored, so send the whole 'input'")
        items = [Item(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        opening = [Item(role="system", content=self.instructions)] if self.instructions else []
        left_out = [
            f"the tool {one.tool.type}" for one in self._every_tool() if one.tool.type not in _CALLABLE
        ]
        messages = _messages(opening + items, left_out)
        tools = [offered.for_model(name) for name, offered in self.offered.items()]
        choice = (
            self._chosen(self.tool_choice) if isinstance(self.tool_choice, NamedTool) else self.tool_choice
        )
        return self.conversation_of(messages, tools, choice, left_out)

    def _every_tool(self) -> Iterator[Offered]:
        for tool in self.tools:
            yield from (
                (Offered(one, tool) for one in tool.tools) if tool.type == "namespace" else [Offered(tool)]
            )

    def _chosen(self, named: NamedTool) -> Tool:
        """A name that has no namespace may be that of a tool in one."""
        name = _full_name(named.namespace, named.name)
        within = (full for full, offered in self.offered.items() if offered.tool.name == name)
        return Tool(name if name in self.offered else next(within, name))


def free_text_of(arguments: str) -> str:
    """Returns a custom tool's input from its call's arguments, which may have been cut off."""
    with suppress(ValueError, TypeError, AttributeError):
        return str(from_json(arguments, allow_partial="trailing-strings").get(_FREE_TEXT, ""))
    return ""


def _full_name(namespace: str, name: str) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def _messages(items: Iterable[Item], left_out: list[str]) -> list[Json]:
    """Converts items to messages. The assistant's reasoning, text and calls merge into one message."""
    messages: list[Json] = []

    def assistants() -> Json:
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        return messages[-1]

    for item in items:
        if item.type == "message" and item.role != "assistant":
            if not item.role:
                raise RequestError("an item of 'input' needs a 'role' or a 'type'")
            messages.append({"role": item.role, **content_of(item.content)})
        elif item.type == "message":
            extend(assistants(), answer_of(item.content, item.model_extra))
        elif item.type == "reasoning":
            if item.encrypted_content and not item.reasoning():
                left_out.append("reasoning that another server encrypted")
            extend(assistants(), {"reasoning_content": item.reasoning()})
        elif item.type == "function_call" or (item.type.endswith("_call") and item.call_id):
            assistants().setdefault("tool_calls", []).append(item.as_call())
        elif item.type.endswith("_output"):
            messages.append(item.as_result())
        else:
            left_out.append(f"an item of type {item.type}")
    return messages
