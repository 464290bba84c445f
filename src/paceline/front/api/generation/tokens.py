"""The tokenizer's routes."""

from collections.abc import Sequence

from fastapi import APIRouter, Request, Response
from pydantic import Field, StrictInt

from paceline.core.requests import Detokenize, Prompt, Tokenize
from paceline.front.api.bodies import Body, Text, as_prompt
from paceline.front.api.errors import Json
from paceline.front.api.pieces import JsonReply, LazyList
from paceline.front.api.serving import supervisor_of
from paceline.front.supervisor.supervisor import Supervisor

router = APIRouter()


class TokenizeBody(Body):
    content: Text = ""
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class DetokenizeBody(Body):
    tokens: list[StrictInt] = Field(default_factory=list)


@router.post("/tokenize")
async def tokenize(request: Request) -> Response:
    body = await TokenizeBody.read(request)
    question = Tokenize(as_prompt(body.content), body.add_special, body.parse_special, body.with_pieces)
    found = await supervisor_of(request).ask(question)

    def entry_of(at: int) -> Json:
        return {"id": found.tokens[at], "piece": _text_or_bytes(found.pieces[at])}

    listed = LazyList(range(len(found.tokens)), entry_of) if body.with_pieces else LazyList(found.tokens, int)
    return JsonReply({"tokens": listed})


@router.post("/detokenize")
async def detokenize(request: Request) -> Json:
    body = await DetokenizeBody.read(request)
    found = await supervisor_of(request).ask(Detokenize(tuple(body.tokens)))
    return {"content": b"".join(found.pieces).decode(errors="replace")}


async def tokens_of(
    supervisor: Supervisor, text: Prompt, *, add_special: bool = False, parse_special: bool = True
) -> Sequence[int]:
    return (await supervisor.ask(Tokenize(text, add_special, parse_special))).tokens


def _text_or_bytes(piece: bytes) -> str | list[int]:
    """A token that holds part of a character is given as its bytes."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
