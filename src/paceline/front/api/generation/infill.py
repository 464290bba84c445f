"""`/infill`: the text between a prefix and a suffix, for editors."""

from collections.abc import Mapping, Sequence

from fastapi import APIRouter, Request, Response

from paceline.core.errors import NotSupportedError
from paceline.core.requests import Prompt
from paceline.core.settings import USUAL_BATCH_SIZE
from paceline.front.api.bodies import Body, Text, as_prompt
from paceline.front.api.generation.answer import Answer
from paceline.front.api.generation.completion import CompletionBody, CompletionFormat
from paceline.front.api.generation.delivery import Delivery
from paceline.front.api.generation.tokens import tokens_of
from paceline.front.api.serving import supervisor_of
from paceline.front.supervisor.supervisor import Supervisor

router = APIRouter()

_NEEDED = {"pre": "prefix", "suf": "suffix", "mid": "middle"}


class Excerpt(Body):
    text: str
    filename: str = "tmp"


class InfillBody(CompletionBody):
    prompt: str = ""  # it follows the prefix, and is never cut
    input_prefix: Text
    input_suffix: Text
    input_extra: Sequence[Excerpt] = ()


@router.post("/infill")
async def infill(request: Request) -> Response:
    supervisor = supervisor_of(request)
    if missing := [name for key, name in _NEEDED.items() if key not in supervisor.model.infill_tokens]:
        raise NotSupportedError(f"this model cannot fill in: it has no token for the {', '.join(missing)}")
    body = await InfillBody.read(request)
    answer = Answer(request, body, body.to_requests([await _prompt(body, supervisor)], supervisor))
    await answer.submit()
    return Delivery(CompletionFormat(answer))


async def _prompt(body: InfillBody, supervisor: Supervisor) -> Prompt:
    """As in llama-server, prefix and suffix share a batch 3 to 1, and excerpts get the remaining context."""
    model, settings, marks = supervisor.model, supervisor.settings, supervisor.model.infill_tokens
    prefix, suffix, excerpts = [
        await tokens_of(supervisor, text, parse_special=False)
        for text in (as_prompt(body.input_prefix), as_prompt(body.input_suffix), _excerpts(body, marks))
    ]
    typed = await tokens_of(supervisor, (body.prompt,))
    bos = await tokens_of(supervisor, (model.bos_text,)) if model.adds_bos else []
    # The answer needs room too.
    batch = min(settings.compute.batch_size or USUAL_BATCH_SIZE, model.slot_context * 3 // 4)
    before = [marks["pre"], *_last(3 * (batch // 4), prefix), *typed]
    after = [marks["suf"], *suffix[: max(batch // 4 - 2 - len(typed), 0)]]
    excerpts = _last(
        model.slot_context - batch - 2 * max(body.max_tokens, settings.generation.max_tokens or 0), excerpts
    )
    return (
        *excerpts,
        *bos,
        *(after + before if settings.generation.spm_infill else before + after),
        marks["mid"],
    )


def _excerpts(body: InfillBody, marks: Mapping[str, int]) -> Prompt:
    """Lays the excerpts out as the files of a repository, if the model has tokens for that."""
    parts: list[str | int] = [marks["rep"], "myproject\n"] if "rep" in marks else []
    for excerpt in body.input_extra:
        parts += [marks["sep"], f"{excerpt.filename}\n"] if "sep" in marks else ["\n\n--- snippet ---\n\n"]
        parts.append(excerpt.text)
    return (*parts, marks["sep"], "filename\n") if "sep" in marks else tuple(parts)


def _last(count: int, tokens: Sequence[int]) -> Sequence[int]:
    return tokens[-count:] if count > 0 else ()
