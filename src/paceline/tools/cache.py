"""The command line of `paceline cache`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal

from paceline.core.cache_folder.contents import KINDS, ORPHANS, UNUSED_DAYS, Entry, entries
from paceline.core.errors import PacelineError
from paceline.core.paths import cache_folder

_ALL = "all"
_ABOUT = f"""\
List what the cache folder holds, or prune it. PACELINE_CACHE names another folder.
All of it is made again when it is needed, though training takes as long as it first did.

Conversations are what servers have read and written, so that they need not read it again.
Orphans are costs and phrases that nothing will read: their model or release is gone, or has not been
loaded for {UNUSED_DAYS} days. A server also removes them when it loads a model.
Only files that Paceline wrote are listed or removed.
Models from -hf are in Hugging Face's cache, which `hf cache` manages."""


def cache(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "paceline cache", description=_ABOUT, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "action", nargs="?", choices=("list", "prune"), default="list", help="(default: list)"
    )
    parser.add_argument(
        "kinds",
        nargs="*",
        metavar="KIND",
        help=f"{', '.join(KINDS)} or {_ALL} (default: list {_ALL}, prune {ORPHANS})",
    )
    given, root = parser.parse_args(arguments), cache_folder()
    for unknown in set(given.kinds) - {*KINDS, _ALL}:
        parser.error(f"there is no kind '{unknown}', only {', '.join(KINDS)} and {_ALL}")
    kinds = given.kinds or [ORPHANS if given.action == "prune" else _ALL]
    try:
        chosen = [entry for entry in entries(root) if {entry.kind, _ALL}.intersection(kinds)]
    except OSError as error:
        raise PacelineError(f"cannot read {error.filename}: {error.strerror}") from None
    (_prune if given.action == "prune" else _list)(chosen, root)


def _list(chosen: Sequence[Entry], root: Path) -> None:
    sizes = [entry.size_bytes for entry in chosen]
    for entry, size in zip(chosen, sizes, strict=True):
        print(_line(entry, size, root))
    print(_printable(f"{decimal(sum(sizes)):>9}  in all, in {root}"))
    if chosen:
        print("To remove a kind: paceline cache prune KIND")


def _prune(chosen: Sequence[Entry], root: Path) -> None:
    n_freed, faults = 0, []
    for entry in chosen:
        size = entry.size_bytes
        try:
            entry.remove()
        except OSError as error:
            reason = "it is in use" if isinstance(error, BlockingIOError) else error.strerror
            faults.append(f"cannot remove {entry.path}: {reason}")
        else:
            n_freed += size
            print(_line(entry, size, root))
    print(f"{decimal(n_freed):>9}  removed")
    if faults:
        raise PacelineError("; ".join(faults))


def _line(entry: Entry, size: int, root: Path) -> str:
    path = entry.path.relative_to(root) if entry.path.is_relative_to(root) else entry.path
    return _printable(f"{decimal(size):>9}  {entry.kind:<13}  {path}: {entry.meaning}")


def _printable(text: str) -> str:
    """A file's name may hold a terminal's control codes, or bytes that are not text."""
    return "".join(character if character.isprintable() else "?" for character in text)
