"""OpenAI's chat completions, and the prompt that they would use."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from paceline.api.bodies import Body, GenerationBody
from paceline.api.errors import Json
from paceline.api.generation.openai import OpenAIAnswer
from paceline.api.generation.shapes import text_of
from paceline.api.serving import supervisor_of
from paceline.chat.template import render
from paceline.core.errors import NotSupportedError, RequestError
from paceline.core.events import ModelInfo, Token

router = APIRouter()


class Part(Body):
    type: str
    text: str = ""


class Message(Body):
    role: str
    content: str | list[Part] | None = None

    def for_template(self) -> Json:
        """With its other fields, which some templates read, and its content as one text."""
        if self.content is None and self.role != "assistant":
            raise RequestError(f"a message from '{self.role}' needs 'content'")
        parts = (
            self.content if isinstance(self.content, list) else [Part(type="text", text=self.content or "")]
        )
        if other := next((part for part in parts if part.type != "text"), None):
            raise NotSupportedError(f"content of type '{other.type}' is not supported, only 'text'")
        return {
            **(self.model_extra or {}),
            "role": self.role,
            "content": "\n".join(part.text for part in parts),
        }


class ChatBody(GenerationBody):
    messages: Annotated[list[Message], Field(min_length=1)]
    add_generation_prompt: bool = True
    continue_final_message: bool | str = False
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0)] | None = None

    def n_top_logprobs(self) -> int | None:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("'top_logprobs' needs 'logprobs' to be true")
        if not self.logprobs:
            return super().n_top_logprobs()
        return 20 if self.top_logprobs is None else self.top_logprobs  # llama-server's default

    def prompt(self, model: ModelInfo) -> str:
        if self.messages[-1].role == "assistant" and (
            self.add_generation_prompt or self.continue_final_message
        ):
            raise NotSupportedError("continuing a last message from the assistant is not supported")
        variables = {**self.chat_template_kwargs, "add_generation_prompt": self.add_generation_prompt}
        return render(model, [message.for_template() for message in self.messages], variables)


@router.post("/v1/chat/completions")
@router.post("/chat/completions")
async def complete_chat(request: Request) -> Response:
    supervisor, body = supervisor_of(request), await ChatBody.read(request)
    return ChatAnswer(supervisor, body, (body.prompt(supervisor.model),))


@router.post("/apply-template")
async def apply_template(request: Request) -> Json:
    return {"prompt": (await ChatBody.read(request)).prompt(supervisor_of(request).model)}


class ChatAnswer(OpenAIAnswer):
    whole_object, chunk_object = "chat.completion", "chat.completion.chunk"

    def opening_chunks(self) -> Sequence[Json]:
        return [self.reply({"delta": {"role": "assistant", "content": None}})]

    def content(self, tokens: Sequence[Token]) -> Json:
        if self.stream:
            return {"delta": {"content": text_of(tokens)} if tokens else {}}
        return {"message": {"role": "assistant", "content": text_of(tokens)}}
