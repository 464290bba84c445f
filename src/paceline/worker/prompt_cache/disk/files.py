"""A file of the tier: a checksum, the number and sizes of its sections, and those.

The checksum covers the file's name too. It stands in for `fsync`: what a power cut has torn is not used.
"""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from paceline.core.cache_folder.conversations import Kind, Name

Section = bytearray | memoryview

_WORD_BYTES = 8


class DamagedError(Exception):
    """The named file is not as it was written, or cannot be read."""

    def __init__(self, name: Name) -> None:
        self.name = name


def size_of(sizes: Sequence[int]) -> int:
    """The size of a file whose sections have these."""
    return _WORD_BYTES * (2 + len(sizes)) + sum(sizes)


def write(folder: Path, name: Name, sections: Sequence[Section]) -> None:
    """Only its owner can read the file, and it appears whole or not at all."""
    sizes = [memoryview(section).nbytes for section in sections]
    header = np.array([_checksum(name, sizes, sections), len(sizes), *sizes], np.uint64)
    unfinished = folder / str(name._replace(kind=Kind.UNFINISHED))
    try:
        with open(unfinished, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.writelines([header.data, *sections])
        unfinished.replace(folder / str(name))
    finally:
        unfinished.unlink(missing_ok=True)


def read(folder: Path, name: Name) -> list[bytearray]:
    try:
        with (folder / str(name)).open("rb") as file:
            checksum, sizes = _header(file)
            sections = list(map(bytearray, sizes))
            for section in sections:
                file.readinto(section)
    except (OSError, ValueError):
        raise DamagedError(name) from None
    if checksum != _checksum(name, sizes, sections):
        raise DamagedError(name)
    return sections


def peek(folder: Path, name: Name) -> NDArray[np.int64]:
    """Returns the keys that are a file's first section, unchecked. One that cannot be read has none."""
    try:
        with (folder / str(name)).open("rb") as file:
            _, (size, *_) = _header(file)
            return np.frombuffer(file.read(size), np.int64)
    except (OSError, ValueError):
        return np.empty(0, np.int64)


def _header(file: BinaryIO) -> tuple[int, list[int]]:
    """Raises `ValueError` unless the sizes add up to the file's."""
    checksum, count = np.frombuffer(file.read(2 * _WORD_BYTES), np.uint64).tolist()
    n_bytes = os.fstat(file.fileno()).st_size
    sizes = np.frombuffer(file.read(min(_WORD_BYTES * count, n_bytes)), np.uint64).tolist()
    if size_of(sizes) != n_bytes:
        raise ValueError("the file has another size")
    return checksum, sizes


def _checksum(name: Name, sizes: Sequence[int], sections: Sequence[Section]) -> int:
    checksum = zlib.crc32(f"{name} {sizes}".encode())
    for section in sections:
        checksum = zlib.crc32(section, checksum)
    return checksum
