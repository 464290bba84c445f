"""The three chat APIs: a request as a chat completion's body, and an assistant's message as a stream."""

import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

from paceline.front.api.generation.anthropic import MessagesBody
from paceline.front.api.generation.responses_input import OWN_REASONING, ResponsesBody
from paceline.front.api.generation.turns import TurnBody
from paceline.tools.sweep.agent.sessions import Json, calls_in

NAMESPACE_MARK = "__"  # between a namespace of Responses and its tool, in the name that a model sees


class Reply(NamedTuple):
    id: str
    message: Json
    n_prompt: int  # what the agent is told that its prompt took


class Api(NamedTuple):
    as_chat: Callable[[Json], Json]
    events: Callable[[Reply], Iterator[Json]]


def _converted(body: TurnBody) -> Json:
    conversation = body.conversation()
    tools = [tool.as_json() for tool in conversation.tools]
    return {
        "messages": conversation.messages,
        "tools": tools or None,
        "chat_template_kwargs": conversation.variables or None,
        "reasoning_effort": conversation.reasoning_effort,
    }


def _chat_events(reply: Reply) -> Iterator[Json]:
    calls = [{"index": index, **call} for index, call in enumerate(calls_in(reply.message))]
    chunk = {"id": reply.id, "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
    deltas = [{"role": "assistant", "reasoning_content": reply.message["reasoning_content"]}]
    deltas += [{"content": reply.message["content"]}, *({"tool_calls": [call]} for call in calls)]
    for delta in deltas:
        yield chunk | {"choices": [{"index": 0, "delta": delta}]}
    end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": reply.n_prompt, "completion_tokens": 1, "total_tokens": reply.n_prompt + 1}
    yield chunk | {"choices": [end], "usage": usage}


def _responses_events(reply: Reply) -> Iterator[Json]:
    reasoning, text = reply.message["reasoning_content"], reply.message["content"]
    thought = {"summary": [], "content": [{"type": "reasoning_text", "text": reasoning}]}
    items: list[Json] = [{"type": "reasoning", **thought, "encrypted_content": OWN_REASONING + reasoning}]
    if text:
        items += [
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        ]
    for call in calls_in(reply.message):
        namespace, _, name = call["function"]["name"].rpartition(NAMESPACE_MARK)
        named = {"name": name, **({"namespace": namespace} if namespace else {})}
        items += [{"type": "function_call", "call_id": call["id"], **call["function"], **named}]
    yield {"type": "response.created", "response": {"id": reply.id}}
    for index, item in enumerate(items):
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage = {"input_tokens": reply.n_prompt, "output_tokens": 1, "total_tokens": reply.n_prompt + 1}
    yield {"type": "response.completed", "response": {"id": reply.id, "usage": usage}}


def _messages_events(reply: Reply) -> Iterator[Json]:
    reasoning, text, calls = (
        reply.message["reasoning_content"],
        reply.message["content"],
        calls_in(reply.message),
    )
    blocks: list[tuple[Json, Json]] = [
        (
            {"type": "thinking", "thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": reasoning},
        )
    ]
    if text:
        blocks += [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})]
    for call in calls:
        start = {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": {}}
        blocks += [(start, {"type": "input_json_delta", "partial_json": call["function"]["arguments"]})]
    usage = {"input_tokens": reply.n_prompt, "output_tokens": 1}
    message = {"id": reply.id, "type": "message", "role": "assistant", "model": "scripted", "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    for index, (start, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use" if calls else "end_turn"},
        "usage": usage,
    }
    yield {"type": "message_stop"}


APIS = {
    "/v1/chat/completions": Api(dict, _chat_events),
    "/v1/responses": Api(lambda body: _converted(ResponsesBody.model_validate(body)), _responses_events),
    "/v1/messages": Api(lambda body: _converted(MessagesBody.model_validate(body)), _messages_events),
}


def stream_of(api: Api, reply: Reply) -> bytes:
    """Events that have a type are named for it. A stream of others ends with `[DONE]`."""
    events = list(api.events(reply))
    if "type" in events[0]:
        return "".join(f"event: {one['type']}\ndata: {json.dumps(one)}\n\n" for one in events).encode()
    return "".join(f"data: {one}\n\n" for one in (*map(json.dumps, events), "[DONE]")).encode()
