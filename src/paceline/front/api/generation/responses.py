"""The replies of OpenAI's `/v1/responses`."""

import time
from functools import cached_property

from fastapi import APIRouter, Request, Response

from paceline.core.errors import ContextExceededError, PacelineError
from paceline.front.api.errors import Json
from paceline.front.api.generation.blocks import Block, BlockFormat
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.delivery import Delivery
from paceline.front.api.generation.plans import count_tokens, plan
from paceline.front.api.generation.responses_input import OWN_REASONING, ResponsesBody, free_text_of
from paceline.front.api.generation.shapes import new_id, timings
from paceline.front.api.generation.turn_answer import TurnAnswer

router = APIRouter()

_ID_PREFIXES = {"thought": "rs_", "text": "msg_", "call": "fc_", "refusal": "msg_"}
_EVENTS = {
    "thought": "reasoning_text",
    "text": "output_text",
    "call": "function_call_arguments",
    "refusal": "refusal",
}
_SHORTFALLS = {"length": "max_output_tokens", "refusal": "content_filter"}


@router.post("/v1/responses")
@router.post("/responses")
async def create_response(request: Request) -> Response:
    body = await ResponsesBody.read(request)
    answer = TurnAnswer(request, body, await plan(request, body))
    await answer.submit()
    is_for_codex = any(
        "codex" in request.headers.get(name, "").lower() for name in ("originator", "user-agent")
    )
    return Delivery(ResponsesFormat(answer, is_for_codex=is_for_codex))


@router.post("/v1/responses/input_tokens")
@router.post("/responses/input_tokens")
async def count_response_tokens(request: Request) -> Json:
    body = await ResponsesBody.read(request)
    return {"object": "response.input_tokens", **await count_tokens(request, body)}


class ResponsesFormat(BlockFormat):
    asked: ResponsesBody

    def __init__(self, answer: TurnAnswer, *, is_for_codex: bool) -> None:
        super().__init__(answer)
        self._is_for_codex, self._n_events = is_for_codex, 0

    def reply(self, choice: Choice) -> Json:
        usage, shortfall = choice.finished.usage, _SHORTFALLS.get(self.answer.ending(choice))
        incomplete = {"status": "incomplete", "incomplete_details": {"reason": shortfall}}
        return {
            **self._so_far(),
            **(incomplete if shortfall else {"status": "completed"}),
            "completed_at": int(time.time()),
            "usage": {
                "input_tokens": usage.n_prompt,
                "output_tokens": usage.n_generated,
                "total_tokens": usage.n_prompt + usage.n_generated,
                "input_tokens_details": {"cached_tokens": usage.n_cached},
                "output_tokens_details": {"reasoning_tokens": self.n_reasoned},
            },
        }

    def begun(self, choice: Choice) -> list[Json]:
        return [self._event("created", response=self._so_far()), self.keep_alive()]

    def keep_alive(self) -> Json:
        """Clients take this event's response in place of the one that they have built up."""
        return self._event("in_progress", response=self._so_far())

    def ping_chunks(self, choice: Choice) -> list[Json]:
        """Codex's timer ignores comments."""
        return self.progress_chunks(choice)

    def streams_refusal(self, error: PacelineError) -> bool:
        """Codex recognises a full context only from an event, and then compacts its history."""
        return self._is_for_codex and isinstance(error, ContextExceededError)

    def failure_chunks(self, error: PacelineError) -> list[Json]:
        code = "context_length_exceeded" if isinstance(error, ContextExceededError) else "server_error"
        failed = self._so_far() | {"status": "failed", "error": {"code": code, "message": str(error)}}
        opening = self.opening_chunks(self.answer.choices[0])
        return [*opening, self._event("failed", response=failed), *super().failure_chunks(error)]

    def opened(self, block: Block) -> list[Json]:
        item = self._item(block) if block.kind == "call" else self._item(block) | {"content": []}
        events = [self._event("output_item.added", output_index=block.index, item=item)]
        if block.kind != "call":
            events.append(self._event("content_part.added", **_place(block), part=_part(block)))
        return events

    def grown(self, block: Block, text: str) -> list[Json]:
        if not self._is_custom(block):
            return [
                self._event(f"{_EVENTS[block.kind]}.delta", **_place(block), delta=text, **_scores(block))
            ]
        return []  # Its text is sent when it is whole, and pings fill the silence.

    def closed(self, block: Block) -> list[Json]:
        if self._is_custom(block):
            text = free_text_of(block.text)
            events = [
                self._event("custom_tool_call_input.delta", **_place(block), delta=text),
                self._event("custom_tool_call_input.done", **_place(block), input=text),
            ]
        else:
            whole = (
                {"name": self._name(block)["name"], "arguments": block.text}
                if block.kind == "call"
                else {"refusal" if block.kind == "refusal" else "text": block.text, **_scores(block)}
            )
            events = [self._event(f"{_EVENTS[block.kind]}.done", **_place(block), **whole)]
        if block.kind != "call":
            events.append(self._event("content_part.done", **_place(block), part=_part(block)))
        return [*events, self._event("output_item.done", output_index=block.index, item=self._item(block))]

    def ended(self, choice: Choice) -> list[Json]:
        """Returns `response.completed`, even for an `incomplete` answer, because clients wait for it."""
        return [self._event("completed", response=self.reply(choice), timings=timings(choice.finished.usage))]

    def _event(self, name: str, /, **fields: object) -> Json:
        self._n_events += 1
        return {"type": f"response.{name}", "sequence_number": self._n_events - 1, **fields}

    @cached_property
    def _envelope(self) -> Json:
        return {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": self.answer.model.name,
            "status": "in_progress",
        }

    def _so_far(self) -> Json:
        return self._envelope | {
            "output": [self._item(block) for block in self.blocks],
            **self.answer.warnings(),
        }

    def _item(self, block: Block) -> Json:
        """Returns the item as far as the client has been told of it."""
        common = {"id": _ID_PREFIXES[block.kind] + block.id, "status": block.status}
        if block.kind == "call":
            common |= {"call_id": f"call_{block.id}", **self._name(block)}
            if self._is_custom(block):
                text = "" if block.status == "in_progress" else free_text_of(block.text)
                return {"type": "custom_tool_call", **common, "input": text}
            return {"type": "function_call", **common, "arguments": block.text}
        if block.kind != "thought":
            return {"type": "message", **common, "role": "assistant", "content": [_part(block)]}
        is_wanted = "reasoning.encrypted_content" in self.asked.include and block.status != "in_progress"
        own = {"summary": [], "encrypted_content": OWN_REASONING + block.text if is_wanted else ""}
        return {"type": "reasoning", **common, "content": [_part(block)], **own}

    def _name(self, call: Block) -> Json:
        offered = self.asked.offered.get(call.name)
        if offered and offered.namespace:
            return {"name": offered.tool.name, "namespace": offered.namespace.name}
        return {"name": call.name}

    def _is_custom(self, block: Block) -> bool:
        return block.name in self.asked.offered and self.asked.offered[block.name].is_custom


def _part(block: Block) -> Json:
    if block.kind == "thought":
        return {"type": "reasoning_text", "text": block.text}
    if block.kind == "refusal":
        return {"type": "refusal", "refusal": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}


def _scores(block: Block) -> Json:
    """Typed clients require this field of the events of a text."""
    return {"logprobs": []} if block.kind == "text" else {}


def _place(block: Block) -> Json:
    place = {"item_id": _ID_PREFIXES[block.kind] + block.id, "output_index": block.index}
    return place if block.kind == "call" else place | {"content_index": 0}
