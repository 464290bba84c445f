"""A projector, which turns an image or a sound into rows for the target, through libmtmd."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paceline.core.errors import ComputeError, ModelError, RequestError
from paceline.core.media import Kind, Medium
from paceline.native import binding
from paceline.native.devices import gpus
from paceline.native.library import start, take_error
from paceline.native.model import Model
from paceline.native.passes import Floats

_NODES_PER_BEAT = 24  # about a layer of the encoder
_SHORTEST_SOUND = 0.1  # seconds; libmtmd aborts on a few samples


class ProjectorOptions(NamedTuple):
    gpu: str | None  # the name of its device, unless that is the CPU
    threads: int
    flash_attention: str
    min_tokens: int | None  # for an image, where the projector can vary that
    max_tokens: int | None


class ProjectorNeeds(NamedTuple):
    n_bytes: Counter[str]  # of weights and buffers, by device
    most_tokens_at_once: int  # of an image that must be read in one pass, or 0 if none must


Signal = binding.Signal  # a chunk's pixels or sound, ready to be encoded


class Chunk:
    """The cells that a tile of an image, or a stretch of sound, fills. `number` counts it in its medium."""

    def __init__(self, medium: Medium, number: int, signal: Signal) -> None:
        self.medium, self.number = medium, number
        self.n_cells, self.n_positions, self.is_causal = signal.n_cells, signal.n_positions, signal.is_causal
        self._axes = np.arange(self.n_cells, dtype=np.int32).repeat(4).reshape(-1, 4)
        self._moves = np.ones(4, np.int32)
        if signal.has_axes:  # Which axes count from the chunk's first position depends on the model.
            self._axes, shifted = (np.array(signal.axes(first), np.int32) for first in (0, 1))
            self._moves = shifted - self._axes

    def axes(self, first_position: int) -> np.ndarray:
        """Returns each cell's position on M-RoPE's four axes. A model without it reads only the first."""
        return np.asarray(self._axes + first_position * self._moves, np.int32)


class Split(NamedTuple):
    """A medium as the projector has cut it up."""

    parts: list[list[int] | Chunk]  # the chunks, and the tokens of the text around and between them
    signals: list[Signal]  # of each chunk

    @property
    def n_cells(self) -> int:
        return sum(part.n_cells for part in self.parts if isinstance(part, Chunk))


class Projector:
    """Any thread may split, but only the one that runs the target may encode."""

    def __init__(self, path: Path, model: Model, options: ProjectorOptions) -> None:
        start()
        self._handle = handle = binding.Projector(path, model.handle, _params(options), _NODES_PER_BEAT)
        if not handle.is_loaded:
            raise ModelError(f"cannot load {path}: {take_error()}")
        abilities: dict[Kind, bool] = {"image": handle.sees, "audio": handle.hears}
        self.kinds = tuple(kind for kind, is_able in abilities.items() if is_able)
        self.n_encoded = 0

    def split_image(self, medium: Medium, width: int, height: int, rgb: bytes) -> Split:
        return _split(medium, self._handle.split_image(width, height, rgb))

    def split_audio(self, medium: Medium, most_seconds: int) -> Split:
        if not _SHORTEST_SOUND <= _seconds_of(medium.data) <= most_seconds:
            raise RequestError(
                f"the audio must state its length, of {_SHORTEST_SOUND} to {most_seconds} seconds"
            )
        return _split(medium, self._handle.split_audio(medium.data))

    def encode(self, signal: Signal, on_progress: Callable[[], None]) -> Floats:
        """Returns a row for each cell of its chunk."""
        rows = self._handle.encode(signal, on_progress)
        if rows is None:
            raise ComputeError(f"the projector failed: {take_error()}")
        self.n_encoded += 1
        return rows.copy()

    def close(self) -> None:
        self._handle.close()


def projector_needs(path: Path, options: ProjectorOptions) -> ProjectorNeeds:
    """It loads no weights."""
    start()
    sizes, most_tokens = _params(options).measure(path)
    if not sizes:
        raise ModelError(f"cannot load {path}: {take_error()}")
    return ProjectorNeeds(sum((Counter({name: size}) for name, size in sizes), Counter()), most_tokens)


def _split(medium: Medium, parts: list[list[int] | Signal] | None) -> Split:
    if parts is None:
        raise RequestError(f"the projector cannot take this {medium.kind}: {take_error()}")
    signals = [part for part in parts if isinstance(part, Signal)]
    chunks = (Chunk(medium, number, signal) for number, signal in enumerate(signals))
    return Split([next(chunks) if isinstance(part, Signal) else part for part in parts], signals)


def _seconds_of(file: bytes) -> float:
    """Only a file that begins as a sound goes to libmtmd."""
    is_mp3, seconds = file.startswith(b"ID3") or file[:2] >= b"\xff\xe0", None
    if is_mp3 or file.startswith(b"fLaC") or (file[:4], file[8:12]) == (b"RIFF", b"WAVE"):
        seconds = binding.seconds_of_audio(file)
        take_error()
    if seconds is None:
        raise RequestError("the audio is damaged, or is none of WAV, MP3 and FLAC")
    return seconds


def _params(options: ProjectorOptions) -> binding.ProjectorParams:
    gpu = gpus([options.gpu])[0] if options.gpu else None
    limits = options.min_tokens or -1, options.max_tokens or -1
    return binding.ProjectorParams(gpu, options.threads, options.flash_attention, *limits)
