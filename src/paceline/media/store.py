"""The latest media, as the projector has cut them up or encoded them, so that neither is done twice."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from paceline.core import limits
from paceline.core.errors import NotSupportedError
from paceline.core.media import Medium
from paceline.media.images import read_image
from paceline.native.projector import Chunk, Projector
from paceline.native.vocabulary import Vocabulary

_MOST_BYTES = 2**29
_USUAL_STAND_INS = ("<|image_pad|>", "<image>", "<|image|>", "<image_soft_token>")


class Prepared(NamedTuple):
    medium: Medium
    parts: Sequence[list[int] | Chunk]  # text's tokens, and what the projector encodes
    stand_in: int  # the token that drafters and penalties see in a chunk's cells

    @property
    def n_bytes(self) -> int:
        return len(self.medium.data) + sum(part.n_bytes for part in self.parts if isinstance(part, Chunk))


class MediaStore:
    """Any thread may call it."""

    def __init__(self, projector: Projector, vocabulary: Vocabulary, identity: str) -> None:
        self.projector, self.identity = projector, identity  # That changes whenever the rows might.
        self._stand_in = min(vocabulary.whole_tokens(_USUAL_STAND_INS) or vocabulary.specials, default=0)
        self._prepared: dict[bytes, Prepared] = {}  # by digest, least recently used first
        self._lock = threading.Lock()  # One at a time, which bounds the memory that decoding takes.

    def prepare(self, medium: Medium) -> Prepared:
        with self._lock:
            found = self._prepared.pop(medium.digest, None) or Prepared(
                medium, self._parts(medium), self._stand_in
            )
            self._prepared[medium.digest] = found
            n_bytes = sum(one.n_bytes for one in self._prepared.values())
            while n_bytes > _MOST_BYTES:
                n_bytes -= self._prepared.pop(next(iter(self._prepared))).n_bytes
            return found

    def _parts(self, medium: Medium) -> Sequence[list[int] | Chunk]:
        if medium.kind not in self.projector.kinds:
            raise NotSupportedError(f"{medium.kind} input is not supported by this model's projector")
        if medium.kind == "audio":
            return self.projector.split_audio(medium.data, limits.AUDIO_SECONDS)
        image = read_image(medium.data)
        return self.projector.split_image(image.width, image.height, image.tobytes())
