"""The settings under comparison. Each is a server's command, and has a cache folder of its own."""

import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from paceline.core.errors import PacelineError
from paceline.tools.sweep.server import PACELINE, Server, start_server

OURS, PEER = "Paceline", "llama-server"
NO_DRAFTS = "--spec-type none"
PLAIN = f"{OURS} {NO_DRAFTS}"

_MTP = "--spec-type draft-mtp --spec-draft-n-max"
_THEIR_DRAFTS = ("", f"{_MTP} 1", f"{_MTP} 3", "--spec-type ngram-simple", "--spec-type ngram-mod")
BESIDE = (NO_DRAFTS, f"{_MTP} 3 --spec-draft-fixed")
AGAINST = (*_THEIR_DRAFTS, *(f"{flags} -fa off".strip() for flags in _THEIR_DRAFTS))


class Kind(Enum):
    FIXED = auto()  # Paceline with a fixed draft length.
    PEER = auto()  # llama-server.
    OWN = auto()  # Paceline's defaults, or any other flags.
    OTHER = auto()  # Another executable of Paceline.


def kind_of(name: str) -> Kind:
    """A setting's name gives its kind, in saved figures too."""
    if name.startswith(PEER):
        return Kind.PEER
    if not name.startswith(OURS):
        return Kind.OTHER
    return Kind.FIXED if "--spec-draft-fixed" in name.split() else Kind.OWN


@dataclass(frozen=True)
class Setting:
    name: str
    program: Sequence[str]
    flags: Sequence[str] = ()  # They follow the common flags, and so override them.

    def start(self, common_flags: Sequence[str], cache: Path) -> AbstractContextManager[Server]:
        return start_server(self.name, [*self.program, *common_flags, *self.flags], cache=cache)


def our_settings(beside: Sequence[str]) -> list[Setting]:
    """Returns Paceline's defaults, and then a setting for each string of flags."""
    distinct = dict.fromkeys(["", *beside])
    return [Setting(f"{OURS} {flags}".strip(), PACELINE, shlex.split(flags)) for flags in distinct]


def peer_setting(executable: Path, flags: str, *unnamed: str) -> Setting:
    """It maps no file, which would cost it memory. Its name has only `flags`."""
    return Setting(f"{PEER} {flags}".strip(), [str(executable), "-lm", "none", *unnamed], shlex.split(flags))


def peer_settings(executable: Path, against: Sequence[str], cache_type: str) -> list[Setting]:
    """A quantised cache needs flash attention, so the settings that turn it off are then left out."""
    return [
        peer_setting(executable, flags, "--cache-ram", "0")  # Its prompt cache would only cost it here.
        for flags in dict.fromkeys(against)
        if "q" not in cache_type or "-fa off" not in flags
    ]


def kernels_of(server: Server) -> str:
    return str(server.ask("/props")["paceline"]["kernels"])


def check_kernels(server: Server, expected: str) -> None:
    """A server that finds too little memory falls back to ggml's kernels, which would spoil its ratio."""
    is_ours = kind_of(server.name) in (Kind.OWN, Kind.FIXED)
    if is_ours and "--kernels" not in server.name and (kernels := kernels_of(server)) != expected:
        raise PacelineError(
            f"{server.name} runs on the {kernels} kernels, and the first server ran on {expected}. "
            "If memory is short, compare fewer settings at once"
        )
