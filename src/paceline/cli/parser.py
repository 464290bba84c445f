"""From a command line to settings.

argparse would read an unknown `-ncmoe` as `-n cmoe`, and refuse a value that starts with a dash.
"""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from paceline.cli.options import OPTIONS, Option
from paceline.cli.values import Value
from paceline.core.errors import UsageError
from paceline.core.requests import Sampling
from paceline.core.settings import Settings

_BY_FLAG = {flag: option for group in OPTIONS.values() for option in group for flag in option.flags}


def parse(arguments: Sequence[str]) -> Settings:
    """A repeated flag takes its last value."""
    values: dict[str, Any] = {}
    for option, value in _read(iter(arguments)):
        if option.field == "logit_bias":  # the last value for each token
            value = tuple(dict([*values.get("logit_bias", ()), *value]).items())
        values[option.field] = value
    sampling = {field.name: values.pop(field.name) for field in fields(Sampling) if field.name in values}
    settings = Settings(**values, sampling=sampling)
    if settings.model and settings.hf_repo:
        raise UsageError("-m and -hf both name a model: keep one")
    if settings.hf_file and not settings.hf_repo:
        raise UsageError("--hf-file needs -hf to name its repository")
    return settings


def _read(words: Iterator[str]) -> Iterator[tuple[Option, Any]]:
    for word in words:
        flag, joined, text = word.partition("=") if word.startswith("--") else (word, "", "")
        option = _find(flag.replace("_", "-") if flag.startswith("--") else flag)
        if not isinstance(option.value, Value):
            if joined:
                raise UsageError(f"{flag} takes no value")
            yield option, option.value
            continue
        given = text if joined else next(words, None)
        if given is None or given in _BY_FLAG:
            raise UsageError(f"{flag} needs a value: {flag} {option.value.name}")
        try:
            yield option, option.value.read(given)
        except ValueError as expected:
            raise UsageError(f"{flag} needs {expected}, not '{given}'") from None


def _find(flag: str) -> Option:
    if option := _BY_FLAG.get(flag):
        return option
    if not flag.startswith("-"):
        raise UsageError(f"'{flag}' follows no flag that takes a value; a model is named with -m")
    close = get_close_matches(flag, _BY_FLAG, n=1, cutoff=0.8)
    raise UsageError(
        f"there is no flag {flag}; " + (f"did you mean {close[0]}?" if close else "--help lists them")
    )
