"""OpenAI's `/v1/responses`. Nothing is stored, so each request brings the whole conversation."""

import json
import logging
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from paceline.api.bodies import Body, aliased
from paceline.api.errors import Json
from paceline.api.generation.blocks import Block, BlockAnswer
from paceline.api.generation.choice import Choice
from paceline.api.generation.grammar_fields import ResponseFormat
from paceline.api.generation.shapes import new_id, timings
from paceline.api.generation.turns import Part, TurnBody, call, flat
from paceline.api.serving import supervisor_of
from paceline.chat.conversation import Conversation, Tool
from paceline.core.errors import RequestError

router = APIRouter()
log = logging.getLogger(__name__)

_ID_PREFIXES = {"thought": "rs_", "text": "msg_", "call": "fc_"}
_EVENTS = {"thought": "reasoning_text", "text": "output_text", "call": "function_call_arguments"}


class Item(Body):
    type: Literal["message", "reasoning", "function_call", "function_call_output"] = "message"
    role: str = ""
    content: str | Sequence[Part] = ""
    summary: Sequence[Part] = ()
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    output: str | Sequence[Part] = ""


class ResponsesTool(Body):
    type: str
    name: str = ""
    description: str = ""
    parameters: Json = Field(default_factory=dict)


class NamedTool(Body):
    type: Literal["function"]
    name: str


class ResponsesBody(TurnBody):
    lacks = {"background": (False,), "conversation": (), "prompt": (), "top_logprobs": (0,)}  # noqa: RUF012

    instructions: str = ""
    input: str | list[Item]
    previous_response_id: str = ""
    tools: Sequence[ResponsesTool] = ()
    tool_choice: Literal["auto", "none", "required"] | NamedTool = "auto"
    max_tokens: int = aliased(-1, "n_predict", "max_output_tokens", "max_completion_tokens", "max_tokens")
    reasoning_effort: str | None = aliased(None, ("reasoning", "effort"), "reasoning_effort")
    response_format: ResponseFormat = aliased(ResponseFormat(), ("text", "format"), "response_format")

    def conversation(self) -> Conversation:
        if self.previous_response_id:
            raise RequestError("'previous_response_id': responses are not stored, so send the whole 'input'")
        items = [Item(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        opening = [Item(role="system", content=self.instructions)] if self.instructions else []
        if skipped := [tool.type for tool in self.tools if tool.type != "function"]:
            log.warning("Tools that are not functions are left out: %s", json.dumps(skipped))
        tools = [Tool(t.name, t.description, t.parameters) for t in self.tools if t.type == "function"]
        choice = Tool(self.tool_choice.name) if isinstance(self.tool_choice, NamedTool) else self.tool_choice
        return self.conversation_of(_messages(opening + items), tools, choice)


def _messages(items: Iterable[Item]) -> list[Json]:
    """Converts items to messages. The assistant's reasoning, text and calls merge into one message."""
    messages: list[Json] = []
    for item in items:
        if item.type == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item.call_id, "content": flat(item.output)})
        elif item.type == "message" and item.role != "assistant":
            if not item.role:
                raise RequestError("an item of 'input' needs a 'role' or a 'type'")
            messages.append({"role": item.role, "content": flat(item.content)})
        else:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            if item.type == "function_call":
                messages[-1].setdefault("tool_calls", []).append(
                    call(item.call_id, item.name, item.arguments)
                )
            else:
                key = "content" if item.type == "message" else "reasoning_content"
                texts = (messages[-1].get(key), flat(item.content or item.summary))
                messages[-1][key] = "\n".join(filter(None, texts))
    return messages


@router.post("/v1/responses")
@router.post("/responses")
async def create_response(request: Request) -> Response:
    supervisor, body = supervisor_of(request), await ResponsesBody.read(request)
    return ResponseAnswer(supervisor, body, await body.turn(supervisor))


@router.post("/v1/responses/input_tokens")
@router.post("/responses/input_tokens")
async def count_response_tokens(request: Request) -> Json:
    n_tokens = await (await ResponsesBody.read(request)).n_input_tokens(supervisor_of(request))
    return {"object": "response.input_tokens", "input_tokens": n_tokens}


class ResponseAnswer(BlockAnswer):
    _n_events = 0

    def reply(self, choice: Choice) -> Json:
        usage = choice.finished.usage
        cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return {
            **self._unfinished,
            **(cut if self.ending(choice) == "length" else {"status": "completed"}),
            "completed_at": int(time.time()),
            "output": [_item(block, done=True) for block in self.blocks],
            "usage": {
                "input_tokens": usage.n_prompt,
                "output_tokens": usage.n_generated,
                "total_tokens": usage.n_prompt + usage.n_generated,
                "input_tokens_details": {"cached_tokens": usage.n_cached},
            },
        }

    def begun(self, choice: Choice) -> list[Json]:
        return [self._event("created", response=self._unfinished), self.keep_alive()]

    def keep_alive(self) -> Json:
        return self._event("in_progress", response=self._unfinished)

    def opened(self, block: Block) -> list[Json]:
        events = [self._event("output_item.added", output_index=block.index, item=_item(block, done=False))]
        if block.kind == "text":
            events.append(self._event("content_part.added", **_place(block), part=_part(block)))
        return events

    def grown(self, block: Block, text: str) -> Json:
        return self._event(f"{_EVENTS[block.kind]}.delta", **_place(block), delta=text)

    def closed(self, block: Block) -> list[Json]:
        whole = (
            {"name": block.name, "arguments": block.text} if block.kind == "call" else {"text": block.text}
        )
        events = [self._event(f"{_EVENTS[block.kind]}.done", **_place(block), **whole)]
        if block.kind == "text":
            events.append(self._event("content_part.done", **_place(block), part=_part(block)))
        return [
            *events,
            self._event("output_item.done", output_index=block.index, item=_item(block, done=True)),
        ]

    def ended(self, choice: Choice) -> list[Json]:
        """Returns `response.completed`, even for an `incomplete` answer, because clients wait for it."""
        return [self._event("completed", response=self.reply(choice), timings=timings(choice.finished.usage))]

    def _event(self, name: str, /, **fields: object) -> Json:
        self._n_events += 1
        return {"type": f"response.{name}", "sequence_number": self._n_events - 1, **fields}

    @cached_property
    def _unfinished(self) -> Json:
        return {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model.name,
            "status": "in_progress",
            "output": [],
        }


def _item(block: Block, *, done: bool) -> Json:
    common = {"id": _ID_PREFIXES[block.kind] + block.id, "status": "completed" if done else "in_progress"}
    if block.kind == "call":
        details = {"call_id": f"call_{block.id}", "name": block.name, "arguments": block.text}
        return {"type": "function_call", **common, **details}
    content = [_part(block)] if done else []
    if block.kind == "thought":
        return {"type": "reasoning", **common, "summary": [], "content": content, "encrypted_content": ""}
    return {"type": "message", **common, "role": "assistant", "content": content}


def _part(block: Block) -> Json:
    if block.kind == "thought":
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}


def _place(block: Block) -> Json:
    place = {"item_id": _ID_PREFIXES[block.kind] + block.id, "output_index": block.index}
    return place if block.kind == "call" else place | {"content_index": 0}
