"""What the projector has made of the latest media, so that an image is neither cut up nor encoded twice."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from paceline.core import limits
from paceline.core.errors import NotSupportedError
from paceline.core.media import Medium
from paceline.core.recent import Recent
from paceline.native.passes import Floats
from paceline.native.projector import Chunk, Projector, Signal, Split
from paceline.native.vocabulary import Vocabulary
from paceline.worker.media.images import read_image

_MOST_FILE_BYTES, _MOST_SIGNAL_BYTES, _MOST_ROW_BYTES = limits.MEDIA_BYTES + 2**27, 2**28, 2**29
_BYTES_PER_CELL, _SIGNAL_BYTES_PER_CELL = 64, 2**16  # about the most of a chunk's layout, and of its pixels
_USUAL_STAND_INS = ("<|image_pad|>", "<image>", "<|image|>", "<image_soft_token>")


class Prepared(NamedTuple):
    medium: Medium
    parts: Sequence[list[int] | Chunk]  # text's tokens, and what the projector encodes
    stand_in: int  # the token that drafters and penalties see in a chunk's cells


class MediaStore:
    """Any thread may `prepare`. Only the engine's may ask for rows."""

    def __init__(self, projector: Projector, vocabulary: Vocabulary) -> None:
        self.projector = projector
        self._stand_in = min(vocabulary.whole_tokens(_USUAL_STAND_INS) or vocabulary.specials, default=0)
        self._prepared = Recent[Prepared](_MOST_FILE_BYTES)
        self._signals = Recent[Sequence[Signal]](_MOST_SIGNAL_BYTES)
        self._rows = Recent[Floats](_MOST_ROW_BYTES)
        self._preparing = threading.Lock()  # One at a time, which bounds the memory that decoding takes.

    def prepare(self, medium: Medium) -> Prepared:
        if found := self._prepared.get(medium.digest):
            return found
        with self._preparing:
            split = self._split(medium)
        found = Prepared(medium, split.parts, self._stand_in)
        self._prepared.put(medium.digest, found, len(medium.data) + _BYTES_PER_CELL * split.n_cells)
        return found

    def rows_of(self, chunk: Chunk, on_progress: Callable[[], None]) -> Floats:
        """If it has to be encoded, `on_progress` is called first and then for each layer."""
        medium = chunk.medium
        if (rows := self._rows.get((medium.digest, chunk.number))) is None:
            on_progress()
            signals = self._signals.get(medium.digest) or self._split(medium).signals
            rows = self.projector.encode(signals[chunk.number], on_progress)
            self._rows.put((medium.digest, chunk.number), rows, rows.nbytes)
        return rows

    def _split(self, medium: Medium) -> Split:
        if medium.kind not in self.projector.kinds:
            raise NotSupportedError(f"{medium.kind} input is not supported by this model's projector")
        if medium.kind == "audio":
            split = self.projector.split_audio(medium, limits.AUDIO_SECONDS)
        else:
            image = read_image(medium.data)
            split = self.projector.split_image(medium, image.width, image.height, image.tobytes())
        self._signals.put(medium.digest, split.signals, _SIGNAL_BYTES_PER_CELL * split.n_cells)
        return split
