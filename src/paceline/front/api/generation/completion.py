"""llama-server's own `/completion`."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem

from fastapi import APIRouter, Request, Response

from paceline.core.events import Token
from paceline.front.api.errors import Json
from paceline.front.api.generation.answer import Answer
from paceline.front.api.generation.choice import Choice
from paceline.front.api.generation.delivery import Delivery
from paceline.front.api.generation.prompts import PromptBody, read_prompts
from paceline.front.api.generation.shapes import probabilities, text_of
from paceline.front.api.generation.summary import summary
from paceline.front.api.generation.wire import WireFormat
from paceline.front.api.serving import supervisor_of, while_connected

router = APIRouter()


class CompletionBody(PromptBody):
    return_tokens: bool = False
    response_fields: Sequence[str] = ()


@router.post("/completion")
@router.post("/completions")
async def complete(request: Request) -> Response:
    supervisor, body = supervisor_of(request), await CompletionBody.read(request)
    prompts = await while_connected(request, read_prompts(body, supervisor))
    answer = Answer(request, body, body.to_requests(prompts, supervisor))
    await answer.submit()
    return Delivery(CompletionFormat(answer))


class CompletionFormat(WireFormat):
    asked: CompletionBody

    def whole(self) -> Json | list[Json]:
        replies = [self._reply(choice) for choice in self.answer.choices]
        return replies if len(replies) > 1 else replies[0]

    def progress_chunks(self, choice: Choice) -> list[Json]:
        return [_chunk(choice, [])]

    def opening_chunks(self, choice: Choice) -> list[Json]:
        echoed = {"content": choice.admission.prompt_text, "tokens": []}
        return [_chunk(choice, choice.ticket.scored_prompt) | echoed] if self.asked.echo else []

    def token_chunks(self, choice: Choice, token: Token) -> list[Json]:
        return [_chunk(choice, [token])]

    def closing_chunks(self, choice: Choice) -> list[Json]:
        return [self._reply(choice)]

    def _reply(self, choice: Choice) -> Json:
        reply = summary(self.answer, choice, with_tokens=self.asked.return_tokens)
        if self.asked.echo and not self.asked.stream:
            reply["content"] = reply["prompt"] + reply["content"]
        wanted = self.asked.response_fields
        return (_only(wanted, reply) if wanted else reply) | self.answer.warnings()


def _chunk(choice: Choice, tokens: Sequence[Token]) -> Json:
    entries = probabilities(tokens, choice.request)
    return {
        "index": choice.index,
        "content": text_of(tokens),
        "tokens": [token.token for token in tokens],
        "stop": False,
        "id_slot": choice.admission.slot,
        "tokens_predicted": choice.ticket.n_read,
        "tokens_evaluated": choice.admission.n_prompt,
        **({"completion_probabilities": entries} if entries else {}),
    }


def _only(paths: Sequence[str], reply: Json) -> Json:
    """Picks fields out of the reply.

    A path such as `timings/prompt_n` becomes a key of the result. A path that leads nowhere is left out.
    """
    found = {}
    for path in paths:
        with suppress(KeyError, TypeError):
            found[path] = reduce(getitem, path.split("/"), reply)
    return found
