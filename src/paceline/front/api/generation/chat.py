"""OpenAI's chat completions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field, model_validator

from paceline.core.errors import RequestError
from paceline.core.events import ModelInfo, Token
from paceline.core.requests import Generate, MixedPrompt
from paceline.core.settings import Settings
from paceline.front.api.bodies import Body, aliased
from paceline.front.api.errors import Json
from paceline.front.api.generation import thoughts
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.delivery import Delivery
from paceline.front.api.generation.fields import TopLogprobCount
from paceline.front.api.generation.openai import OpenAIFormat
from paceline.front.api.generation.parts import Part, as_result, call, content_of
from paceline.front.api.generation.plans import count_tokens, plan
from paceline.front.api.generation.shapes import new_id
from paceline.front.api.generation.turn_answer import TurnAnswer
from paceline.front.api.generation.turns import TurnBody
from paceline.front.chat.conversation import Conversation, Tool
from paceline.front.chat.deltas import Arguments, CallStart, Content, Delta, Thought, join

router = APIRouter()


class Message(Body):
    role: str
    content: str | list[Part] | None = None
    refusal: str = ""

    @model_validator(mode="before")
    @classmethod
    def _with_any_result(cls, data: Any) -> Any:
        is_result = isinstance(data, dict) and data.get("role") == "tool" and data.get("content") is not None
        return data | {"content": as_result(data["content"])} if is_result else data

    def for_template(self) -> Json:
        """Returns the message with its content as one text.

        Its other fields stay: some templates read them.
        """
        fields = {**(self.model_extra or {}), "role": self.role}
        if self.role == "assistant":
            others = {name: value for name, value in fields.items() if name not in thoughts.FIELDS}
            return others | thoughts.answer_of(self.content or self.refusal, fields)
        return fields | content_of(self.content or "" if self.role == "tool" else self.content)


class Function(Body):
    name: str
    description: str = ""
    parameters: Json = Field(default_factory=dict)


class ChatTool(Body):
    type: Literal["function"] = "function"
    function: Function
    is_strict: bool | None = aliased(None, ("function", "strict"), "strict")

    def as_tool(self) -> Tool:
        function = self.function
        return Tool(function.name, function.description, function.parameters, bool(self.is_strict))


class PredictedText(Body):
    type: Literal["text"] = "text"
    text: str


class Prediction(Body):
    type: Literal["content"] = "content"
    content: str | list[PredictedText]

    def as_text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text for part in self.content)


class ChatBody(TurnBody):
    lacks = {"functions": ([],), "audio": (), "modalities": (["text"],), "web_search_options": ()}  # noqa: RUF012

    messages: Annotated[list[Message], Field(min_length=1)]
    tools: Sequence[ChatTool] = ()
    tool_choice: Literal["auto", "none", "required"] | ChatTool = "auto"
    logprobs: bool = False
    top_logprobs: TopLogprobCount | None = None
    return_origins: bool = False
    prediction: Prediction | None = None

    def to_request(self, prompt: MixedPrompt, model: ModelInfo, settings: Settings) -> Generate:
        request = super().to_request(prompt, model, settings)
        return replace(request, prediction=self.prediction.as_text()) if self.prediction else request

    def n_top_logprobs(self) -> int | None:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("'top_logprobs' needs 'logprobs' to be true")
        if not self.logprobs:
            return super().n_top_logprobs()
        return 20 if self.top_logprobs is None else self.top_logprobs  # llama-server's default

    def conversation(self) -> Conversation:
        return self.conversation_of(
            [message.for_template() for message in self.messages],
            [tool.as_tool() for tool in self.tools],
            self.tool_choice.as_tool() if isinstance(self.tool_choice, ChatTool) else self.tool_choice,
        )


@router.post("/v1/chat/completions")
@router.post("/chat/completions")
async def complete_chat(request: Request) -> Response:
    body = await ChatBody.read(request)
    answer = TurnAnswer(request, body, await plan(request, body))
    await answer.submit()
    return Delivery(ChatFormat(answer))


@router.post("/v1/chat/completions/input_tokens")
@router.post("/chat/completions/input_tokens")
async def count_chat_tokens(request: Request) -> Json:
    return {"object": "response.input_tokens", **await count_tokens(request, await ChatBody.read(request))}


class ChatFormat(OpenAIFormat):
    whole_object, chunk_object = "chat.completion", "chat.completion.chunk"
    omits_null_logprobs = True
    answer: TurnAnswer
    asked: ChatBody

    def finish_reason(self, choice: Choice) -> str:
        """Of the reasons that clients know, `content_filter` is the one for content that was withheld."""
        ending = self.answer.ending(choice)
        return "content_filter" if ending == "refusal" else ending

    def whole_content(self, choice: Choice) -> Json:
        reply = join(self.answer.deltas(choice, choice.ticket.tokens, last=True))
        message: Json = {"role": "assistant", "content": reply.content}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = [call(new_id("call_"), *made) for made in reply.calls]
        if refusal := self.answer.refusal(choice):
            message["refusal"] = refusal
        return {"message": message}

    def opening_chunks(self, choice: Choice) -> list[Json]:
        return [
            self.chunk(choice, {"delta": {"role": "assistant", "content": None}}) | self.answer.warnings()
        ]

    progress_chunks = opening_chunks

    def token_chunks(self, choice: Choice, token: Token) -> list[Json]:
        """Returns at most one chunk, since benchmarks count them. Text that is held back needs none."""
        deltas = self.answer.deltas(choice, [token])
        if not (deltas or token.logprob or self.asked.return_origins):
            return []
        origin = {"paceline": {"origin": token.origin.value}} if self.asked.return_origins else {}
        return [self.chunk(choice, {"delta": _merged(deltas)}, [token]) | origin]

    def closing_chunks(self, choice: Choice) -> list[Json]:
        held = self.answer.deltas(choice, [], last=True)
        chunks = [self.chunk(choice, {"delta": _merged(held)})] if held else []
        if refusal := self.answer.refusal(choice):
            chunks.append(self.chunk(choice, {"delta": {"refusal": refusal}}))
        chunks.append(self.last_chunk(choice, {"delta": {}}))
        if self.asked.stream_options.include_usage and all(other.is_closed for other in self.answer.choices):
            chunks.append(self.envelope | {"choices": [], "usage": self.usage()})
        chunks[-1] |= self.extras(choice)
        return chunks

    def usage(self) -> Json:
        if not self.asked.prediction:
            return super().usage()
        usages = [choice.finished.usage for choice in self.answer.choices if choice.has_finished]
        n_accepted = sum(usage.n_predicted_accepted for usage in usages)
        details = {
            "accepted_prediction_tokens": n_accepted,
            "rejected_prediction_tokens": sum(usage.n_predicted for usage in usages) - n_accepted,
        }
        return super().usage() | {"completion_tokens_details": details}

    def extras(self, choice: Choice) -> Json:
        extras, usage = super().extras(choice), choice.finished.usage
        if "__verbose" in extras:
            extras["__verbose"]["generation_settings"] |= {
                "chat_format": self.answer.turn.format_name,
                "generation_prompt": self.answer.turn.generation_prompt,
                "reasoning_format": self.asked.reasoning_format or self.answer.settings.chat.reasoning_format,
            }
        if self.asked.return_origins:
            extras["paceline"] = {
                "n_drafts": usage.n_drafts,
                "accepted_by_position": usage.accepted_by_position,
                "context_full": usage.n_prompt + usage.n_generated == self.answer.model.slot_context,
            }
        return extras


def _merged(deltas: Sequence[Delta]) -> Json:
    merged: Json = {}
    calls: dict[int, Json] = {}
    for delta in deltas:
        match delta:
            case Thought(text):
                merged["reasoning_content"] = merged.get("reasoning_content", "") + text
            case Content(text):
                merged["content"] = merged.get("content", "") + text
            case CallStart(index, name):
                calls[index] = {"index": index, **call(new_id("call_"), name, "")}
            case Arguments(index, text):
                entry = calls.setdefault(index, {"index": index, "function": {"arguments": ""}})
                entry["function"]["arguments"] += text
    return merged | ({"tool_calls": list(calls.values())} if calls else {})
