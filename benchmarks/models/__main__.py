"""Write models into a folder of your choice. Those that it already has are left as they are."""

import argparse
from pathlib import Path

from benchmarks.arguments import run
from benchmarks.models.catalog import NAMES, RECIPES, written


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("folder", type=Path)
    about = f"{NAMES}; a twin's name may end in -headless"
    parser.add_argument("names", nargs="+", choices=RECIPES, metavar="NAME", help=about)
    given = parser.parse_args()
    for name in given.names:
        print(written(name, given.folder))


if __name__ == "__main__":
    run(main)
