"""Taking a slot's saved state apart by token, and putting one together from such parts.

libllama writes a header, then each attention cache, and last the fleeting part: recurrent state or a sliding
window. A cache is a series of columns, each with an entry for every cell: first the positions, then each
layer's keys, then its values. Nothing else in it depends on the text but the number of cells.
"""

import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from paceline.native.outline import Outline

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


class _Place(NamedTuple):
    """Where a column is in a state."""

    shape: _Shape
    at: int
    order: NDArray[np.intp]  # of its cells in the text

    def take(self, state: bytearray | Outline, start: int, stop: int) -> Column:
        (n_rows, width), cells = self.shape, self.order[start:stop]
        if isinstance(state, bytearray):
            return self.shape.column(state, self.at, len(self.order)).take(cells, axis=1)
        firsts = np.flatnonzero(np.diff(cells, prepend=-2) != 1)  # of the runs of neighbours
        starts = self.at + width * (len(self.order) * np.arange(n_rows)[:, None] + cells[firsts])
        sizes = np.broadcast_to(width * np.diff(firsts, append=len(cells)), starts.shape)
        return state.read(starts, sizes).view(f"V{width}").reshape(n_rows, len(cells))


class Frame(NamedTuple):
    """All of a state but its cells and its fleeting part. One that cannot be taken apart is `whole`."""

    pieces: Sequence[bytes | _Shape | None] = ()  # None stands for the number of cells
    whole: bytearray | None = None

    def n_bytes(self, n_cells: int) -> int:
        """The size of a state with so many cells, apart from its fleeting part."""
        return sum(size for _, size in self._sized(n_cells))

    def join(self, runs: Iterable[Cells], n_cells: int, fleeting: bytearray | None) -> bytearray:
        """Returns the state of a slot that holds the first `n_cells` of these, or else the whole one."""
        if self.whole:
            return self.whole
        tail = memoryview(fleeting or b"")[_HEADER_BYTES:]
        state, at, unfilled = bytearray(self.n_bytes(n_cells) + len(tail)), 0, list[Column]()
        for piece, size in self._sized(n_cells):
            if isinstance(piece, _Shape):
                unfilled.append(piece.column(state, at, n_cells))
            else:
                state[at : at + size] = piece
            at += size
        memoryview(state)[at:] = tail
        for run in runs:
            unfilled = [_fill(column, part) for column, part in zip(unfilled, run.columns, strict=True)]
        return state

    def _sized(self, n_cells: int) -> list[tuple[bytes | _Shape, int]]:
        pieces = [struct.pack("I", n_cells) if one is None else one for one in self.pieces]
        return [
            (one, one.n_rows * one.width * n_cells if isinstance(one, _Shape) else len(one)) for one in pieces
        ]


class Parts(NamedTuple):
    """It keeps the whole state alive, but what it gives out does not."""

    frame: Frame
    state: bytearray | Outline
    places: Sequence[_Place] = ()
    fleeting: bytearray | None = None

    def cells(self, start: int, stop: int) -> Cells:
        return Cells([place.take(self.state, start, stop) for place in self.places])


def take_apart(state: bytearray, n_cells: int, n_fleeting_bytes: int) -> Parts:
    """`n_fleeting_bytes` is the size of the fleeting state by itself, or 0 if every cache has all the cells.

    The few architectures that write something else get a frame that is whole.
    """
    if not (parts := find_cells(state, n_cells, n_fleeting_bytes)):
        return Parts(Frame(whole=state), state)
    tail = memoryview(state)[parts.frame.n_bytes(n_cells) :]
    return parts._replace(fleeting=state[:_HEADER_BYTES] + tail if n_fleeting_bytes else None)


def find_cells(state: bytearray | Outline, n_cells: int, n_fleeting_bytes: int) -> Parts | None:
    """Like `take_apart`, but it leaves the fleeting part, and returns None for those architectures."""
    end = len(state) - max(0, n_fleeting_bytes - _HEADER_BYTES)
    for n_words, has_values in product(_CELL_WORDS, (True, False)):
        reader = _Reader(state, end, n_cells)
        with suppress(ValueError):
            while reader.at < end:
                reader.read_cache(n_words, has_values)
            return Parts(Frame(reader.pieces), state, reader.places)
    return None


def cells_within(runs: Iterable[Cells], start: int, stop: int) -> list[Cells]:
    """Returns views of some of the cells of consecutive runs."""
    views = []
    for run in runs:
        n_cells = run.columns[0].shape[1] if run.columns else 0
        if start < n_cells and stop > 0:
            views.append(Cells([column[:, max(start, 0) : stop] for column in run.columns]))
        start, stop = start - n_cells, stop - n_cells
    return views


class _Reader:
    """It raises ValueError where the state is not as it was told to expect."""

    def __init__(self, state: bytearray | Outline, end: int, n_cells: int) -> None:
        self._state, self._end, self._n_cells, self.at = state, end, n_cells, _HEADER_BYTES
        self.pieces: list[bytes | _Shape | None] = [bytes(state[:_HEADER_BYTES])]
        self.places: list[_Place] = []

    def read_cache(self, n_words: int, has_values: bool) -> None:
        (n_streams,), n_used = self._numbers("I"), 0
        for _ in range(n_streams):
            count = self._numbers("I")[0]
            if count and (count != self._n_cells or n_used):
                raise ValueError("these are not the text's cells")
            if count:
                self.pieces[-1], n_used = None, 1
                self._read_cells(n_words, has_values)
        if not n_used:
            raise ValueError("the cache has no cells")

    def _read_cells(self, n_words: int, has_values: bool) -> None:
        start, columns = self.at, [self._column(1, 4 * n_words)]
        words = np.frombuffer(self._state[start : self.at], np.int32).reshape(-1, n_words)
        is_transposed, n_layers, _, _ = self._numbers("IIII")
        if (words[:, 1] != 1).any() or is_transposed > 1:
            raise ValueError("the cells have another size")
        columns += [self._column(1, self._numbers("iQ")[1]) for _ in range(n_layers)]
        for _ in range(n_layers if has_values else 0):
            _, width, *n_rows = self._numbers("iII" if is_transposed else "iQ")
            columns.append(self._column(n_rows[0] if n_rows else 1, width))
        # A shared cache has its cells in any order, and those of an image may have one position.
        order = np.lexsort([*words[:, 2:-2].T, words[:, 0]])
        self.places += [_Place(shape, at, order) for shape, at in columns]

    def _numbers(self, kinds: str) -> tuple[int, ...]:
        start = self._skip(struct.calcsize(f"={kinds}"))
        written = bytes(self._state[start : self.at])
        self.pieces.append(written)
        return struct.unpack(f"={kinds}", written)

    def _column(self, n_rows: int, width: int) -> tuple[_Shape, int]:
        start = self._skip(n_rows * width * self._n_cells)
        shape = _Shape(n_rows, width)
        self.pieces.append(shape)
        return shape, start

    def _skip(self, size: int) -> int:
        if not 0 < size <= self._end - self.at:
            raise ValueError("the caches end elsewhere")
        self.at += size
        return self.at - size


def _fill(column: Column, part: Column) -> Column:
    """Returns what is left to fill."""
    column[:, : part.shape[1]] = part[:, : column.shape[1]]
    return column[:, part.shape[1] :]
