"""The routes for embeddings and for reranking."""

import base64
from array import array
from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from paceline.api.bodies import Body, Text, aliased, as_prompt
from paceline.api.errors import Json
from paceline.api.pieces import JsonReply, LazyList
from paceline.api.serving import supervisor_of, while_connected
from paceline.core import limits
from paceline.core.errors import NotSupportedError, RequestError
from paceline.core.events import Embedded, EmbedderInfo
from paceline.core.requests import Embed, Prompt

router = APIRouter()

_VECTORS_AT_ONCE = 16  # that are written before other requests get a turn


class EmbeddingsBody(Body):
    model: str | None = None
    input: Text | list[Text] | None = None
    content: Text | list[Text] | None = None  # llama-server's own name for it, which gets its own reply
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None
    embd_normalize: Annotated[int, Field(ge=-1, le=2**31)] | None = None

    def prompts(self) -> tuple[Prompt, ...]:
        """A list is one input if it has a token id in it, and otherwise a list of inputs."""
        given = self.content if self.input is None else self.input
        if given is None or given == []:
            raise RequestError("'input' or 'content' must have something to embed")
        if isinstance(given, str) or any(isinstance(part, int) for part in given):
            return (as_prompt(given),)  # type: ignore[arg-type]
        return tuple(map(as_prompt, given))  # type: ignore[arg-type]


class Document(Body):
    text: str | list[str]

    def __str__(self) -> str:
        if "image" in (self.model_extra or {}):
            raise NotSupportedError("only text can be reranked")
        return "".join(self.text)


class RerankBody(Body):
    model: str | None = None
    query: str | Document
    documents: list[str | Document] | None = None  # Jina's name for them
    texts: list[str | Document] | None = None  # TEI's, which gets TEI's reply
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
    if not (texts := list(map(str, body.documents or body.texts or ()))):
        raise RequestError("'documents' or 'texts' must have something to rank")
    found = await _run(request, Embed(tuple((text,) for text in texts), query=str(body.query)))
    scores = [_floats(result[0])[0] for result in found.results]
    best = sorted(range(len(texts)), key=lambda index: -scores[index])[: body.top_n]

    def entry_of(index: int) -> Json:
        if body.texts is not None:
            return {"index": index, "score": scores[index]} | (
                {"text": texts[index]} if body.returns_text else {}
            )
        document = {"document": {"text": texts[index]}} if body.returns_text else {}
        return {"index": index, "relevance_score": scores[index], **document}

    results = LazyList(best, entry_of, _VECTORS_AT_ONCE)
    return JsonReply(
        results if body.texts is not None else _envelope(request, body.model, found) | {"results": results}
    )


def _embedder(request: Request, *, reranks: bool) -> EmbedderInfo:
    info = supervisor_of(request).model.embedder
    if reranks and not (info and info.pooling == "rank"):
        raise NotSupportedError("reranking needs a model with a classifier, and perhaps --reranking")
    if not info:
        raise NotSupportedError("this model is not set to give embeddings: start it with --embeddings")
    if info.pooling == "rank" and not reranks:
        raise NotSupportedError("this model is set to rerank, and gives no embeddings: see --pooling")
    return info


async def _embed(request: Request, body: EmbeddingsBody) -> Embedded:
    width, usual = (
        _embedder(request, reranks=False).width,
        supervisor_of(request).settings.embedding.normalisation,
    )
    if (body.dimensions or 0) > width:
        raise RequestError(f"'dimensions': this model has only {width}")
    normalisation = usual if body.embd_normalize is None else body.embd_normalize
    return await _run(
        request, Embed(body.prompts(), normalisation=normalisation, n_dimensions=body.dimensions)
    )


async def _run(request: Request, order: Embed) -> Embedded:
    if len(order.inputs) > limits.INPUTS:
        raise RequestError(f"the inputs pass the limit of {limits.INPUTS}")
    with supervisor_of(request).submit(order) as ticket:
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
