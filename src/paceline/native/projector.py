"""A projector, which turns an image or a sound into rows for the target, through libmtmd."""

import ctypes
import os
import weakref
from collections import Counter
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_uint8, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp
import numpy as np

from paceline.core.errors import ComputeError, ModelError, RequestError
from paceline.core.media import Kind, Medium
from paceline.core.settings import FLASH_ATTENTION
from paceline.native.devices import CPU, gpus, name_of
from paceline.native.library import KERNELS, LIBLLAMA, log_callback, start, take_error
from paceline.native.model import Model
from paceline.native.passes import Floats

_TEXT, _IMAGE = 0, 1  # kinds of chunk
_AUDIO_FILE = 2
_NODES_PER_BEAT = 24  # about a layer of the encoder
_SHORTEST_SOUND = 0.1  # seconds; libmtmd aborts on a few samples
_TAKE = ctypes.CFUNCTYPE(None, c_void_p, c_size_t)
_measure = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, c_void_p, _TAKE)(
    ("paceline_projector_memory", KERNELS)
)


class ProjectorOptions(NamedTuple):
    gpu: str | None  # the name of its device, unless that is the CPU
    threads: int
    flash_attention: str
    min_tokens: int | None  # for an image, where the projector can vary that
    max_tokens: int | None


class ProjectorNeeds(NamedTuple):
    n_bytes: Counter[str]  # of weights and buffers, by device
    most_tokens_at_once: int  # of an image that must be read in one pass, or 0 if none must


class Signal:
    """A chunk's pixels or sound, ready to be encoded. They are freed with this object."""

    def __init__(self, chunk_handle: int) -> None:
        self.handle: int = _mtmd().mtmd_input_chunk_copy(chunk_handle)
        weakref.finalize(self, _mtmd().mtmd_input_chunk_free, self.handle)


class Chunk:
    """The cells that a tile of an image, or a stretch of sound, fills. `number` counts it in its medium."""

    def __init__(self, medium: Medium, number: int, projector_handle: int, handle: int) -> None:
        mtmd, self.medium, self.number = _mtmd(), medium, number
        self.n_cells: int = mtmd.mtmd_input_chunk_get_n_tokens(handle)
        self.n_positions: int = mtmd.mtmd_input_chunk_get_n_pos(handle)
        self.is_causal = not mtmd.mtmd_decode_use_non_causal(projector_handle, handle)
        self._axes = np.arange(self.n_cells, dtype=np.int32).repeat(4).reshape(-1, 4)
        self._moves = np.ones(4, np.int32)
        if mtmd.mtmd_decode_use_mrope(projector_handle) and mtmd.mtmd_input_chunk_get_type(handle) == _IMAGE:
            # Which axes count from the chunk's first position depends on the model.
            self._axes, shifted = (self._image_axes(handle, first) for first in (0, 1))
            self._moves = shifted - self._axes

    def axes(self, first_position: int) -> np.ndarray:
        """Returns each cell's position on M-RoPE's four axes. A model without it reads only the first."""
        return np.asarray(self._axes + first_position * self._moves, np.int32)

    def _image_axes(self, handle: int, first_position: int) -> np.ndarray:
        position_of = _mtmd().mtmd_image_tokens_get_decoder_pos
        image = _mtmd().mtmd_input_chunk_get_tokens_image(handle)
        cells = (position_of(image, first_position, index) for index in range(self.n_cells))
        return np.array([(cell.t, cell.y, cell.x, cell.z) for cell in cells], np.int32)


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
        mtmd, params = _mtmd(), _params(options)
        self._on_progress: Callable[[], None] = lambda: None
        self._n_nodes, self.n_encoded = 0, 0
        self._callback = params.cb_eval = llama_cpp.ggml_backend_sched_eval_callback(self._at_node)
        self._handle: int = mtmd.mtmd_init_from_file(bytes(path), model.handle, params)
        if not self._handle:
            raise ModelError(f"cannot load {path}: {take_error()}")
        self._width: int = llama_cpp.llama_model_n_embd_inp(model.handle)
        abilities: dict[Kind, Any] = {"image": mtmd.mtmd_support_vision, "audio": mtmd.mtmd_support_audio}
        self.kinds = tuple(kind for kind, supports in abilities.items() if supports(self._handle))

    def split_image(self, medium: Medium, width: int, height: int, rgb: bytes) -> Split:
        return self._split(medium, _mtmd().mtmd_bitmap_init(width, height, _pointer_to(rgb)))

    def split_audio(self, medium: Medium, most_seconds: int) -> Split:
        if not _SHORTEST_SOUND <= _seconds_of(file := medium.data) <= most_seconds:
            raise RequestError(
                f"the audio must state its length, of {_SHORTEST_SOUND} to {most_seconds} seconds"
            )
        decode = _mtmd().mtmd_helper_bitmap_init_from_buf
        return self._split(medium, decode(self._handle, _pointer_to(file), len(file), False))

    def encode(self, signal: Signal, on_progress: Callable[[], None]) -> Floats:
        """Returns a row for each cell of its chunk."""
        mtmd, self._on_progress = _mtmd(), on_progress
        if mtmd.mtmd_encode_chunk(self._handle, signal.handle):
            raise ComputeError(f"the projector failed: {take_error()}")
        self.n_encoded += 1
        shape = mtmd.mtmd_input_chunk_get_n_tokens(signal.handle), self._width
        return np.array(np.ctypeslib.as_array(mtmd.mtmd_get_output_embd(self._handle), shape), np.float32)

    def close(self) -> None:
        _mtmd().mtmd_free(self._handle)

    def _split(self, medium: Medium, bitmap: int | None) -> Split:
        mtmd, split = _mtmd(), Split([], [])
        marker, chunks = mtmd.mtmd_default_marker(), mtmd.mtmd_input_chunks_init()
        text = mtmd.mtmd_input_text(marker, len(marker), add_special=False, parse_special=True)
        try:
            if not bitmap or mtmd.mtmd_tokenize(self._handle, chunks, text, (c_void_p * 1)(bitmap), 1):
                raise RequestError(f"the projector cannot take this {medium.kind}: {take_error()}")
            for index in range(mtmd.mtmd_input_chunks_size(chunks)):
                if (
                    mtmd.mtmd_input_chunk_get_type(chunk := mtmd.mtmd_input_chunks_get(chunks, index))
                    == _TEXT
                ):
                    count = c_size_t()
                    tokens = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))
                    split.parts.append(tokens[: count.value])
                else:
                    split.parts.append(Chunk(medium, len(split.signals), self._handle, chunk))
                    split.signals.append(Signal(chunk))
            return split
        finally:
            mtmd.mtmd_input_chunks_free(chunks)
            mtmd.mtmd_bitmap_free(bitmap)

    def _at_node(self, _node: object, is_asking: bool, _: object) -> bool:
        """ggml asks whether to stop after each node of the encoder, and calls again when it has."""
        if is_asking:
            self._n_nodes += 1
            return self._n_nodes % _NODES_PER_BEAT == 0
        self._on_progress()
        return True


