"""The routes for embeddings and for reranking."""

import base64
from array import array
from collections.abc import Iterable, Sequence, Sized
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, Field

from paceline.core import limits
from paceline.core.errors import NotSupportedError, RequestError
from paceline.core.events import Embedded, EmbedderInfo
from paceline.core.requests import FOREIGN_IDS, Embed, MixedPrompt
from paceline.front.api.bodies import Body, Text, aliased
from paceline.front.api.errors import Json
from paceline.front.api.generation.media import MediaReader
from paceline.front.api.generation.parts import Part, Unread
from paceline.front.api.generation.prompts import PromptObject, each_prompt, read_prompt
from paceline.front.api.owners import OwnedBody
from paceline.front.api.pieces import JsonReply, LazyList
from paceline.front.api.serving import supervisor_of, while_connected
from paceline.front.supervisor.supervisor import Supervisor

router = APIRouter()

_VECTORS_AT_ONCE = 16  # that are written before other requests get a turn
_OPENAIS_AGENTS = "openai/", "asyncopenai/", "langchain"
_OPENAIS_MODELS = "text-embedding-ada-002", "text-embedding-3-small", "text-embedding-3-large"


def _lower(given: object) -> object:
    return given.lower() if isinstance(given, str) else given


class InputsBody(OwnedBody):
    """`truncate` is TEI's and Ollama's switch, or Cohere's name for the side to cut."""

    model: str | None = None
    truncate: bool | Annotated[Literal["none", "start", "end", "left", "right"], BeforeValidator(_lower)] = (
        False
    )
    truncation_direction: Annotated[Literal["left", "right"], BeforeValidator(_lower)] = "right"

    def order(self, inputs: Iterable[MixedPrompt]) -> Embed:
        cuts_start = self.truncate in ("start", "left") or self.truncation_direction == "left"
        return Embed(tuple(inputs), truncates=self.truncate not in (False, "none"), cuts_start=cuts_start)


class PartsInput(Body):
    content: list[Part]  # as in a chat's message


Input = Text | PromptObject | PartsInput


class EmbeddingsBody(InputsBody):
    input: Input | list[Input] | None = None
    content: Input | list[Input] | None = None  # llama-server's own name for it, which gets its own reply
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None
    embd_normalize: Annotated[int, Field(ge=-1, le=2**31)] | None = None

    def inputs(self) -> list[Input]:
        given = self.content if self.input is None else self.input
        if given is None or given == []:
            raise RequestError("'input' or 'content' must have something to embed")
        inputs = each_prompt(given)
        _check_count(inputs)
        return inputs


class Document(Body):
    text: str | list[str]

    def __str__(self) -> str:
        if "image" in (self.model_extra or {}):
            raise NotSupportedError("only text can be reranked")
        return "".join(self.text)


class RerankBody(InputsBody):
    query: str | Document
    documents: list[str | Document] | None = None  # Jina's name for them
    texts: list[str | Document] | bool | None = None  # TEI's. It asks for TEI's reply, even beside those.
    max_tokens_per_doc: Annotated[int, Field(ge=0)] = 0  # Cohere's; 0 is no limit
    top_n: Annotated[int, Field(ge=0)] | None = None
    returns_text: bool = aliased(False, "return_documents", "return_text")


@router.post("/v1/embeddings")
async def embed_for_openai(request: Request) -> Response:
    body = await EmbeddingsBody.read(request)
    if _embedder(request, reranks=False).pooling == "none":
        raise RequestError("this route needs one vector for each input: add --pooling mean, cls or last")
    found = await _embed(request, body)
    if body.input is None:
        return _native_reply(found)

    def entry_of(index: int) -> Json:
        (vector,), entry = found.results[index], {"index": index, "object": "embedding"}
        if body.encoding_format == "base64":
            return entry | {"embedding": base64.b64encode(vector).decode(), "encoding_format": "base64"}
        return entry | {"embedding": _floats(vector)}

    data = LazyList(range(len(found.results)), entry_of, _VECTORS_AT_ONCE)
    return JsonReply(_envelope(request, body.model, found) | {"data": data})


@router.post("/embedding")
@router.post("/embeddings")
async def embed(request: Request) -> Response:
    return _native_reply(await _embed(request, await EmbeddingsBody.read(request)))


