"""A GGUF file's header, read by ggml: the `gguf` package takes seconds over a large vocabulary."""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paceline.native.library import function, start, take_error

_STRING, _ARRAY = 8, 9
_SCALARS: dict[int, Any] = {
    0: ctypes.c_uint8, 1: ctypes.c_int8, 2: ctypes.c_uint16, 3: ctypes.c_int16, 4: ctypes.c_uint32,
    5: ctypes.c_int32, 6: ctypes.c_float, 7: c_bool, 10: ctypes.c_uint64, 11: c_int64, 12: ctypes.c_double,
}  # fmt: skip


@dataclass(frozen=True)
class TensorInfo:
    ggml_type: int
    shape: tuple[int, ...]  # four sizes, innermost first
    size_bytes: int
    path: Path
    start: int  # the offset of the tensor's bytes in that file


@dataclass(frozen=True)
class Header:
    values: Mapping[str, Any]  # an array appears as its length, except for a drafter's `target_layers`
    tensors: Mapping[str, TensorInfo]


class _InitParams(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("context", c_void_p))


@contextmanager
def opened(path: Path) -> Iterator[int | None]:
    """Yields ggml's handle for the file's header, or None if ggml cannot parse the file."""
    start()
    handle = function("gguf_init_from_file", c_void_p, c_char_p, _InitParams)(bytes(path), _InitParams(True))
    if not handle:
        take_error()
    try:
        yield handle
    finally:
        function("gguf_free", None, c_void_p)(handle)


def read_header(path: Path) -> Header | None:
    """Returns None if ggml cannot parse the file."""
    with opened(path) as handle:
        return _read(handle, path) if handle else None


def _read(handle: int, path: Path) -> Header:
    def whole(name: str, result: Any) -> Any:
        return function(f"gguf_{name}", result, c_void_p)(handle)

    def item(name: str, result: Any, index: int) -> Any:
        return function(f"gguf_get_{name}", result, c_void_p, c_int64)(handle, index)

    def text(name: str, index: int) -> str:
        return str(item(name, c_char_p, index), errors="replace")

    def numbers(index: int) -> tuple[int, ...]:
        if not (scalar := _SCALARS.get(item("arr_type", c_int, index))):
            return ()
        data = ctypes.cast(item("arr_data", c_void_p, index), ctypes.POINTER(scalar))
        return tuple(map(int, data[: item("arr_n", c_size_t, index)]))

    def value(index: int) -> Any:
        kind = item("kv_type", c_int, index)
        if kind in _SCALARS:
            return _SCALARS[kind].from_address(item("val_data", c_void_p, index)).value
        if kind == _ARRAY and text("key", index).endswith(".target_layers"):
            return numbers(index)
        return text("val_str", index) if kind == _STRING else item("arr_n", c_size_t, index)

    def tensor(index: int) -> TensorInfo:
        start = whole("get_data_offset", c_size_t) + item("tensor_offset", c_size_t, index)
        shape = tuple(item("tensor_ne", ctypes.POINTER(c_int64), index)[:4])
        size = item("tensor_size", c_size_t, index)
        return TensorInfo(item("tensor_type", c_int, index), shape, size, path, start)

    return Header(
        {text("key", i): value(i) for i in range(whole("get_n_kv", c_int64))},
        {text("tensor_name", i): tensor(i) for i in range(whole("get_n_tensors", c_int64))},
    )
