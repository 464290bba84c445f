"""Taking a slot's saved state apart by token, and putting one together from such parts.

libllama writes a header, then each attention cache, and last the fleeting part: recurrent state or a sliding
window. A cache is a series of columns, each with an entry for every cell: first the positions, then each
layer's keys, then its values. Nothing else in it depends on the text but the number of cells.
"""

import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_HEADER_BYTES = 8
_CELL_WORDS = (3, 6)  # a position, a count and a sequence; or these around M-RoPE's x and y, and a token

Column = NDArray[np.void]  # Its second axis is the cells. Only transposed values have several rows.


class Cells:
    """What the attention caches hold for some consecutive tokens."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns, self.n_bytes = columns, sum(column.nbytes for column in columns)

    def part(self, start: int, stop: int) -> "Cells":
        """Returns a copy, so that the rest can be freed."""
        return Cells([column[:, start:stop].copy() for column in self.columns])


class _Shape(NamedTuple):
    n_rows: int
    width: int  # bytes

    def column(self, state: bytearray, at: int, n_cells: int) -> Column:
        return np.ndarray((self.n_rows, n_cells), f"V{self.width}", state, at)


class Frame(NamedTuple):
    """All of a state but its cells and its fleeting part. One that cannot be taken apart is `whole`."""

    pieces: Sequence[bytes | _Shape | None] = ()  # None stands for the number of cells
    whole: bytearray | None = None

    def join(self, runs: Sequence[Cells], n_cells: int, fleeting: bytearray | None) -> bytearray:
        """Returns the state of a slot that holds the first `n_cells` of these, or else the whole one."""
        if self.whole:
            return self.whole
        pieces = [struct.pack("I", n_cells) if one is None else one for one in self.pieces]
        sizes = [one.n_rows * one.width * n_cells if isinstance(one, _Shape) else len(one) for one in pieces]
        tail = memoryview(fleeting or b"")[_HEADER_BYTES:]
        state, at = bytearray(sum(sizes) + len(tail)), 0
        columns = zip(*(run.columns for run in runs), strict=True)
        for piece, size in zip(pieces, sizes, strict=True):
            if isinstance(piece, _Shape):
                _fill(piece.column(state, at, n_cells), next(columns))
            else:
                state[at : at + size] = piece
            at += size
        memoryview(state)[at:] = tail
        return state


class Parts(NamedTuple):
    """It keeps the whole state alive, but what it gives out does not."""

    frame: Frame
    columns: Sequence[tuple[Column, NDArray[np.intp]]] = ()  # each with the order of its cells in the text
    fleeting: bytearray | None = None

    def cells(self, start: int, stop: int) -> Cells:
        return Cells([column.take(order[start:stop], axis=1) for column, order in self.columns])


def take_apart(state: bytearray, n_cells: int, n_fleeting_bytes: int) -> Parts:
    """`n_fleeting_bytes` is the size of the fleeting state by itself, or 0 if every cache has all the cells.

    The few architectures that write something else get a frame that is whole.
    """
    end = len(state) - max(0, n_fleeting_bytes - _HEADER_BYTES)
    for n_words, has_values in product(_CELL_WORDS, (True, False)):
        reader = _Reader(state, end, n_cells)
        with suppress(ValueError):
            while reader.at < end:
                reader.read_cache(n_words, has_values)
            fleeting = state[:_HEADER_BYTES] + memoryview(state)[end:] if n_fleeting_bytes else None
            return Parts(Frame(reader.pieces), reader.columns, fleeting)
    return Parts(Frame(whole=state))


class _Reader:
    """It raises ValueError where the state is not as it was told to expect."""

    def __init__(self, state: bytearray, end: int, n_cells: int) -> None:
        self._state, self._end, self._n_cells, self.at = state, end, n_cells, _HEADER_BYTES
        self.pieces: list[bytes | _Shape | None] = [bytes(state[:_HEADER_BYTES])]
        self.columns: list[tuple[Column, NDArray[np.intp]]] = []

    def read_cache(self, n_words: int, has_values: bool) -> None:
        (n_streams,), n_used = self._numbers("I"), 0
        for _ in range(n_streams):
            if (count := self._numbers("I")[0]) and (count != self._n_cells or n_used):
                raise ValueError("these are not the text's cells")
            if count:
                self.pieces[-1], n_used = None, 1
                self._read_cells(n_words, has_values)
        if not n_used:
            raise ValueError("the cache has no cells")

    def _read_cells(self, n_words: int, has_values: bool) -> None:
        columns = [self._column(1, 4 * n_words)]
        words = columns[0].view(np.int32).reshape(-1, n_words)
        is_transposed, n_layers, _, _ = self._numbers("IIII")
        if (words[:, 1] != 1).any() or (words[:, -1] != words[0, -1]).any() or is_transposed > 1:
            raise ValueError("the cells have another size")
        columns += [self._column(1, self._numbers("iQ")[1]) for _ in range(n_layers)]
        for _ in range(n_layers if has_values else 0):
            _, width, *n_rows = self._numbers("iII" if is_transposed else "iQ")
            columns.append(self._column(n_rows[0] if n_rows else 1, width))
        # A shared cache has its cells in any order, and those of an image may have one position.
        order = np.lexsort([*words[:, 2:-2].T, words[:, 0]])
        self.columns += [(column, order) for column in columns]

    def _numbers(self, kinds: str) -> tuple[int, ...]:
        start = self._skip(struct.calcsize(f"={kinds}"))
        self.pieces.append(written := bytes(self._state[start : self.at]))
        return struct.unpack(f"={kinds}", written)

    def _column(self, n_rows: int, width: int) -> Column:
        start = self._skip(n_rows * width * self._n_cells)
        self.pieces.append(shape := _Shape(n_rows, width))
        return shape.column(self._state, start, self._n_cells)

    def _skip(self, size: int) -> int:
        if not 0 < size <= self._end - self.at:
            raise ValueError("the caches end elsewhere")
        self.at += size
        return self.at - size


def _fill(column: Column, parts: Sequence[Column]) -> None:
    for part in parts:
        column[:, : part.shape[1]] = part[:, : column.shape[1]]
        column = column[:, part.shape[1] :]
