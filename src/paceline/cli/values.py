"""Readers for the values of flags. Each raises `ValueError` with what it expected."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paceline.core.settings import DRAFTERS

INT32_MAX = 2**31 - 1
_SPEC_TYPES = {
    "auto": DRAFTERS,
    "none": (),
    "draft-mtp": ("head",),
    "mtp": ("head",),
    "draft-simple": ("model",),
    **{f"ngram-{kind}": ("copies",) for kind in ("simple", "map-k", "map-k4v", "mod", "cache")},
}


@dataclass(frozen=True)
class Value:
    name: str  # stands for it in the help
    read: Callable[[str], Any]


def integer(low: int = -INT32_MAX, high: int = INT32_MAX, *, automatic: Iterable[str] = ()) -> Value:
    """Each of the `automatic` spellings gives None."""

    def read(text: str) -> int | None:
        if text in automatic:
            return None
        if not (re.fullmatch(r"[-+]?[0-9]{1,20}", text) and low <= int(text) <= high):
            raise ValueError(" or ".join([f"a whole number from {low} to {high}", *automatic]))
        return int(text)

    return Value("N", read)


def number(low: float = -math.inf, high: float = math.inf) -> Value:
    def read(text: str) -> float:
        if not (math.isfinite(value := _float(text)) and low <= value <= high):
            limits = [
                f"{word} {limit:g}" for word, limit in (("from", low), ("to", high)) if math.isfinite(limit)
            ]
            raise ValueError(" ".join(["a number", *limits]))
        return value

    return Value("X", read)


def choice(names: Iterable[str], name: str | None = None, **synonyms: str) -> Value:
    def read(text: str) -> str:
        if (text := synonyms.get(text, text)) not in names:
            raise ValueError(f"one of {', '.join(names)}")
        return text

    return Value(name or "|".join(names), read)


def text(name: str) -> Value:
    def read(text: str) -> str:
        if not text:
            raise ValueError("a value that is not empty")
        return text

    return Value(name, read)


def _float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _devices(text: str) -> tuple[str, ...]:
    return () if text == "none" else tuple(text.split(","))


def _drafters(text: str) -> tuple[str, ...]:
    names = text.split(",")
    if not set(names) <= _SPEC_TYPES.keys():
        raise ValueError(f"one or more of {', '.join(_SPEC_TYPES)}")
    return tuple(drafter for drafter in DRAFTERS if any(drafter in _SPEC_TYPES[name] for name in names))


def _shares(text: str) -> tuple[float, ...]:
    return tuple(map(number(0).read, re.split("[,/]", text)))


def _bias(text: str) -> tuple[tuple[int, float]]:
    match = re.fullmatch(r"([0-9]{1,9})([-+].+)", text)
    if not (match and _float(match[2]) < math.inf):
        raise ValueError("a token id and a signed bias, such as 15043+1 or 2-inf")
    return ((int(match[1]), float(match[2])),)


FILE = Value("FILE", lambda name: Path(text("FILE").read(name)).expanduser())
DEVICES = Value("A,B|none", _devices)
SPEC_TYPES = Value("TYPE,TYPE", _drafters)
SHARES = Value("X,Y", _shares)
BIAS = Value("ID+X|ID-X", _bias)
