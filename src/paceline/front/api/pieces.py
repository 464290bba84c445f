"""JSON that is written in pieces, so that a huge reply neither fills the memory nor holds others up."""

import asyncio
import json
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from fastapi import Response
from starlette.types import Receive, Scope, Send

_PIECE_BYTES = 2**16
_STAND_IN = secrets.token_hex(16)  # holds the place of a list, and never reaches a client


@dataclass(frozen=True)
class LazyList:
    """Stands for a list in a reply. Its entries are made as they are written, `step` at a time."""

    items: Sequence[Any]
    entry_of: Callable[[Any], object]
    step: int = 1000

    def __len__(self) -> int:
        return len(self.items)


def json_parts(value: object, *, ensure_ascii: bool) -> Iterator[str]:
    lists: list[LazyList] = []

    def set_aside(found: LazyList) -> str:
        lists.append(found)
        return _STAND_IN

    encode = json.JSONEncoder(ensure_ascii=ensure_ascii, separators=(",", ":"), default=set_aside).encode
    first, *others = encode(value).split(f'"{_STAND_IN}"')
    yield first
    for lazy, after in zip(lists, others, strict=True):
        yield "["
        for at in range(0, len(lazy), lazy.step):
            yield (
                "," * bool(at) + encode([lazy.entry_of(one) for one in lazy.items[at : at + lazy.step]])[1:-1]
            )
        yield "]" + after


def joined(parts: Iterable[str]) -> Iterator[bytes]:
    """Joins small parts into pieces that are worth a write."""
    held, size = list[str](), 0
    for part in parts:
        held.append(part)
        if (size := size + len(part)) >= _PIECE_BYTES:
            yield "".join(held).encode()
            held, size = [], 0
    if size:
        yield "".join(held).encode()


class JsonReply(Response):
    """A reply that may hold a `LazyList`. One that is a single piece is sent with its length."""

    media_type = "application/json"

    def __init__(self, value: object) -> None:
        self._pieces = joined(json_parts(value, ensure_ascii=False))
        super().__init__(next(self._pieces))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (second := next(self._pieces, None)):
            return await super().__call__(scope, receive, send)
        del self.headers["content-length"]
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for piece in chain([self.body, second], self._pieces):
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            await asyncio.sleep(0)
        return await send({"type": "http.response.body"})
