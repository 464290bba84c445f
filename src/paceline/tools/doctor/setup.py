"""A server's flags, read without acting on any: no file that they name is opened or made."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from paceline.cli.option import Option
from paceline.cli.parser import option_named
from paceline.cli.presets import FOR_ALL, OWN_KEYS, entries
from paceline.cli.values import ON_OFF

_AUTOMATIC_SLOTS, _USUAL_LENGTH = 4, 3
_SERVER = re.compile(r"llama-server|paceline|llama\.cpp:")  # the last matches a container image
# Forks of llama.cpp have Paceline's other flags too.
PACELINES = re.compile(r"watchdog-.*|kernels|drain-seconds|spec-draft-(fixed|vocab)")
_NOT_LLAMA_SERVERS = re.compile(
    rf"({PACELINES.pattern}|spec-draft-(window|depth-max|n-max-tail|tail-depth))=.*|spec-type=(auto|mtp)"
)
_NUMBERS = (
    "context.slots",
    "context.size",
    "compute.micro_batch_size",
    "drafting.max_length",
    "drafting.window",
    "drafting.max_depth",
)


@dataclass
class Setup:
    is_paceline: bool = False
    texts: dict[str, str] = field(default_factory=dict)  # values by `Option.field`; a switch is "on" or "off"
    unknown: list[str] = field(default_factory=list)
    spellings: set[str] = field(default_factory=set)  # the flags that were given, without their dashes
    given: list[tuple[str, str | None]] = field(default_factory=list)  # each option, as `take` got it
    back_end: str | None = None
    is_named: bool = False  # if false, the server is only assumed to be llama-server

    def number(self, name: str) -> int | None:
        text = self.texts.get(name, "")
        return int(text) if text.isdecimal() and len(text) < 12 else None

    @property
    def unreadable(self) -> list[str]:
        """The values that should be whole numbers, and are not."""
        return [
            text for name in _NUMBERS if not re.fullmatch(r"-?\d{1,11}", text := self.texts.get(name, "0"))
        ]

    @property
    def n_slots(self) -> int:
        return self.number("context.slots") or _AUTOMATIC_SLOTS

    @property
    def length(self) -> int:
        given = self.number("drafting.max_length")
        return _USUAL_LENGTH if given is None else given

    @property
    def drafters(self) -> set[str]:
        default = "auto" if self.is_paceline else "none"
        return set(self.texts.get("drafting.sources", default).replace(" ", "").split(",")) - {"none"}

    @property
    def wants_head(self) -> bool:
        return bool(self.length) and not self.drafters.isdisjoint(("draft-mtp", "mtp", "auto"))

    def take(self, key: str, text: str | None) -> None:
        """Records one option. `text` is None for a switch on a command line."""
        self.given.append((key, text))
        self.spellings.add(key.lstrip("-").replace("_", "-"))
        if not (named := option_named(key)):
            self.unknown.append(key)
        elif isinstance(option := named[0], Option) and option.n_values:
            adds = option.field == "drafting.sources" and option.field in self.texts
            self.texts[option.field] = f"{self.texts[option.field]},{text}" if adds else text or ""
        elif isinstance(option, Option):
            with suppress(ValueError):
                self.texts[option.field] = "on" if ON_OFF.read(text or "on") != named[1] else "off"


def from_command(words: Sequence[str], environment: Mapping[str, str]) -> Setup:
    """Reads a command line. Whatever comes before the server's name, such as `docker run`, is skipped."""
    with suppress(ValueError):
        words = (shlex.split(words[0]) if len(words) == 1 else []) or words
    names = [Path(word).name for word in words]
    start = next((at for at, name in enumerate(names) if _SERVER.search(name) and "=" not in words[at]), 0)
    setup = Setup(is_paceline="paceline" in names[start], is_named=bool(_SERVER.search(names[start])))
    for name, text in environment.items():
        if name.startswith("LLAMA_ARG_") and text:
            setup.take(name, text)
    for flag, value in _pairs(words[start:]):
        setup.take(flag, value)
    return setup


def _pairs(words: Iterable[str]) -> Iterator[tuple[str, str | None]]:
    rest = iter(words)
    for word in rest:
        if word.startswith("-") and not word[1:2].isdigit():
            flag, is_joined, text = word.partition("=")
            named = option_named(flag)
            takes_value = named and named[0].n_values
            yield flag, text if is_joined else next(rest, "") if takes_value else None


def from_preset(path: Path, command: Sequence[str]) -> dict[str, Setup]:
    """Returns each model's setup. The router's own command line wins over the file."""
    sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for entry in entries(path):
        sections[entry.section] += (
            [(entry.key, entry.text)] if entry.key and entry.key not in OWN_KEYS else []
        )
    common, setups = sections.pop(FOR_ALL, []), {}
    over = from_command(command or ["server"], {})
    sections = {name: pairs for name, pairs in sections.items() if pairs or name != "default"}
    has_own_keys = any(
        _NOT_LLAMA_SERVERS.fullmatch(f"{key}={text}")
        for pairs in (common, *sections.values())
        for key, text in pairs
    )
    for name, pairs in (sections or {FOR_ALL: []}).items():
        setups[name] = setup = Setup(
            over.is_paceline or (has_own_keys and not over.is_named),
            given=list(over.given),
            unknown=list(over.unknown),
            spellings=set(over.spellings),
            is_named=over.is_named,
        )
        for key, text in dict(common + pairs).items():
            setup.take(key, text)
        setup.texts |= over.texts
    return setups
