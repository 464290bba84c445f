"""Writing a GGUF file that holds part of another, and no tokenizer."""

import ctypes
from collections.abc import Mapping
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path

import numpy as np

from paceline.native.header import TensorInfo, opened, read_header
from paceline.native.library import function
from paceline.native.passes import Ids

_ALIGNMENT = 32


class _ArenaParams(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


def write_excerpt(
    source: Path, to: Path, tensors: Mapping[str, TensorInfo], tokens: Ids, n_vocab: int
) -> None:
    """Writes `tensors` to a new file, with the metadata of `source`.

    A tensor that has a row for each token of the vocabulary keeps only the rows of `tokens`.
    """
    trimmed = {name for name, tensor in tensors.items() if tensor.shape[1] == n_vocab}
    _write_header(source, to, tensors, trimmed, len(tokens))
    with to.open("ab") as file:
        for name, tensor in tensors.items():
            data = np.memmap(tensor.path, np.uint8, "r", tensor.start, tensor.size_bytes)
            n_bytes = file.write((data.reshape(n_vocab, -1)[tokens] if name in trimmed else data).data)
            file.write(bytes(-n_bytes % _ALIGNMENT))


def _write_header(
    source: Path, to: Path, tensors: Mapping[str, TensorInfo], trimmed: set[str], n_tokens: int
) -> None:
    header = read_header(source)
    assert header
    out = function("gguf_init_empty", c_void_p)()
    arena_bytes = len(tensors) * function("ggml_tensor_overhead", c_size_t)()
    arena = function("ggml_init", c_void_p, _ArenaParams)(_ArenaParams(arena_bytes, None, True))
    try:
        with opened(source) as handle:
            function("gguf_set_kv", None, c_void_p, c_void_p)(out, handle)
        for key in header.values:
            if key.startswith(("tokenizer.", "split.", "general.alignment")):
                function("gguf_remove_key", c_int64, c_void_p, c_char_p)(out, key.encode())
        function("gguf_set_val_str", None, c_void_p, c_char_p, c_char_p)(
            out, b"tokenizer.ggml.model", b"none"
        )
        size_key = f"{header.values['general.architecture']}.vocab_size".encode()
        function("gguf_set_val_u32", None, c_void_p, c_char_p, c_uint32)(out, size_key, n_tokens)
        new_tensor = function("ggml_new_tensor_4d", c_void_p, c_void_p, c_int, *[c_int64] * 4)
        for name, info in tensors.items():
            width, height, *rest = info.shape
            tensor = new_tensor(arena, info.ggml_type, width, n_tokens if name in trimmed else height, *rest)
            function("ggml_set_name", c_void_p, c_void_p, c_char_p)(tensor, name.encode())
            function("gguf_add_tensor", None, c_void_p, c_void_p)(out, tensor)
        if not function("gguf_write_to_file", c_bool, c_void_p, c_char_p, c_bool)(out, bytes(to), True):
            raise OSError(f"cannot write {to}")
    finally:
        function("ggml_free", None, c_void_p)(arena)
        function("gguf_free", None, c_void_p)(out)
