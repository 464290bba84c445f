"""Writing a GGUF file of random weights in Q4_K_M's formats or in others, without quantising it all."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import ArrayLike, NDArray

from benchmarks.models.vocabularies import Vocabulary
from paceline.native import formats

Type = gguf.GGMLQuantizationType

_FOR_SHORT_ROWS = {Type.Q4_K: Type.Q5_0, Type.Q6_K: Type.Q8_0}  # where rows do not divide by 256
_N_PIECES, _PIECE = 1024, 256  # A mix's rows are made of so many different pieces of so many weights.
_CODE_DEVIATIONS = {Type.Q4_K: 4.61, Type.Q5_0: 9.23, Type.Q6_K: 18.5, Type.Q8_0: 73.9}  # of uniform codes


class RandomFile:
    """Tensors are declared first. Their data is made one at a time as it is written, to save memory.

    With a `mix`, each matrix but the embeddings has one of those formats.
    """

    def __init__(
        self, path: Path, architecture: str, vocabulary: Vocabulary, mix: Sequence[int] = ()
    ) -> None:
        self._mix = mix
        self.out = out = gguf.GGUFWriter(path, architecture)
        self._makers: list[Callable[[], NDArray[Any]]] = []
        out.add_tokenizer_model("gpt2")
        out.add_tokenizer_pre("qwen35")
        out.add_token_list(vocabulary.tokens)
        out.add_token_types(vocabulary.types)
        out.add_token_merges(vocabulary.merges)
        out.add_eos_token_id(vocabulary.eos)
        if vocabulary.template:
            out.add_chat_template(vocabulary.template)

    def add(self, name: str, shape: tuple[int, ...], kind: Type, make: Callable[[], NDArray[Any]]) -> None:
        block_size, block_bytes = formats.block_of(kind)
        n_bytes = int(np.prod(shape)) // block_size * block_bytes
        self.out.add_tensor_info(name, shape, np.dtype("f4"), n_bytes, kind)
        self._makers.append(make)

    def floats(self, name: str, values: NDArray[Any]) -> None:
        self.add(name, values.shape, Type.F32, lambda: values.astype(np.float32))

    def norm(self, name: str, size: int, gain: float = 1) -> None:
        self.floats(f"{name}.weight", np.full(size, gain))

    def random_floats(self, name: str, *shape: int) -> None:
        self.floats(f"{name}.weight", _generator(name).normal(size=shape) / np.sqrt(shape[-1]))

    def passing_on(self, name: str, n_out: int, n_in: int, gain: float) -> None:
        """Adds a matrix whose outputs are its first inputs."""
        weights = gain * np.eye(n_out, n_in, dtype=np.float32)
        self.add(f"{name}.weight", weights.shape, Type.Q8_0, lambda: gguf.quantize(weights, Type.Q8_0))

    def matrix(
        self,
        name: str,
        *shape: int,
        kind: Type = Type.Q4_K,
        deviation: ArrayLike | None = None,
        level_row: int | None = None,
    ) -> None:
        """The default deviation keeps the size of the matrix's input.

        All weights of `level_row` are equal. Such an output row wins after such an embedding, and only then.
        """
        by_row = shape[-1] ** -0.5 if deviation is None else deviation
        if self._mix and name != "token_embd":
            drawn: Any = _generator(name).choice(self._mix).item()
            self.add(f"{name}.weight", shape, drawn, lambda: _drawn_blocks(name, shape, drawn))
            return
        kind = _FOR_SHORT_ROWS[kind] if shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] else kind
        self.add(f"{name}.weight", shape, kind, lambda: random_blocks(name, shape, kind, by_row, level_row))

    def write(self) -> None:
        self.out.write_header_to_file()
        self.out.write_kv_data_to_file()
        self.out.write_ti_data_to_file()
        for make in self._makers:
            self.out.write_tensor_data(make())
        self.out.close()


def _generator(name: str) -> np.random.Generator:
    return np.random.default_rng(list(name.encode()))


def _drawn_blocks(name: str, shape: tuple[int, ...], kind: int) -> NDArray[np.uint8]:
    pool = _encoded_pieces(kind, shape[-1] ** -0.5)
    blocks = pool[_generator(name).integers(len(pool), size=int(np.prod(shape)) // _PIECE)]
    if name == "output":  # No answer has a lone byte, on which ik_llama.cpp's server fails.
        blocks[: 256 * shape[-1] // _PIECE] = 0
    return blocks


@cache
def _encoded_pieces(kind: int, deviation: float) -> NDArray[np.uint8]:
    return formats.encode(_generator("pieces").normal(0, deviation, (_N_PIECES, _PIECE)), kind)


def random_blocks(
    name: str, shape: tuple[int, ...], kind: Type, deviation: ArrayLike, level_row: int | None = None
) -> NDArray[np.uint8]:
    """Returns random codes under one scale for each row, so that nothing has to be quantised."""
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    n_rows, n_blocks = int(np.prod(shape[:-1])), shape[-1] // block_size
    n_bytes = n_rows * n_blocks * block_bytes
    words = _generator(name).integers(0, 2**64, -(-n_bytes // 8), np.uint64)
    blocks = words.view(np.uint8)[:n_bytes].reshape(n_rows, n_blocks, -1)
    deviations = np.broadcast_to(np.asarray(deviation, np.float64), n_rows)[:, None, None]
    scale = (deviations / _CODE_DEVIATIONS[kind]).astype(np.float16)
    if kind == Type.Q4_K:
        # A block begins with its scale and its offset, and then has those of its sub-blocks, which are all 1.
        blocks[..., 0:2], blocks[..., 2:4] = scale.view(np.uint8), (scale * np.float16(7.5)).view(np.uint8)
        blocks[..., 4:12], blocks[..., 12:16] = 1, 0x11
        if level_row is not None:
            blocks[level_row, :, 16:] = 0xCC  # Each weight is about one deviation.
    elif kind == Type.Q6_K:
        # A block ends with its sub-blocks' scales, which alternate between 1 and -1, and then its own.
        blocks[..., 192:208] = [1, 255] * 8
        blocks[..., 208:210] = scale.view(np.uint8)
        if level_row is not None:
            level = blocks[level_row]  # Its codes' low bits, high bits and scales make about one deviation.
            level[:, :128], level[:, 128:192], level[:, 192:208] = 0x22, 0xFF, 1
    else:
        # A block begins with its scale. Signs alternate, since the codes' mean is not zero.
        blocks[..., 0:2] = (scale * np.resize(np.array([1, -1], np.float16), n_blocks)[:, None]).view(
            np.uint8
        )
    return blocks.reshape(*shape[:-1], -1)
