"""Text that arrives in pieces, for parsers that are written as if it were all there.

A parser is a generator, which yields when it needs more. No step decides on text that has yet to
come, so the result cannot depend on where the pieces were cut.
"""

import re
from collections.abc import Callable, Generator
from functools import lru_cache
from typing import TypeVar

import regex

from paceline.front.chat import wildcards

T = TypeVar("T")
Reading = Generator[None, None, T]
Sink = Callable[[str], object]

_IN_JSON = re.compile(r'["{}\[\]]')
_IN_STRING = re.compile(r'(?:[^"\\]|\\.)*+', re.DOTALL)
_IN_SCALAR = re.compile(r"[\w.+-]*")
_SPACE = re.compile(r"\s*")


class Reader:
    """Holds the unread text. A method that returns a marker returns None if it finds none."""

    def __init__(self) -> None:
        self.text = ""  # not yet read
        self.has_ended = False

    def until(self, *markers: str, sink: Sink) -> Reading[str | None]:
        """Passes all text before the first marker to `sink`, and then reads and returns that marker."""
        wanted = _markers(markers)
        while True:
            size, match = len(self.text), wanted.pattern.search(self.text)
            places = () if self.has_ended else range(max(size - wanted.longest, 0), size)
            doubt = next((at for at in places if wanted.may_grow_from(self.text[at:])), size)
            if match and match.start() < doubt:
                sink(self._take(match.start()))
                return self._take(len(match[0]))
            sink(self._take(doubt))
            if self.has_ended:
                return None
            yield

    def collect(self, *markers: str) -> Reading[tuple[str, str | None]]:
        pieces: list[str] = []
        marker = yield from self.until(*markers, sink=pieces.append)
        return "".join(pieces), marker

    def one_of(self, *markers: str) -> Reading[str | None]:
        """Reads and returns the longest of the markers that comes next."""
        found = yield from self.peek(*markers)
        return found and self._take(len(found))

    def peek(self, *markers: str) -> Reading[str | None]:
        """Returns what `one_of` would, and leaves it unread."""
        wanted = _markers(markers)
        while wanted.may_grow_from(self.text) and not self.has_ended:
            yield
        match = wanted.pattern.match(self.text)
        return match[0] if match else None

    def space(self, sink: Sink = len) -> Reading[None]:
        yield from self._run_of(_SPACE, sink)

    def scalar(self, sink: Sink) -> Reading[None]:
        """Reads a number, or a word such as `true`."""
        yield from self._run_of(_IN_SCALAR, sink)

    def json_value(self, sink: Sink) -> Reading[None]:
        """Passes one JSON value to `sink` as it is written, without checking it."""
        yield from self.space()
        if not self.text.startswith(('"', "{", "[")):
            return (yield from self.scalar(sink))
        depth = 0
        while mark := (yield from self._structure(sink)):
            if mark == '"':
                yield from self._rest_of_string(sink)
            depth += (mark in "{[") - (mark in "}]")
            if depth <= 0:
                break
        return None

    def _structure(self, sink: Sink) -> Reading[str | None]:
        while not (match := _IN_JSON.search(self.text)):
            sink(self._take(len(self.text)))
            if self.has_ended:
                return None
            yield
        sink(self._take(match.end()))
        return match[0]

    def _rest_of_string(self, sink: Sink) -> Reading[None]:
        sink(self._take_match(_IN_STRING))
        while not (self.text.startswith('"') or self.has_ended):
            yield
            sink(self._take_match(_IN_STRING))
        sink(self._take(1))

    def _run_of(self, pattern: re.Pattern[str], sink: Sink) -> Reading[None]:
        sink(self._take_match(pattern))
        while not (self.text or self.has_ended):
            yield
            sink(self._take_match(pattern))

    def _take_match(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text)
        return self._take(match.end()) if match else ""

    def _take(self, count: int) -> str:
        taken, self.text = self.text[:count], self.text[count:]
        return taken


class _Markers:
    def __init__(self, markers: tuple[str, ...]) -> None:
        longest_first = map(wildcards.pattern_of, sorted(markers, key=len, reverse=True))
        self.pattern = re.compile("|".join(longest_first) if markers else "(?!)")
        self.longest = max(
            (len(one) + wildcards.LONGEST * wildcards.has_wildcards(one) for one in markers), default=0
        )
        self._beginnings = frozenset(marker[:size] for marker in markers for size in range(len(marker)))
        self._varying = [
            regex.compile(wildcards.pattern_of(one)) for one in markers if wildcards.has_wildcards(one)
        ]

    def may_grow_from(self, text: str) -> bool:
        """Whether more text could still make this one of the markers."""
        return text in self._beginnings or any(
            (match := pattern.fullmatch(text, partial=True)) and match.partial for pattern in self._varying
        )


_markers = lru_cache(maxsize=64)(_Markers)
