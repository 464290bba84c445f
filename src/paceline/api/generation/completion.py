"""llama-server's own `/completion`."""

from collections.abc import Sequence

from fastapi import APIRouter, Request, Response

from paceline.api.bodies import PromptBody
from paceline.api.errors import Json
from paceline.api.generation.answer import Answer
from paceline.api.generation.shapes import generation_settings, logprobs, text_of, timings
from paceline.api.serving import supervisor_of
from paceline.core.events import Finished, Token
from paceline.core.requests import Generate
from paceline.supervisor.supervisor import Supervisor
from paceline.supervisor.ticket import Ticket

router = APIRouter()


class CompletionBody(PromptBody):
    return_tokens: bool = False


@router.post("/completion")
@router.post("/completions")
async def complete(request: Request) -> Response:
    return CompletionAnswer(supervisor_of(request), await CompletionBody.read(request))


class CompletionAnswer(Answer):
    def __init__(self, supervisor: Supervisor, body: CompletionBody) -> None:
        super().__init__(supervisor, body.to_request(body.single_prompt(), supervisor), stream=body.stream)
        self._return_tokens = body.return_tokens

    def whole(self, ticket: Ticket, finished: Finished) -> Json:
        return self._summary(ticket, finished, ticket.tokens)

    def chunk(self, ticket: Ticket, token: Token, n_before: int) -> Json:
        assert ticket.admission
        return {
            "index": 0,
            "content": token.text,
            "tokens": [token.token],
            "stop": False,
            "id_slot": ticket.admission.slot,
            "tokens_predicted": n_before + 1,
            "tokens_evaluated": ticket.admission.n_prompt,
            **_probabilities([token]),
        }

    def closing_chunks(self, ticket: Ticket, finished: Finished) -> Sequence[Json]:
        return [self._summary(ticket, finished, ())]

    def _summary(self, ticket: Ticket, finished: Finished, unsent: Sequence[Token]) -> Json:
        assert ticket.admission and isinstance(ticket.request, Generate)
        usage = finished.usage
        return {
            "index": 0,
            "content": text_of(unsent),
            "tokens": [token.token for token in unsent] if self._return_tokens else [],
            "id_slot": ticket.admission.slot,
            "stop": True,
            "model": self.model.name,
            "tokens_predicted": usage.n_generated,
            "tokens_evaluated": usage.n_prompt,
            "generation_settings": {**generation_settings(ticket.request), "stream": self.stream},
            "prompt": ticket.admission.prompt_text,
            "has_new_line": "\n" in text_of(ticket.tokens),
            "truncated": finished.truncated,
            "stop_type": finished.reason.value,
            "stopping_word": finished.stop_string,
            "tokens_cached": usage.n_prompt + usage.n_timed,  # the last token has not been run
            "timings": timings(usage),
            **_probabilities(unsent),
        }


def _probabilities(tokens: Sequence[Token]) -> Json:
    return {"completion_probabilities": entries} if (entries := logprobs(tokens)) else {}
