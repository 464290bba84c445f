"""The files that are written from a sweep's records, each time that it ends."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from paceline.core.errors import UsageError
from paceline.core.paths import numbered, replacing
from paceline.tools.sweep.report import as_html
from paceline.tools.sweep.summary import Json, as_csv, as_json, as_markdown

_START_BYTES = 4096


class Result(NamedTuple):
    name: str
    text_of: Callable[[Json], str]
    start: bytes  # a pattern for how a sweep's file begins

    def may_replace(self, path: Path) -> bool:
        if path.is_symlink() or not path.is_file():
            return not (path.is_symlink() or path.exists())
        with path.open("rb") as file:
            return bool(re.match(self.start, file.read(_START_BYTES), re.DOTALL))

    def write(self, summary: Json, folder: Path) -> Path:
        """Returns the path, which has a number if another file has taken the name."""
        text = self.text_of(summary)
        try:
            path = next(filter(self.may_replace, numbered(folder / self.name)))
            with replacing(path) as unfinished:
                unfinished.write_text(text, encoding="utf-8", errors="replace", newline="")
        except OSError as error:
            raise UsageError(f"cannot write {folder / self.name}: {error.strerror}") from None
        return path


RESULTS = (
    Result("summary.json", as_json, rb'\{\n "format": \d+,\n "sweep": '),
    Result("summary.csv", as_csv, rb"[^\n]*,(repeats|text_digest),status,reason\b|\r\n\Z"),
    Result("summary.md", as_markdown, rb"### paceline sweep "),
    Result("report.html", as_html, rb"<!doctype html>.*<title>paceline sweep "),
)
