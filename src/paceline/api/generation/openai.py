"""OpenAI's text completions, and the envelope that they share with its chat completions."""

import secrets
import time
from abc import abstractmethod
from collections.abc import Sequence

from fastapi import APIRouter, Request, Response

from paceline.api.bodies import GenerationBody, PromptBody
from paceline.api.errors import Json
from paceline.api.generation.answer import Answer
from paceline.api.generation.shapes import BUILD, logprobs, text_of, timings
from paceline.api.serving import supervisor_of
from paceline.core.events import Finished, StopReason, Token, Usage
from paceline.core.requests import Prompt
from paceline.supervisor.supervisor import Supervisor
from paceline.supervisor.ticket import Ticket

router = APIRouter()


@router.post("/v1/completions")
async def complete_text(request: Request) -> Response:
    body = await PromptBody.read(request)
    return TextAnswer(supervisor_of(request), body, body.single_prompt())


class OpenAIAnswer(Answer):
    end_of_stream = b"data: [DONE]\n\n"
    whole_object: str
    chunk_object: str

    def __init__(self, supervisor: Supervisor, body: GenerationBody, prompt: Prompt) -> None:
        super().__init__(supervisor, body.to_request(prompt, supervisor), stream=body.stream)
        self._usage_chunk = body.stream_options.include_usage
        self._envelope = {
            "id": f"chatcmpl-{secrets.token_hex(16)}",
            "object": self.chunk_object if body.stream else self.whole_object,
            "created": int(time.time()),
            "model": self.model.name,
            "system_fingerprint": BUILD,
        }

    @abstractmethod
    def content(self, tokens: Sequence[Token]) -> Json:
        """The fields of a choice that carry these tokens' text."""

    def whole(self, ticket: Ticket, finished: Finished) -> Json:
        reply = self.reply(self.content(ticket.tokens), ticket.tokens, finished)
        return reply | {"usage": _usage(finished.usage), "timings": timings(finished.usage)}

    def chunk(self, ticket: Ticket, token: Token, n_before: int) -> Json:
        return self.reply(self.content([token]), [token])

    def closing_chunks(self, ticket: Ticket, finished: Finished) -> Sequence[Json]:
        chunks = [self.reply(self.content(()), (), finished)]
        if self._usage_chunk:
            chunks.append({**self._envelope, "choices": [], "usage": _usage(finished.usage)})
        chunks[-1]["timings"] = timings(finished.usage)
        return chunks

    def reply(self, content: Json, tokens: Sequence[Token] = (), finished: Finished | None = None) -> Json:
        entries = logprobs(tokens)
        reason = finished and ("length" if finished.reason is StopReason.LIMIT else "stop")
        choice = {"index": 0, **content, "logprobs": {"content": entries} if entries else None}
        return {**self._envelope, "choices": [choice | {"finish_reason": reason}]}


class TextAnswer(OpenAIAnswer):
    whole_object = chunk_object = "text_completion"

    def content(self, tokens: Sequence[Token]) -> Json:
        return {"text": text_of(tokens)}

    def closing_chunks(self, ticket: Ticket, finished: Finished) -> Sequence[Json]:
        """llama-server gives this route's usage without being asked."""
        *others, last = super().closing_chunks(ticket, finished)
        return [*others, last | {"usage": _usage(finished.usage)}]


def _usage(usage: Usage) -> Json:
    return {
        "completion_tokens": usage.n_generated,
        "prompt_tokens": usage.n_prompt,
        "total_tokens": usage.n_prompt + usage.n_generated,
        "prompt_tokens_details": {"cached_tokens": usage.n_cached},
    }
