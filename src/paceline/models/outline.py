"""Telling a model from the files that come with one, by its header.

The front does that for a router's folders, and may not load ggml, so this reads the little that it needs.
"""

import os
import struct
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from paceline.core.drafter_names import LAYER_READERS, SHARED_CACHE_HEADS
from paceline.models.names import is_model, part_paths

_COUNT = struct.Struct("<Q")
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))  # by GGUF's type
_STRING, _ARRAY = 8, 9
_LONGEST_TEXT = 256  # A longer one, such as a template, is passed over.
_MOST_ITEMS = 2**22  # over all of a header's lists, which for the largest vocabulary have about a million
_COMPANION_TYPES = ("adapter", "imatrix", "mmproj")
_COMPANION_ARCHITECTURES = ("clip", "controlvector", *LAYER_READERS)


class Outline:
    """What a header's values, and the names of its tensors, say that a file is."""

    values: Mapping[str, Any]
    tensors: Collection[str]

    @property
    def architecture(self) -> str:
        return str(self.values.get("general.architecture"))

    @property
    def has_head(self) -> bool:
        """Whether a head's weights are present. Many files declare a head and were converted without them."""
        return bool(self.parameter("nextn_predict_layers")) and any("nextn." in name for name in self.tensors)

    @property
    def is_only_head(self) -> bool:
        has_trunk = any(name.startswith("blk.0.") for name in self.tensors)
        return self.architecture in SHARED_CACHE_HEADS or (self.has_head and not has_trunk)

    def parameter(self, name: str) -> Any:
        return self.values.get(f"{self.architecture}.{name}")


def holds_model(path: Path) -> bool:
    """A file that cannot be read is judged by its name, so that its load can say what is wrong."""
    outline = None if path.name.startswith(".") else read_outline(path)
    if not outline:
        return is_model(path.name)
    return bool(outline.tensors) and not (
        outline.values.get("general.type") in _COMPANION_TYPES
        or outline.architecture in _COMPANION_ARCHITECTURES
        or outline.is_only_head
    )


def read_outline(path: Path) -> Outline | None:
    """Returns None if any part of the file is missing or damaged."""
    parts = part_paths(path)
    try:
        headers = [_header(part, part.stat().st_ctime_ns) for part in parts if part.is_file()]
    except (OSError, ValueError, LookupError, OverflowError, struct.error):
        return None
    if len(headers) < len(parts):
        return None
    outline = Outline()
    outline.values, outline.tensors = headers[0][0], [name for _, names in headers for name in names]
    return outline


@lru_cache(maxsize=1024)
def _header(path: Path, _changed_ns: int) -> tuple[dict[str, Any], list[str]]:
    with path.open("rb") as file:
        return _Reader(file).header()


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._n_items = file, 0

    def header(self) -> tuple[dict[str, Any], list[str]]:
        if self._file.read(4) != b"GGUF" or self._number("I") not in (2, 3):
            raise ValueError("it is not a GGUF file")
        n_tensors, n_values = self._count(), self._count()
        values = {self._text(): self._value(self._number("I")) for _ in range(n_values)}
        names = []
        for _ in range(n_tensors):
            names.append(self._text())
            self._file.seek(8 * self._number("I") + 12, os.SEEK_CUR)  # its sizes, type and offset
        return values, names

    def _value(self, kind: int) -> Any:
        """A list is passed over."""
        if kind != _ARRAY:
            return self._text() if kind == _STRING else self._number(_SCALARS[kind])
        item_kind, n_items, file = self._number("I"), self._count(), self._file
        if item_kind == _STRING:
            for _ in range(n_items):
                file.seek(_COUNT.unpack(file.read(8))[0], os.SEEK_CUR)
        else:
            file.seek(n_items * struct.calcsize(f"<{_SCALARS[item_kind]}"), os.SEEK_CUR)
        return None

    def _text(self) -> str:
        size = self._number("Q")
        if size <= _LONGEST_TEXT:
            return self._file.read(size).decode(errors="replace")
        self._file.seek(size, os.SEEK_CUR)
        return ""

    def _count(self) -> int:
        count: int = self._number("Q")
        self._n_items += count
        if self._n_items > _MOST_ITEMS:
            raise ValueError("the header is damaged")
        return count

    def _number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self._file.read(struct.calcsize(f"<{code}")))[0]
