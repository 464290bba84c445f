"""Images and sounds in a prompt.

Each cell of the cache has an entry in a text's tokens. For a cell that holds part of an image or a sound,
that entry is a stand-in, and the text's attachments say what is really there.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from paceline.core.owners import NOBODY, Owner

Kind = Literal["image", "audio"]
NATIVE_MARKER = "<__media__>"  # It stands for a medium in the prompts of llama-server's own route.


@dataclass(frozen=True)
class Medium:
    """A file as a client sent it."""

    kind: Kind
    data: bytes = field(repr=False)
    owner: Owner = NOBODY

    @cached_property
    def digest(self) -> bytes:
        """Caches go by this, so one owner cannot tell from their speed what another has sent."""
        return hashlib.sha256(ascii((self.kind, *self.owner)).encode() + self.data).digest()


class Span(NamedTuple):
    """A run of cells that the projector fills. With M-RoPE, it has fewer positions than cells."""

    start: int
    stop: int
    n_positions: int


class Attachment(NamedTuple):
    """The tokens that a medium became: its spans, and the text around and between them."""

    start: int
    stop: int
    medium: Medium
    spans: Sequence[Span]


class Attachments(tuple[Attachment, ...]):
    """Those of one text, in order."""

    @property
    def spans(self) -> Iterator[Span]:
        return (span for one in self for span in one.spans)

    def position_after(self, length: int) -> int:
        """Returns the position that follows the text's first `length` tokens."""
        if not self:
            return length
        return length - sum(stop - start - own for start, stop, own in self.spans if stop <= length)

    def span_ending(self, length: int) -> Span | None:
        """Returns the span that has the last of the first `length` tokens, where no cache can resume."""
        return next((span for span in self.spans if span.start < length <= span.stop), None)

    def resumable(self, length: int) -> int:
        span = self.span_ending(length)
        return span.start if span else length

    def before(self, length: int) -> "Attachments":
        return Attachments(one for one in self if one.start < length)
