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

log = logging.getLogger(__name__)

FOR_ALL = "*"
LOAD_AT_START, HIDE_CACHED = "load-on-startup", "dedup-cache-models"
_SWITCHES = (LOAD_AT_START, HIDE_CACHED)
_UNUSED = ("version", "stop-timeout")  # a worker has nothing to finish, so it is stopped at once
OWN_KEYS = (*_SWITCHES, *_UNUSED)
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
            yield Entry(place, name := listed_name(header[1]), written=header[1])
        elif pair := re.match(r"([\w.-]+)\s*=([^#]*)", line):
            yield Entry(place, name, pair[1], _without_comment(pair[1], pair[2]))
        else:  # the line is not quoted, since it may hold an API key
            raise UsageError(f"{place}: expected [name], or key = value")


def canonical_name(name: str) -> str:
    """Returns the name under which a cached file is listed: `repo:ud-q4_k_xl` becomes `repo:Q4_K_XL`."""
    repo, colon, tag = name.rpartition(":")
    return f"{repo}:{re.split('[-.]', tag)[-1].upper()}" if colon else name


def listed_name(name: str) -> str:
    """A tag that is a quantisation is spelled as in the cache. Any other name stays as it is written."""
    return canonical_name(name) if _QUANT.fullmatch(name.rpartition(":")[2]) else name


def _without_comment(key: str, text: str) -> str:
    """A semicolon begins a comment, except that it also joins the names of samplers."""
    value, *others = text.split(";")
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
