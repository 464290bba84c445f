"""Readers for the values of flags. Each raises `ValueError` with what it expected."""

import csv
import math
import operator
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

INT32_MAX = 2**31 - 1
_SYNONYMS = {
    **dict.fromkeys(("true", "enabled", "1"), "on"),
    **dict.fromkeys(("false", "disabled", "0"), "off"),
    "-1": "auto",
}

Join = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Value:
    name: str  # the placeholder in the help
    read: Callable[[str], Any]
    join: Join | None = None  # combines an earlier value with a later one, if a repeated flag adds up
    touches_disk: bool = False  # whether reading it opens or makes a file

    def then(self, convert: Callable[[Any], Any]) -> "Value":
        return replace(self, read=lambda text: convert(self.read(text)))


def integer(low: int = -INT32_MAX, high: int = INT32_MAX, *, automatic: Collection[str] = ()) -> Value:
    """Reads a whole number within bounds. Each of the `automatic` spellings gives None."""

    def read(text: str) -> int | None:
        if text in automatic:
            return None
        if not (re.fullmatch(r"[-+]?[0-9]{1,20}", text) and low <= int(text) <= high):
            raise ValueError(" or ".join([f"a whole number from {low} to {high}", *automatic]))
        return int(text)

    return Value("N", read)


def number(low: float = -math.inf, high: float = math.inf) -> Value:
    def read(text: str) -> float:
        if not (math.isfinite(value := to_float(text)) and low <= value <= high):
            limits = [
                f"{word} {limit:g}" for word, limit in (("from", low), ("to", high)) if math.isfinite(limit)
            ]
            raise ValueError(" ".join(["a number", *limits]))
        return value

    return Value("X", read)


def choice(names: Collection[str], name: str | None = None) -> Value:
    """Reads one of the names. `on`, `off` and `auto` have llama-server's other spellings too."""

    def read(text: str) -> str:
        if (text := _SYNONYMS.get(text.lower(), text.lower())) not in names:
            raise ValueError(f"one of {', '.join(names)}")
        return text

    return Value(name or "|".join(names), read)


def text(name: str, *, may_be_empty: bool = False) -> Value:
    def read(text: str) -> str:
        if not (text or may_be_empty):
            raise ValueError("a value that is not empty")
        return text

    return Value(name, read)


def listed(item: Value, separators: str = ",", *, adds: bool = False) -> Value:
    """Reads a list of one item or more. An item that holds a comma must be in double quotes."""

    def read(text: str) -> tuple[Any, ...]:
        line = re.sub(f"[{separators}\r\n]", ",", text)
        items = [word.strip() for word in next(csv.reader([line], skipinitialspace=True), [])]
        return tuple(map(item.read, [word for word in items if word] or [""]))

    return Value(f"{item.name},...", read, operator.add if adds else None)


def repeated(item: Value) -> Value:
    """Reads one item for each use of the flag."""
    return Value(item.name, lambda text: (item.read(text),), operator.add)


def from_file(read: Callable[[str], Any], join: Join | None = None) -> Value:
    def read_file(name: str) -> Any:
        try:
            content = FILE.read(name).read_text(encoding="utf-8-sig")
        except OSError as error:
            raise ValueError(f"a file that can be read ({error.strerror})") from None
        except UnicodeError:
            raise ValueError("a file in UTF-8") from None
        return read(content)

    return Value("FILE", read_file, join, touches_disk=True)


def to_float(text: str) -> float:
    """Returns NaN if the text is not a number."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def _path(name: str) -> Path:
    try:
        return Path(name).expanduser()
    except RuntimeError:  # `~user` names an unknown user
        return Path(name)


def _folder(path: Path) -> Path:
    if not path.is_dir():
        raise ValueError("a folder that exists")
    return path


def _writable(path: Path) -> Path:
    try:
        path.open("a").close()
    except OSError as error:
        raise ValueError(f"a file that can be written ({error.strerror})") from None
    return path


FILE = text("FILE").then(_path)
NEW_FILE = replace(FILE.then(_writable), touches_disk=True)
FOLDER = replace(text("FOLDER").then(_path).then(_folder), touches_disk=True)
ON_OFF = choice(("on", "off")).then(lambda word: word == "on")
