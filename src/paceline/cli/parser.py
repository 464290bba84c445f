"""Reading options from a command line, the environment or a preset's keys.

argparse would read an unknown `-ncmoe` as `-n cmoe`, and refuse a value that starts with a dash.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice

from paceline.cli.layers import OFF, Given, settings_from
from paceline.cli.option import Option, Unsupported
from paceline.cli.options import ALL
from paceline.cli.values import ON_OFF, Value
from paceline.core.errors import UsageError
from paceline.core.settings import Settings

_BY_FLAG = {flag: option for option in ALL for flag in option.flags}
# Negative variables come last, and so win.
_BY_VARIABLE = {name: option for option in ALL for name in option.variables} | {
    name: option for option in ALL for name in option.negatives if name not in _BY_FLAG
}
# A preset's key is a flag's name without its dashes, or a variable.
_BY_KEY = {flag.lstrip("-"): flag for flag in _BY_FLAG} | {name: name for name in _BY_VARIABLE}


class UnknownKeyError(UsageError):
    """A preset has an unknown key. Unlike a bad value, that is an error in the whole file."""


def parse(arguments: Sequence[str]) -> Settings:
    """Returns the settings from a command line, which overrides this process's environment."""
    return settings_from(read_environment(os.environ), read_arguments(arguments))


def read_arguments(arguments: Sequence[str]) -> list[Given]:
    return list(_read_words(iter(arguments)))


def read_environment(environment: Mapping[str, str]) -> list[Given]:
    """Reads the options' variables. An empty one counts as unset, since compose files leave them empty."""
    return [read_key(name, text) for name in _BY_VARIABLE if (text := environment.get(name, "").strip())]


def read_key(key: str, text: str, *, other_keys: Sequence[str] = ()) -> Given:
    """Reads a preset's `key = text`. `other_keys` are the caller's own, to suggest for an unknown key."""
    if key.startswith("-") or not (named := option_named(key)):
        (nearest,) = get_close_matches(
            key if "LLAMA_" in key else key.lower(), [*_BY_KEY, *other_keys], n=1, cutoff=0
        )
        raise UnknownKeyError(f"there is no key '{key}'; the nearest is '{nearest}'")
    option, is_negative = named
    if option.n_values:
        return _given(option, key, text)
    return _given(option, key, text, is_on=_read(ON_OFF, key, text) != is_negative)


def option_named(name: str) -> tuple[Option | Unsupported, bool] | None:
    """Finds an option by a flag, a preset's key or a variable, and says if that spelling switches it off."""
    key = name.lstrip("-")
    if not (spelling := _BY_KEY.get(key) or _BY_KEY.get(key.replace("_", "-"))):
        return None
    option = _BY_FLAG.get(spelling) or _BY_VARIABLE[spelling]
    return option, spelling in option.negatives


def _read_words(words: Iterator[str]) -> Iterator[Given]:
    for word in words:
        flag, joined, text = word.partition("=") if word.startswith("--") else (word, "", "")
        flag = flag.replace("_", "-") if flag.startswith("--") else flag
        option = _find(flag)
        if joined and not option.n_values:
            raise UsageError(f"{flag} takes no value")
        texts = [text] if joined else list(islice(words, option.n_values))
        if option.n_values and not (joined or (texts and texts[0] not in _BY_FLAG)):
            raise UsageError(f"{flag} needs a value")
        yield _given(option, flag, " ".join(texts), is_on=flag not in option.negatives)


def _given(option: Option | Unsupported, name: str, text: str, *, is_on: bool = True) -> Given:
    if isinstance(option, Unsupported):
        if option.is_refused and is_on:
            raise UsageError(f"{name} is not supported: {option.reason}")
        return Given(option, name, text, OFF if not (is_on or option.negatives) else True)
    if isinstance(option.value, Value):
        return Given(option, name, text, _read(option.value, name, text))
    return Given(option, name, text, option.value if is_on else not option.value if option.negatives else OFF)


def _read(value: Value, name: str, text: str) -> object:
    try:
        return value.read(text)
    except ValueError as expected:
        raise UsageError(f"{name} needs {expected}, not '{text}'") from None


def _find(flag: str) -> Option | Unsupported:
    if option := _BY_FLAG.get(flag):
        return option
    if not flag.startswith("-"):
        raise UsageError(f"'{flag}' follows no flag that takes a value; a model is named with -m")
    close = get_close_matches(flag, _BY_FLAG, n=1, cutoff=0.8)
    raise UsageError(
        f"there is no flag {flag}; "
        + (f"did you mean {close[0]}?" if close else "`paceline serve --help` lists them")
    )
