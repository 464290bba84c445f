"""Anthropic's `/v1/messages`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, Field

from paceline.front.api.bodies import Body, aliased
from paceline.front.api.errors import Json
from paceline.front.api.generation.blocks import Block, BlockFormat
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.delivery import Delivery
from paceline.front.api.generation.fields import Stops
from paceline.front.api.generation.grammar_fields import ResponseFormat
from paceline.front.api.generation.parts import Part, Unread, as_result, call, content_of, flat
from paceline.front.api.generation.plans import count_tokens, plan
from paceline.front.api.generation.shapes import new_id
from paceline.front.api.generation.thoughts import answer_of
from paceline.front.api.generation.turn_answer import TurnAnswer
from paceline.front.api.generation.turns import ToolChoice, TurnBody
from paceline.front.chat.conversation import Conversation, Tool

router = APIRouter()

_DEFAULT_TOKENS = 4096  # as in llama-server
_STOP_REASONS = {"length": "max_tokens", "tool_calls": "tool_use", "stop": "end_turn", "refusal": "refusal"}
_DELTAS = {
    "thought": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "refusal": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


class InputBlock(Part):
    id: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: Annotated[str | Sequence["InputBlock"], BeforeValidator(as_result)] = ""
    source: str | Json = ""

    @property
    def is_hosted(self) -> bool:
        """Whether it is a call of a tool that Anthropic ran, or the result of one."""
        return self.type.endswith(("_tool_use", "_tool_result"))

    def as_text(self, unread: list[Unread]) -> str:
        match self.type, self.source:
            case "document", {"type": "text", "data": str(text)}:
                return text
            case (("tool_result" | "search_result"), _):
                return flat(self.content, unread)
        return super().as_text(unread)


class Message(Body):
    role: str
    content: str | list[InputBlock] | None = None

    def for_template(self, left_out: list[str]) -> Iterator[Json]:
        """Yields the template's messages. Each tool result is a message of its own, and comes first."""
        said, calls = list[Part](), list[Json]()
        for block in self.content if isinstance(self.content, list) else ():
            if block.type == "tool_result":
                yield {"role": "tool", "tool_call_id": block.tool_use_id, **content_of([block])}
            elif block.type == "tool_use":
                calls.append(call(block.id, block.name or "", block.input))
            elif block.is_hosted:
                left_out.append(f"content of type {block.type}")
            else:
                said.append(block)
        content = said if isinstance(self.content, list) else self.content
        if content != [] or calls:
            is_answer = self.role == "assistant"
            fields = answer_of(content or "", self.model_extra) if is_answer else content_of(content)
            yield {"role": self.role, **fields} | ({"tool_calls": calls} if calls else {})


class AnthropicTool(Body):
    name: str = ""
    type: str = "custom"  # other types are defined at Anthropic, so no schema comes with them
    description: str = ""
    input_schema: Json = Field(default_factory=dict)
    strict: bool = False


