"""The images and sounds of a request: finding them in its body, and giving them their places in its prompt.

While a chat's template is rendered, each has a marker in its message's text.
"""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel

from paceline.core import limits
from paceline.core.errors import ComputeError, NotSupportedError, RequestError
from paceline.core.media import NATIVE_MARKER, Kind, Medium
from paceline.core.owners import Owner
from paceline.core.requests import CountTokens, MixedPrompt
from paceline.front.api.generation.parts import MARKER, MARKERS, Part
from paceline.front.api.generation.sources import read_source
from paceline.front.supervisor.supervisor import Supervisor

_SOUND = re.compile(rb"fLaC|ID3|\xff[\xe0-\xff]|RIFF.{4}WAVE", re.DOTALL)  # MP3 may lack its tags
_KINDS: dict[str, Kind] = {  # by a part's type
    **dict.fromkeys(("image_url", "input_image", "image"), "image"),
    **dict.fromkeys(("audio_url", "input_audio", "audio"), "audio"),
}
_SOURCE_FIELDS = (*_KINDS, "source", "url", "data")


class _PastLimitsError(RequestError):
    """A request's media are too many or too large together."""


class MediaReader:
    """Gathers one request's media, within the limits."""

    def __init__(self, supervisor: Supervisor, owner: Owner) -> None:
        self._supervisor, self._owner, self._kinds = supervisor, owner, supervisor.model.media_kinds
        self._n_read = self._n_bytes = self._n_tokens = 0
        self._media: list[Medium] = []

    async def mark(self, body: BaseModel) -> None:
        """Turns each of the body's parts that the model can take into a marker, or notes why it cannot.

        The latest are read first, so that a history which has passed the limits loses only its oldest.
        """
        found = await asyncio.to_thread(list, _media_parts(body)) if self._kinds else []
        read: list[tuple[int, Part, Medium]] = []
        for number, (part, kind, source) in reversed(list(enumerate(found))):
            if kind in self._kinds:
                with _noting_failure(part, number):
                    read.append((number, part, await self._read(kind, source)))
        for number, part, medium in reversed(read):
            with _noting_failure(part, number):
                await self._check(medium)
                part.type, part.text = "text", MARKER.format(len(self._media))
                self._media.append(medium)

    def prompt_of(self, text: str) -> MixedPrompt:
        """Puts the media where their markers have come to be."""
        if not self._media:
            return (text,)
        pieces = MARKERS.split(text)
        if len(pieces) // 2 > limits.MEDIA:
            raise _too_many()
        by_number = {str(number): medium for number, medium in enumerate(self._media)}
        return tuple(by_number.get(piece, "") if at % 2 else piece for at, piece in enumerate(pieces))

    def without_markers(self, places: Sequence[int], text: str) -> tuple[int, ...]:
        """Returns where these places in the text are once its markers have become media."""
        if not self._media:
            return tuple(places)
        markers = [one.span() for one in MARKERS.finditer(text)]
        return tuple(
            at - sum(min(stop, at) - start for start, stop in markers if start < at) for at in places
        )

    def n_missing_from(self, text: str) -> int:
        return len(self._media) - len(set(MARKERS.findall(text))) if self._media else 0

    async def native_prompt(self, text: str, sources: Sequence[str]) -> MixedPrompt:
        """Each source is base64, and has a `NATIVE_MARKER` in the text."""
        if not self._kinds:
            raise NotSupportedError("image input is not supported: 'multimodal_data' needs a projector")
        first, *others = text.split(NATIVE_MARKER)
        if len(others) != len(sources):
            raise RequestError(f"the prompt needs one {NATIVE_MARKER} for each of 'multimodal_data'")
        prompt: list[str | Medium] = [first]
        for source, after in zip(sources, others, strict=True):
            medium = await self._read(None, source)
            await self._check(medium)
            prompt += medium, after
        return tuple(prompt)

    async def _read(self, kind: Kind | None, source: str) -> Medium:
        self._n_read += 1
        if self._n_read > limits.MEDIA or self._n_bytes > limits.MEDIA_BYTES:
            raise _too_many()
        data = await read_source(source, kind, self._supervisor.settings.media, limits.MEDIUM_BYTES)
        self._n_bytes += len(data)
        if len(data) > limits.MEDIUM_BYTES:
            raise RequestError(f"an image or a sound passes the limit of {limits.MEDIUM_BYTES} bytes")
        if self._n_bytes > limits.MEDIA_BYTES:
            raise _too_many()
        return Medium(kind or ("audio" if _SOUND.match(data) else "image"), data, self._owner)

    async def _check(self, medium: Medium) -> None:
        """The worker decodes it, and keeps the result. It gets one at a time, so that clients take turns."""
        if self._n_tokens < self._supervisor.model.slot_context:  # Past it, the request is lost anyway.
            self._n_tokens += len((await self._supervisor.ask(CountTokens((medium,)))).tokens)


@contextmanager
def _noting_failure(part: Part, number: int) -> Iterator[None]:
    try:
        yield
    except (RequestError, ComputeError) as error:
        is_its_own = not isinstance(error, _PastLimitsError)
        part.type, part.text = (
            "unreadable_media",
            f"attachment {number}: {error}" if is_its_own else str(error),
        )


def n_media_characters(body: BaseModel) -> int:
    """Returns about how much of the body is in media and files, whether or not a model could read them."""
    return sum(_n_characters(dict(part)) for part in _parts(body) if part.is_media)


def _n_characters(value: object) -> int:
    if isinstance(value, dict):
        return sum(map(_n_characters, value.values()))
    return len(value) if isinstance(value, str) else 0


def _parts(value: Any) -> Iterator[Part]:
    if isinstance(value, Part):
        yield value
    if isinstance(value, BaseModel):
        value = list(vars(value).values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from _parts(item)


def _media_parts(body: BaseModel) -> Iterator[tuple[Part, Kind, str]]:
    """Yields each part that is an image or a sound in one of the APIs' shapes, with its URL or its base64."""
    for part in filter(lambda part: part.type in _KINDS, _parts(body)):
        for value in map(dict(part).get, _SOURCE_FIELDS):
            match value:
                case str(source) | {"data": str(source)} | {"url": str(source)} if source:
                    yield part, _KINDS[part.type], source
                    break


def _too_many() -> RequestError:
    return _PastLimitsError(
        f"the images and sounds pass the limit of {limits.MEDIA}, or of {limits.MEDIA_BYTES} bytes together"
    )
