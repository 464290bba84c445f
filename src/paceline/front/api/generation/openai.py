"""OpenAI's text completions, and the envelope that they share with its chat completions."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

from fastapi import APIRouter, Request, Response

from paceline.core.events import StopReason, Token
from paceline.front.api.errors import Json
from paceline.front.api.generation.answer import Answer
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.delivery import Delivery
from paceline.front.api.generation.prompts import PromptBody, read_prompts
from paceline.front.api.generation.shapes import (
    BUILD,
    classic_logprobs,
    new_id,
    probabilities,
    text_of,
    timings,
)
from paceline.front.api.generation.summary import summary
from paceline.front.api.generation.wire import WireFormat
from paceline.front.api.serving import supervisor_of, while_connected

router = APIRouter()

_VERBOSE_LEVEL = 10  # from this log verbosity on, llama-server adds `__verbose` unasked


@router.post("/v1/completions")
async def complete_text(request: Request) -> Response:
    supervisor, body = supervisor_of(request), await PromptBody.read(request)
    prompts = await while_connected(request, read_prompts(body, supervisor))
    answer = Answer(request, body, body.to_requests(prompts, supervisor))
    await answer.submit()
    return Delivery(TextFormat(answer))


class OpenAIFormat(WireFormat):
    end_of_stream = b"data: [DONE]\n\n"
    whole_object: str
    chunk_object: str
    omits_null_logprobs = False

    @abstractmethod
    def whole_content(self, choice: Choice) -> Json:
        """Returns the fields of a finished choice that carry its text."""

    def finish_reason(self, choice: Choice) -> str:
        return "length" if choice.finished.reason is StopReason.LIMIT else "stop"

    def whole(self) -> Json:
        choices = [
            self._entry(
                choice,
                self.whole_content(choice),
                choice.ticket.scored_prompt.followed_by(choice.ticket.tokens),
            )
            | {"finish_reason": self.finish_reason(choice)}
            for choice in self.answer.choices
        ]
        return (
            self.envelope | {"choices": choices, "usage": self.usage()} | self.extras(self.answer.choices[0])
        )

    def chunk(self, choice: Choice, content: Json, tokens: Sequence[Token] = ()) -> Json:
        return self.envelope | {"choices": [self._entry(choice, content, tokens)]}

    def last_chunk(self, choice: Choice, content: Json) -> Json:
        chunk = self.chunk(choice, content)
        chunk["choices"][0]["finish_reason"] = self.finish_reason(choice)
        return chunk

    def usage(self) -> Json:
        """Returns the usage of the finished choices. A prompt counts once, however many choices it has."""
        finished = [choice for choice in self.answer.choices if choice.has_finished]
        prompts = {choice.index // self.asked.n_choices: choice.finished.usage for choice in finished[::-1]}
        n_prompt = sum(usage.n_prompt for usage in prompts.values())
        n_generated = sum(choice.finished.usage.n_generated for choice in finished)
        return {
            "completion_tokens": n_generated,
            "prompt_tokens": n_prompt,
            "total_tokens": n_prompt + n_generated,
            "prompt_tokens_details": {"cached_tokens": sum(usage.n_cached for usage in prompts.values())},
        }

    def extras(self, choice: Choice) -> Json:
        """Returns the fields that llama-server adds to OpenAI's reply."""
        verbose = self.asked.verbose or self.answer.settings.log.verbosity >= _VERBOSE_LEVEL
        details = {"__verbose": summary(self.answer, choice)} if verbose else {}
        return {"timings": timings(choice.finished.usage), **self.answer.warnings(), **details}

    def _entry(self, choice: Choice, content: Json, tokens: Sequence[Token]) -> Json:
        entry = {"index": choice.index, **content, "finish_reason": None}
        if entries := probabilities(tokens, choice.request):
            classic = (
                classic_logprobs(tokens, choice.place_text(tokens)) if choice.request.scores_prompt else {}
            )
            return entry | {"logprobs": {"content": entries, **classic}}
        return entry if self.omits_null_logprobs else entry | {"logprobs": None}

    @cached_property
    def envelope(self) -> Json:
        return {
            "id": new_id("chatcmpl-"),
            "object": self.chunk_object if self.asked.stream else self.whole_object,
            "created": int(time.time()),
            "model": self.answer.model.name,
            "system_fingerprint": BUILD,
        }


class TextFormat(OpenAIFormat):
    whole_object = chunk_object = "text_completion"

    def whole_content(self, choice: Choice) -> Json:
        echoed = choice.admission.prompt_text if self.asked.echo else ""
        return {"text": echoed + text_of(choice.ticket.tokens)}

    def progress_chunks(self, choice: Choice) -> list[Json]:
        return [self.chunk(choice, {"text": ""})]

    def opening_chunks(self, choice: Choice) -> list[Json]:
        echoed = {"text": choice.admission.prompt_text}
        return [self.chunk(choice, echoed, choice.ticket.scored_prompt)] if self.asked.echo else []

    def token_chunks(self, choice: Choice, token: Token) -> list[Json]:
        return [self.chunk(choice, {"text": token.text}, [token])]

    def closing_chunks(self, choice: Choice) -> list[Json]:
        """llama-server gives this route's usage in the last chunk, asked or not."""
        return [self.last_chunk(choice, {"text": ""}) | {"usage": self.usage()} | self.extras(choice)]
