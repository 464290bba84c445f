"""What a worker is doing, in memory that it shares with the front, where it outlasts a crash or a hang."""

import mmap
import struct
from enum import Enum
from typing import NamedTuple

_BEAT = struct.Struct("<QQdQ")
_N_NOTES, _NOTE_BYTES = 8, 256
SIZE = _BEAT.size + _N_NOTES * _NOTE_BYTES


class Stage(Enum):
    LOAD = 0
    IDLE = 1
    PREFILL = 2
    DRAFT = 3
    VERIFY = 4


class Beat(NamedTuple):
    number: int
    stage: Stage
    expected_s: float  # the expected time until the next beat
    may_compile: bool = False  # a GPU's driver may have shaders to compile first


class Pulse:
    """The shared memory that holds a worker's latest beat and libllama's last messages.

    `descriptor` refers to a file of `SIZE` zero bytes. Without one, no other process sees the memory.
    """

    def __init__(self, descriptor: int = -1) -> None:
        self._memory, self._n_beats = mmap.mmap(descriptor, SIZE), 0

    def beat(self, stage: Stage, expected_s: float = 0, *, may_compile: bool = False) -> None:
        self._n_beats += 1
        _BEAT.pack_into(self._memory, 0, self._n_beats, stage._value_, expected_s, may_compile)

    def note(self, message: str) -> None:
        """Stores a message. Only the last few are kept."""
        latest = message.encode()[:_NOTE_BYTES].ljust(_NOTE_BYTES, b"\0")
        self._memory[_BEAT.size :] = self._memory[_BEAT.size + _NOTE_BYTES :] + latest

    def latest(self) -> Beat:
        number, stage, expected_s, may_compile = _BEAT.unpack_from(self._memory)
        return Beat(number, Stage(stage), expected_s, bool(may_compile))

    def notes(self) -> list[str]:
        notes = (self._memory[at : at + _NOTE_BYTES] for at in range(_BEAT.size, SIZE, _NOTE_BYTES))
        return [text for note in notes if (text := note.rstrip(b"\0").decode(errors="replace"))]

    def close(self) -> None:
        self._memory.close()
