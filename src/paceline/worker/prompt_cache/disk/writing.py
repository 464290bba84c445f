"""Adding a text's new files to a folder, and removing those that they make useless."""

import errno
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from paceline.core.cache_folder.conversations import (
    Kind,
    Limits,
    Name,
    is_own,
    make_room,
    names_in,
    room_taken,
)
from paceline.core.paths import locked
from paceline.worker.prompt_cache.disk import files
from paceline.worker.prompt_cache.disk.chain import BLOCK, Chain, start_of
from paceline.worker.prompt_cache.disk.contents import CHECKPOINTS, Content, has_an_answer

_N_RECENT = 4  # of a text's checkpoints stay, which are those of its last two turns
_STEP = 8192  # tokens, in each stretch of which one checkpoint stays


class Batch(NamedTuple):
    """Some new files of one text."""

    chains: Sequence[Chain]  # the target's, and then each draft model's
    contents: Sequence[Content]
    forks: Collection[int]  # the last checkpoint up to each of these lengths stays
    is_later: bool  # If so, it replaces no turn that was answered, since that goes on first.

    @property
    def n_bytes(self) -> int:
        return sum(map(_room_for, self.contents))


def write(folder: Path, batch: Batch, limits: Limits) -> None:
    """Raises `OSError` if not all could be written. A file is written only after those that it depends on."""
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    with locked(folder.parent, waits=True):
        own = {name for name in names_in(folder) if any(chain.has(name) for chain in batch.chains)}
        new = [one for one in batch.contents if one.name not in own or one.name.kind is Kind.ENDING]
        _mark_as_used(folder, own)
        earlier = {name: files.peek(folder, name) for name in own if name.kind is Kind.ENDING}
        if batch.is_later:
            earlier = {name: keys for name, keys in earlier.items() if not has_an_answer(keys)}
        room = make_room(folder.parent, limits, sum(map(_room_for, new)), spared=own)
        folder.mkdir(0o700, exist_ok=True)
        if not is_own(folder):
            raise OSError(errno.EPERM, "its folder is a link, or another user's")
        names = names_in(folder)
        for content in sorted(new, key=_order):
            if _room_for(content) > room:
                raise OSError(errno.ENOSPC, "--cache-disk or the disk's free space leaves no room")
            if _has_parent(content.name, names, batch.chains):
                files.write(folder, content.name, content.sections)
                names.add(content.name)
                room -= _room_for(content)
        useless = _outgrown(names, batch.chains)
        if ending := next((one.name for one in new if one.name.kind is Kind.ENDING), None):
            useless |= _thinned(names, batch) | (earlier.keys() - {ending})
            for chain in batch.chains:
                for name, keys in earlier.items():
                    dropped = _needed_only_by(chain.going_on(name.stop, keys), names)
                    useless |= {one for one in dropped if not chain.has(one)}
        _remove(folder, useless)


def forget(folder: Path, chains: Sequence[Chain]) -> None:
    """Removes as much of a text as no other needs."""
    if names_in(folder):
        with locked(folder.parent, waits=True):
            for chain in chains:
                _remove(folder, _needed_only_by(chain, names_in(folder)))


def _room_for(content: Content) -> int:
    return room_taken(files.size_of(content.sizes))


def _order(content: Content) -> tuple[int, bool]:
    """What is written of a text is of use however soon the writing stops. Its ending comes last."""
    name = content.name
    return 2**63 if name.kind is Kind.ENDING else start_of(name.stop), name.kind is not Kind.CELLS


def _has_parent(name: Name, names: Collection[Name], chains: Iterable[Chain]) -> bool:
    """The block before may have been removed since the request looked. The next turn then writes both."""
    start = start_of(name.stop)
    return not start or any(chain.name(start, Kind.CELLS) in names for chain in chains if chain.has(name))


def _mark_as_used(folder: Path, names: Collection[Name]) -> None:
    """A block that others depend on counts as used whenever they do."""
    parents = {name.parent for name in names}
    for name in names:
        if name.kind is not Kind.CELLS or name.digest not in parents:
            with suppress(FileNotFoundError):
                os.utime(folder / str(name))


def _outgrown(names: Collection[Name], chains: Iterable[Chain]) -> set[Name]:
    """Returns the starts of blocks whose cells a longer file has too."""
    outgrown = set()
    for chain in chains:
        blocks = sorted(name for name in names if name.kind is Kind.CELLS and chain.has(name))
        longest = {name.parent: name for name in blocks}
        outgrown |= {name for name in blocks if name.stop % BLOCK and name != longest[name.parent]}
    return outgrown


def _thinned(names: Collection[Name], batch: Batch) -> set[Name]:
    """Returns the checkpoints along a text that no later prompt is expected to need."""
    along = sorted(name for name in names if name.kind in CHECKPOINTS and batch.chains[0].has(name))
    at_forks = (max((name for name in along if name.stop <= fork), default=None) for fork in batch.forks)
    steps = {name.stop // _STEP: name for name in reversed(along)}
    kept = {*at_forks, *steps.values(), *along[-_N_RECENT:]}
    return {name for name in along if name.kind is not Kind.FORK and name not in kept}


def _needed_only_by(chain: Chain, names: Collection[Name]) -> set[Name]:
    """Returns a text's files past the last block that another text goes on from."""
    own = set(filter(chain.has, names))
    n_shared = max(
        (start_of(name.stop) for name in names if chain.leads_to(name) and name not in own), default=0
    )
    return {name for name in own if name.stop > n_shared}


def _remove(folder: Path, names: Iterable[Name]) -> None:
    for name in sorted(names, reverse=True):
        (folder / str(name)).unlink(missing_ok=True)
