"""From layers of options, such as the environment under a command line, to settings."""

import re
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from paceline.cli.option import Option, Unsupported
from paceline.core.errors import UsageError
from paceline.core.requests import Sampling
from paceline.core.settings import Settings, with_values

OFF = object()  # the value of a switch that has no negative, set to false
# The fields of each set name one thing in several ways, so a layer with any of them replaces them all.
_SOURCES = (
    {"source.model", "source.hf_repo"},
    {"drafting.path", "drafting.repo"},
    {"loading.mode", "mmap", "mlock", "direct_io"},
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class Given(NamedTuple):
    """One use of an option."""

    option: Option | Unsupported
    name: str  # as it was spelled
    text: str  # its value as written; empty for a flag that takes none
    value: Any

    @property
    def field(self) -> str | None:
        return self.option.field if isinstance(self.option, Option) else None


def settings_from(*layers: Sequence[Given]) -> Settings:
    """An option in a later layer replaces its uses in earlier ones.

    Within a layer, a repeated option takes its last value, unless its values add up.
    """
    values: dict[str, Any] = {}
    for option, _, _, value in in_force(layers):
        if isinstance(option, Option):
            join = option.join if option.field in values else None
            values[option.field] = join(values[option.field], value) if join else value
    _resolve(values)
    sampling = {field.name: values.pop(field.name) for field in fields(Sampling) if field.name in values}
    return _checked(with_values(Settings(), values | {"generation.sampling": sampling}))


def warnings_for(*layers: Sequence[Given]) -> list[str]:
    """Returns a warning for each option that is ignored."""
    ignored = {option: name for option, name, *_ in in_force(layers) if isinstance(option, Unsupported)}
    return [f"Ignoring {name}: {option.reason}." for option, name in ignored.items()]


def in_force(layers: Sequence[Sequence[Given]]) -> list[Given]:
    kept: list[Given] = []
    for layer in layers:
        options, named = {one.option for one in layer}, {one.field for one in layer}
        replaced = {field for source in _SOURCES if source & named for field in source}
        kept = [one for one in kept if one.option not in options and one.field not in replaced]
        kept += layer
    return [one for one in kept if one.value is not OFF]


def _resolve(values: dict[str, Any]) -> None:
    """Applies the options that only modify others, and removes those that are not settings."""
    values.pop("lists_devices", None)
    aliases = sorted(set(values.pop("aliases", ())))
    if aliases:
        values["source.alias"], values["source.other_aliases"] = aliases[0], tuple(aliases[1:])
    if values.pop("adapters_start_off", False):
        values["loading.adapters"] = tuple(
            adapter._replace(scale=0.0) for adapter in values.get("loading.adapters", ())
        )
    if values.pop("escapes", True):
        for field in {"generation.stop", "dry_sequence_breakers"} & values.keys():
            values[field] = tuple(map(_unescaped, values[field]))
    mode = _load_mode(*(values.pop(field, None) for field in ("mmap", "mlock", "direct_io")))
    if mode:
        values.setdefault("loading.mode", mode)


def _load_mode(mmap: bool | None, mlock: bool | None, direct_io: bool | None) -> str | None:
    if mlock:
        return "mmap+mlock" if mmap else "mlock"
    return "dio" if direct_io else {True: "mmap", False: "none", None: None}[mmap]


def _unescaped(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        if match[1]:
            return _ESCAPES.get(match[1], match[1])
        return bytes.fromhex(match[0].replace("\\x", "")).decode(errors="replace")

    return re.sub(r"""\\([nrt'"\\])|(?:\\x[0-9a-fA-F]{2})+""", character, text)


def _checked(settings: Settings) -> Settings:
    if settings.source.model and settings.source.hf_repo:
        raise UsageError("-m and -hf both name a model: keep one")
    if settings.drafting.path and settings.drafting.repo:
        raise UsageError("-md and -hfd both name a drafter: keep one")
    if settings.source.hf_file and not settings.source.hf_repo:
        raise UsageError("--hf-file needs -hf to name its repository")
    if bool(settings.http.ssl_key) != bool(settings.http.ssl_certificate):
        raise UsageError("HTTPS needs both --ssl-key-file and --ssl-cert-file")
    return settings
