"""The images and sounds of a request: finding them in its body, and giving them their places in its prompt.

While a chat's template is rendered, each has a marker in its message's text.
"""

import asyncio
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from paceline.api.generation.parts import MARKER, MARKERS, Part
from paceline.api.generation.sources import read_source
from paceline.core import limits
from paceline.core.errors import NotSupportedError, RequestError
from paceline.core.media import NATIVE_MARKER, Kind, Medium
from paceline.core.owners import Owner
from paceline.core.requests import CountTokens, MixedPrompt
from paceline.supervisor.supervisor import Supervisor

_BASE64_OF_SOUNDS = ("ZkxhQ", "SUQz", "//", "/+")  # FLAC, and MP3 with and without tags


class MediaReader:
    """Gathers one request's media, within the limits."""

    def __init__(self, supervisor: Supervisor, owner: Owner) -> None:
        self._supervisor, self._owner, self._kinds = supervisor, owner, supervisor.model.media_kinds
        self._n_bytes = self._n_tokens = 0
        self._media: list[Medium] = []

    async def mark(self, body: BaseModel) -> None:
        """Turns each of the body's parts that the model can take into a marker, or notes why it cannot."""
        found = await asyncio.to_thread(list, _media_parts(body)) if self._kinds else []
        if len(found) > limits.MEDIA:
            raise _too_many()
        for number, (part, kind, source) in enumerate(found):
            if kind in self._kinds:
                try:
                    medium = await self._checked(await self._read(kind, source))
                except RequestError as error:
                    part.type, part.text = "unreadable_media", f"attachment {number}: {error}"
                else:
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

    async def native_prompt(self, text: str, sources: Sequence[str]) -> MixedPrompt:
        """Each source is base64, and has a `NATIVE_MARKER` in the text."""
        if not self._kinds:
            raise NotSupportedError("image input is not supported: 'multimodal_data' needs a projector")
        if len(sources) > limits.MEDIA:
            raise _too_many()
        first, *others = text.split(NATIVE_MARKER)
        if len(others) != len(sources):
            raise RequestError(f"the prompt needs one {NATIVE_MARKER} for each of 'multimodal_data'")
        prompt: list[str | Medium] = [first]
        for source, after in zip(sources, others, strict=True):
            is_sound = source.startswith(_BASE64_OF_SOUNDS) or re.match("UklGR.{6}XQVZF|data:audio", source)
            prompt += await self._read("audio" if is_sound else "image", source), after
        return tuple(prompt)

    async def _read(self, kind: Kind, source: str) -> Medium:
        too_much = RequestError(
            f"the images and sounds together pass the limit of {limits.MEDIA_BYTES} bytes"
        )
        if self._n_bytes > limits.MEDIA_BYTES:
            raise too_much
        data = await read_source(
            source, kind, self._supervisor.settings.media, limits.MEDIA_BYTES - self._n_bytes
        )
        self._n_bytes += len(data)
        if self._n_bytes > limits.MEDIA_BYTES:
            raise too_much
        return Medium(kind, data, self._owner)

    async def _checked(self, medium: Medium) -> Medium:
        """The worker decodes it, and keeps the result. Past the context, the request is lost anyway."""
        if self._n_tokens < self._supervisor.model.slot_context:
            self._n_tokens += len((await self._supervisor.ask(CountTokens((medium,)))).tokens)
        return medium


def _media_parts(value: Any) -> Iterator[tuple[Part, Kind, str]]:
    """Yields each part that is an image or a sound in one of the APIs' shapes, with its URL or its base64."""
    if isinstance(value, Part):
        match value.type, dict(value):
            case "image_url" | "input_image", {"image_url": str(source) | {"url": str(source)}}:
                yield value, "image", source
            case "image", {"source": {"data": str(source)} | {"url": str(source)}}:
                yield value, "image", source
            case "input_audio", {"input_audio": {"data": str(source)} | {"url": str(source)}}:
                yield value, "audio", source
    if isinstance(value, BaseModel):
        value = list(vars(value).values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from _media_parts(item)


def _too_many() -> RequestError:
    return RequestError(f"the images and sounds pass the limit of {limits.MEDIA}")