@router.post("/rerank")
@router.post("/reranking")
@router.post("/v1/rerank")
@router.post("/v1/reranking")
async def rerank(request: Request) -> Response:
    _embedder(request, reranks=True)
    body = await RerankBody.read(request)
    given, is_for_tei = body.documents or body.texts, body.texts not in (None, False)
    if not (given and isinstance(given, list)):
        raise RequestError("'documents' or 'texts' must have something to rank")
    texts = list(map(str, given))
    _check_count(texts)
    order = replace(body.order((text,) for text in texts), query=str(body.query))
    if body.max_tokens_per_doc:  # Clients send Cohere's usual 4096 to models with shorter contexts too.
        order = replace(order, most_document_tokens=body.max_tokens_per_doc, truncates=True)
    found = await _run(request, order)
    scores = [_floats(result[0])[0] for result in found.results]
    best = sorted(range(len(texts)), key=lambda index: -scores[index])[: body.top_n]

    def entry_of(index: int) -> Json:
        if is_for_tei:
            return {"index": index, "score": scores[index]} | (
                {"text": texts[index]} if body.returns_text else {}
            )
        document = {"document": {"text": texts[index]}} if body.returns_text else {}
        return {"index": index, "relevance_score": scores[index], **document}

    results = LazyList(best, entry_of, _VECTORS_AT_ONCE)
    return JsonReply(results if is_for_tei else _envelope(request, body.model, found) | {"results": results})


def _embedder(request: Request, *, reranks: bool) -> EmbedderInfo:
    info = supervisor_of(request).model.embedder
    if reranks and info and info.why_no_scores:
        raise NotSupportedError(f"this model cannot rerank: its file {info.why_no_scores}")
    if reranks and not (info and info.pooling == "rank"):
        raise NotSupportedError("reranking needs a model with a classifier, and perhaps --reranking")
    if not info:
        raise NotSupportedError("this model is not set to give embeddings: start it with --embeddings")
    if info.pooling == "rank" and not reranks:
        raise NotSupportedError("this model is set to rerank, and gives no embeddings: see --pooling")
    return info


async def _embed(request: Request, body: EmbeddingsBody) -> Embedded:
    supervisor, width = supervisor_of(request), _embedder(request, reranks=False).width
    if (body.dimensions or 0) > width:
        raise RequestError(f"'dimensions': this model has only {width}")
    usual = supervisor.settings.embedding.normalisation
    normalisation = usual if body.embd_normalize is None else body.embd_normalize
    order = body.order(await while_connected(request, _read_inputs(body, supervisor)))
    # LangChain, which calls through OpenAI's package, sends OpenAI's token ids to any model.
    has_ids = any(isinstance(part, int) for one in order.inputs for part in one[:1])
    if has_ids and request.headers.get("user-agent", "").lower().startswith(_OPENAIS_AGENTS):
        if body.model in _OPENAIS_MODELS:
            raise RequestError(FOREIGN_IDS)
        order = replace(order, doubts_ids=True)
    return await _run(request, replace(order, normalisation=normalisation, n_dimensions=body.dimensions))


async def _read_inputs(body: EmbeddingsBody, supervisor: Supervisor) -> list[MixedPrompt]:
    media = MediaReader(supervisor, body.owner)
    return [await _read_input(one, media) for one in body.inputs()]


async def _read_input(given: Input, media: MediaReader) -> MixedPrompt:
    """As in llama-server, nothing comes between an input's parts."""
    if not isinstance(given, PartsInput):
        return await read_prompt(given, media)
    await media.mark(given)
    unread: list[Unread] = []
    text = "".join(part.as_text(unread) for part in given.content)
    if unread:
        raise unread[0].refusal
    return media.prompt_of(text)


def _check_count(inputs: Sized) -> None:
    if len(inputs) > limits.INPUTS:
        raise RequestError(f"the inputs pass the limit of {limits.INPUTS}")


async def _run(request: Request, order: Embed) -> Embedded:
    supervisor = supervisor_of(request)
    with supervisor.submit(replace(order, adapter_scales=supervisor.adapter_scales)) as ticket:
        found = await while_connected(request, ticket.result())
    assert isinstance(found, Embedded)
    return found


def _native_reply(found: Embedded) -> Response:
    """Each input has a list of vectors, since without pooling there is one for each token."""

    def entry_of(index: int, vectors: Sequence[bytes]) -> Json:
        return {"index": index, "embedding": LazyList(vectors, _floats, _VECTORS_AT_ONCE)}

    return JsonReply([entry_of(*one) for one in enumerate(found.results)])


def _envelope(request: Request, name: str | None, found: Embedded) -> Json:
    usage = {"prompt_tokens": found.n_tokens, "total_tokens": found.n_tokens}
    return {"model": name or supervisor_of(request).model.name, "object": "list", "usage": usage}


def _floats(vector: bytes) -> list[float]:
    return array("f", vector).tolist()