def projector_needs(path: Path, options: ProjectorOptions) -> ProjectorNeeds:
    """It loads no weights."""
    sizes, params = Counter[str](), _params(options)
    measure = _mtmd()._libmtmd["_Z21mtmd_get_memory_usagePKc19mtmd_context_params"]
    take = _TAKE(lambda device, size: sizes.update({name_of(device) if device else CPU: size}))
    most_tokens = _measure(ctypes.cast(measure, c_void_p), bytes(path), ctypes.addressof(params), take)
    if not sizes:
        raise ModelError(f"cannot load {path}: {take_error()}")
    return ProjectorNeeds(sizes, most_tokens)


def _seconds_of(file: bytes) -> float:
    """Only a file that begins as a sound goes to libmtmd, which would try ffmpeg on any other."""
    mtmd = _mtmd()
    meta, options = mtmd.mtmd_helper_media_meta(), mtmd.mtmd_helper_init_opt_default()
    is_mp3 = file.startswith(b"ID3") or file[:2] >= b"\xff\xe0"
    if is_mp3 or file.startswith(b"fLaC") or (file[:4], file[8:12]) == (b"RIFF", b"WAVE"):
        mtmd.mtmd_helper_get_media_meta(_pointer_to(file), len(file), options, meta)
        take_error()
    if meta.type != _AUDIO_FILE:
        raise RequestError("the audio is damaged, or is none of WAV, MP3 and FLAC")
    return float(meta.duration)


def _params(options: ProjectorOptions) -> Any:
    params = _mtmd().mtmd_context_params_default()
    params.use_gpu, params.device = bool(options.gpu), gpus([options.gpu])[0] if options.gpu else None
    params.print_timings, params.n_threads = False, options.threads
    params.flash_attn_type = FLASH_ATTENTION[options.flash_attention]
    params.image_min_tokens, params.image_max_tokens = options.min_tokens or -1, options.max_tokens or -1
    return params


def _pointer_to(data: bytes) -> Any:
    return ctypes.cast(c_char_p(data), ctypes.POINTER(c_uint8))


@cache
def _mtmd() -> Any:
    """Returns the bindings of the libmtmd that lies beside the libllama in use."""
    start()
    os.environ["MTMD_CPP_LIB"] = str(Path(LIBLLAMA._name).parent)
    try:
        from llama_cpp import mtmd_cpp
    except (OSError, RuntimeError):
        raise ModelError(
            "llama-cpp-python was built without libmtmd: install it again, without LLAVA_BUILD=OFF"
        ) from None
    mtmd_cpp.mtmd_helper_log_set(log_callback, None)
    return mtmd_cpp
