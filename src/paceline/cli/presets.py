"""Reading llama-server's preset files.

configparser would take a padded line for a continuation, keep a comment that follows a value without a
space, and forget line numbers.
"""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from paceline.cli.layers import Given
from paceline.cli.parser import UnknownKeyError, read_key
from paceline.cli.values import ON_OFF
from paceline.core.errors import UsageError
from paceline.core.sampler_names import is_sampler
from paceline.models.names import canonical_name

log = logging.getLogger(__name__)

FOR_ALL = "*"
LOAD_AT_START, HIDE_CACHED = "load-on-startup", "dedup-cache-models"
_SWITCHES = (LOAD_AT_START, HIDE_CACHED)
_UNUSED = ("version", "stop-timeout")  # a worker has nothing to finish, so it is stopped at once
OWN_KEYS = (*_SWITCHES, *_UNUSED)
_IN_QUOTES = r'"(?:\\.|[^"\\])*"'
_QUANT = re.compile(r"(UD-)?([IT]?Q[1-8]|B?F(16|32)|(MX|NV)FP4)\w*", re.IGNORECASE)


class Entry(NamedTuple):
    place: str
    section: str
    key: str = ""  # a section's heading has none
    text: str = ""
    written: str = ""  # a heading's own text


@dataclass
class Section:
    options: dict[str, Given] = field(default_factory=dict)  # a repeated key takes its last value
    switches: dict[str, bool] = field(default_factory=dict)  # the keys that only presets have
    problems: list[str] = field(default_factory=list)  # bad values; they stop only this section's model
    written: str = ""  # its name in the file


def read_presets(path: Path) -> dict[str, Section]:
    sections: dict[str, Section] = {}
    for place, name, key, text, written in entries(path):
        if not key:
            if name in sections:
                log.warning("%s: this [%s] replaces the one above", place, name)
            sections[name] = Section(written=written)
        elif key not in _UNUSED:
            _add(sections.setdefault(name, Section()), key, text, place)
    return sections


def entries(path: Path) -> Iterator[Entry]:
    """Yields the headings and keys. Keys above the first section belong to a section named `default`."""
    name = "default"
    for place, line in _lines(path):
        if header := re.fullmatch(r"\[\s*([^]]*[^]\s])\s*]\s*(?:[;#].*)?", line):
            name = listed_name(header[1])
            yield Entry(place, name, written=header[1])
        elif pair := re.fullmatch(r"([\w.-]+)\s*=\s*(.*)", line):
            yield Entry(place, name, pair[1], _value(pair[1], pair[2]))
        else:  # the line is not quoted, since it may hold an API key
            raise UsageError(f"{place}: expected [name], or key = value")


def listed_name(name: str) -> str:
    """A tag that is a quantisation is spelled as in the cache. Any other name stays as it is written."""
    return canonical_name(name) if _QUANT.fullmatch(name.rpartition(":")[2]) else name


def spelled(key: str, text: str) -> str:
    """Returns the line that gives the key this value."""
    is_plain = _value(key, text) == text
    return f"{key} = {text}" if is_plain else '{} = "{}"'.format(key, re.sub(r'(["\\])', r"\\\1", text))


def _value(key: str, text: str) -> str:
    """Quotes around a whole value are dropped, as a shell would drop them. Others are part of it."""
    if quoted := re.fullmatch(rf"({_IN_QUOTES}|'[^']*')\s*(?:[;#].*)?", text):
        inside = quoted[1][1:-1]
        return re.sub(r'\\(["\\])', r"\1", inside) if text.startswith('"') else inside
    if json := re.fullmatch(r'"(\{.*})"\s*(?:[;#].*)?', text):  # Its own quotes were not escaped.
        return json[1]
    return _without_comment(key, text)


def _without_comment(key: str, text: str) -> str:
    """None begins within double quotes, or at a semicolon that joins the names of samplers."""
    end = next(
        (mark.start() for mark in re.finditer(rf"{_IN_QUOTES}|[;#]", text) if mark[0] in ";#"), len(text)
    )
    value, others = text[:end], text[end:].partition("#")[0].split(";")[1:]
    for other in others if key == "samplers" else ():
        if value[-1:].isspace() or not is_sampler(other):
            break
        value += f";{other}"
    return value.strip()


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yields the place and text of each line that is neither blank nor a comment."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it as that") from None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith((";", "#")):
            yield f"{path}, line {number}", line


def _add(section: Section, key: str, text: str, place: str) -> None:
    try:
        if key in _SWITCHES:
            section.switches[key] = ON_OFF.read(text)
        else:
            section.options[key] = read_key(key, text, other_keys=OWN_KEYS)
    except UnknownKeyError as error:
        raise UsageError(f"{place}: {error}") from None
    except UsageError as error:
        section.problems.append(f"{place}: {error}")
    except ValueError as expected:
        section.problems.append(f"{place}: {key} needs {expected}, not '{text}'")
