"""Times every format, layout and route through HTTP, against llama-server and ik_llama.cpp's server."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.arguments import file, run
from benchmarks.bench.table import shown
from benchmarks.peer import build_llama_server
from benchmarks.saving import check_writable, save
from benchmarks.wide.cells import groups
from benchmarks.wide.race import Cell, peer_settings, race
from paceline.tools.sweep.arguments import count


def main(arguments: Sequence[str] | None = None) -> None:
    every = list(groups())
    parser = argparse.ArgumentParser(prog="make bench-wide ARGS=", description=__doc__)
    kinds = ", ".join(dict.fromkeys(group.kind for group in every))
    add = parser.add_argument
    add("only", nargs="*", help=f"kinds of cell ({kinds}), or names such as Q2_0 (default: all)")
    add("--turns", type=count, default=4, help="for each cell (default: 4)")
    add("--threads", type=count, help="for every server (default: its own choice)")
    add("--llama-server", type=file, help="an executable to use in place of building one")
    add("--ik-server", type=file, help="ik_llama.cpp's llama-server (default: it is left out)")
    add("--save", type=Path, metavar="FILE", help="the cells as JSON, after each one")
    given = parser.parse_args(arguments)
    if unknown := set(given.only) - {word for group in every for word in group[:2]}:
        parser.error(f"no cell is of the kind or has the name {', '.join(sorted(unknown))}")
    check_writable(given.save)
    llama_server, cells = given.llama_server or build_llama_server(), list[Cell]()
    common = ["-t", str(given.threads)] if given.threads else []
    for group in (one for one in every if not given.only or set(one[:2]) & set(given.only)):
        for cell in race(group, peer_settings(group, llama_server, given.ik_server), common, given.turns):
            ratios = "; ".join(f"{shown(found)} over {name}" for name, found in cell.ratios.items())
            print(f"{cell.kind}, {cell.name}, {cell.work}: {cell.rate:.1f} a second; {ratios}", flush=True)
            cells.append(cell)
            save(given.save, "bench-wide", [one._asdict() for one in cells])


if __name__ == "__main__":
    run(main)
