"""An answer's text, from its tokens' bytes."""

import codecs
from collections.abc import Sequence


class TextStream:
    """Releases whole characters only, and nothing that may turn out to be part of a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = [stop for stop in stops if stop]
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""
        self.stop_string: str | None = None  # set when one has been met

    def add(self, piece: bytes, *, last: bool) -> str:
        text = self._held + self._decoder.decode(piece, final=last)
        if found := [(text.index(stop), stop) for stop in self._stops if stop in text]:
            end, self.stop_string = min(found)
        else:
            end = len(text) if last else self._start_of_possible_stop(text)
        self._held = text[end:]
        return text[:end]

    def _start_of_possible_stop(self, text: str) -> int:
        starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        return next(starts, len(text)) if self._stops else len(text)


class Indentation:
    """Ends an answer at a line, other than its first, that is indented by less than `least` characters."""

    def __init__(self, least: int) -> None:
        self._least, self._n_owed = least, 0

    def allowed(self, piece: bytes) -> bytes:
        for at, byte in enumerate(piece) if self._least else ():
            if self._n_owed and byte not in b" \t":
                return piece[:at]
            self._n_owed = self._least if byte == ord("\n") else max(self._n_owed - 1, 0)
        return piece