class AnthropicToolChoice(Body):
    type: Literal["auto", "none", "any", "tool"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False

    def as_choice(self) -> ToolChoice:
        if self.type == "tool":
            return Tool(self.name)
        return "required" if self.type == "any" else self.type


class Thinking(Body):
    type: str = "adaptive"
    budget_tokens: Annotated[int, Field(ge=0)] = 10000  # llama-server's default


class MessagesBody(TurnBody):
    lacks = {"mcp_servers": ([],), "container": ()}  # noqa: RUF012
    has_one_choice = True

    system: str | Sequence[Part] = ""
    messages: Annotated[list[Message], Field(min_length=1)]
    tools: Sequence[AnthropicTool] = ()
    tool_choice: AnthropicToolChoice = AnthropicToolChoice()
    thinking: Thinking = Thinking()
    max_tokens: int = aliased(_DEFAULT_TOKENS, "n_predict", "max_completion_tokens", "max_tokens")
    stop: Stops = aliased([], "stop", "stop_sequences")
    reasoning_effort: str | None = aliased(None, "reasoning_effort", ("output_config", "effort"))
    response_format: ResponseFormat = aliased(
        ResponseFormat(), "response_format", ("output_config", "format"), "output_format"
    )

    def has_strict_schema(self) -> bool:
        """This API has no other kind of schema for an answer."""
        return self.response_format.type == "json_schema" and self.response_format.is_strict is not False

    def conversation(self) -> Conversation:
        messages = [{"role": "system", **content_of(self.system)}] if self.system else []
        left_out = [f"the tool {tool.type}" for tool in self.tools if tool.type != "custom"]
        messages += [part for message in self.messages for part in message.for_template(left_out)]
        tools = [
            Tool(t.name, t.description, t.input_schema, t.strict) for t in self.tools if t.type == "custom"
        ]
        conversation = self.conversation_of(messages, tools, self.tool_choice.as_choice(), left_out)
        if self.tool_choice.disable_parallel_tool_use:
            conversation = replace(conversation, parallel_tool_calls=False)
        if self.thinking.type == "enabled":
            return replace(conversation, reasoning_budget=self.thinking.budget_tokens)
        if self.thinking.type == "disabled":
            return replace(conversation, variables={"enable_thinking": False, **conversation.variables})
        return conversation


@router.post("/v1/messages")
async def create_message(request: Request) -> Response:
    body = await MessagesBody.read(request)
    answer = TurnAnswer(request, body, await plan(request, body))
    await answer.submit()
    return Delivery(MessageFormat(answer))


@router.post("/v1/messages/count_tokens")
async def count_message_tokens(request: Request) -> Json:
    return await count_tokens(request, await MessagesBody.read(request))


class MessageFormat(BlockFormat):
    def reply(self, choice: Choice) -> Json:
        usage = choice.finished.usage
        message = self._message(usage.n_prompt, usage.n_cached, usage.n_generated)
        return message | {"content": list(map(_content, self.blocks)), **self._stop(choice)}

    def begun(self, choice: Choice) -> list[Json]:
        message = self._message(choice.admission.n_prompt, choice.admission.n_cached, 0)
        return [{"type": "message_start", "message": message}]

    def keep_alive(self) -> Json:
        return {"type": "ping"}

    def opened(self, block: Block) -> list[Json]:
        return [{"type": "content_block_start", "index": block.index, "content_block": _content(block)}]

    def grown(self, block: Block, text: str) -> list[Json]:
        kind, key = _DELTAS[block.kind]
        return [_delta(block, {"type": kind, key: text})]

    def closed(self, block: Block) -> list[Json]:
        signed = (
            [_delta(block, {"type": "signature_delta", "signature": ""})] if block.kind == "thought" else []
        )
        return [*signed, {"type": "content_block_stop", "index": block.index}]

    def ended(self, choice: Choice) -> list[Json]:
        usage = {"output_tokens": choice.finished.usage.n_generated}
        return [
            {"type": "message_delta", "delta": self._stop(choice), "usage": usage, **self.answer.warnings()},
            {"type": "message_stop"},
        ]

    def _message(self, n_prompt: int, n_cached: int, n_generated: int) -> Json:
        return {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "content": [],
            "model": self.answer.model.name,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {
                "cache_read_input_tokens": n_cached,
                "input_tokens": n_prompt - n_cached,
                "output_tokens": n_generated,
            },
            **self.answer.warnings(),
        }

    def _stop(self, choice: Choice) -> Json:
        reason, stop_string = _STOP_REASONS[self.answer.ending(choice)], choice.finished.stop_string or None
        is_stopped = stop_string and reason == "end_turn"
        return {"stop_reason": "stop_sequence" if is_stopped else reason, "stop_sequence": stop_string}


def _content(block: Block) -> Json:
    match block.kind:
        case "thought":
            return {"type": "thinking", "thinking": block.text, "signature": ""}
        case "text" | "refusal":
            return {"type": "text", "text": block.text}
        case "call":
            return {"type": "tool_use", "id": f"toolu_{block.id}", "name": block.name, "input": _input(block)}


def _input(block: Block) -> Json:
    """Returns a call's arguments, which are empty if the call was cut off."""
    with suppress(ValueError, RecursionError):
        # The arguments go into a JSON reply, which cannot hold NaN.
        if isinstance(arguments := json.loads(block.text, parse_constant=str), dict):
            return arguments
    return {}


def _delta(block: Block, delta: Json) -> Json:
    return {"type": "content_block_delta", "index": block.index, "delta": delta}
