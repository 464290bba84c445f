"""Writes the formats' lookup tables, taken from the `gguf` package, as a C++ header. The build runs it."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from gguf import quants


def table(kind: str, name: str, values: Iterable[int]) -> str:
    return f"inline constexpr {kind} {name} = {{{{{', '.join(map(str, values))}}}}};"


def tables() -> Iterator[str]:
    """Yields the C++ definition of each table of levels and each grid.

    A grid entry has 16 bits and holds the index of each weight's level. The first four weights are in
    nibbles 0, 2, 1 and 3, because one shift and an OR then spread them into four bytes in order. In an
    entry of eight weights, the last four use the same nibbles, 2 bits higher.
    """
    yield table("ByteTable", "IQ4_NL_LEVELS", quants.IQ4_NL.kvalues)
    yield table("ByteTable", "MXFP4_LEVELS", quants.MXFP4.kvalues)
    for kind in (quants.IQ2_XXS, quants.IQ2_XS, quants.IQ2_S, quants.IQ3_XXS, quants.IQ3_S, quants.IQ1_S):
        kind.init_grid()  # type: ignore[no-untyped-call]
        numbers = np.searchsorted(kind.grid_map, np.reshape(np.asarray(kind.grid), kind.grid_shape))
        entries = (numbers << np.array([0, 8, 4, 12, 2, 10, 6, 14])[: numbers.shape[1]]).sum(axis=1)
        levels = np.resize(kind.grid_map, 8)
        yield table(f"PairTable<{len(entries)}>", f"{kind.__name__}_GRID", entries)
        yield table("ByteTable", f"{kind.__name__}_LEVELS", [*levels, *-levels])


if __name__ == "__main__":
    lines = ["#pragma once", '#include "vector.h"', "namespace paceline {", *tables(), "}", ""]
    Path(sys.argv[1]).write_text("\n".join(lines))
