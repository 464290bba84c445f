"""The option table as help text, and as docs/flags.md (`make docs`)."""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby

from paceline.cli.option import Option, Unsupported
from paceline.cli.options import OPTIONS
from paceline.cli.options.unsupported import UNSUPPORTED
from paceline.cli.values import Value
from paceline.core.requests import Sampling
from paceline.core.settings import Settings, value_at

_INTRODUCTION = """\
Flags and environment variables are spelled as llama-server's are, and a flag wins over its variable.
A repeated flag takes its last value, unless it adds up. A switch's variable is true or false (or on, off,
1 or 0), and a switch with a negative flag has a LLAMA_ARG_NO_ variable too. A default for sampling comes
from the flag if it is given, else from the model's file, else from the value shown here.

The variable PACELINE_CACHE names the folder for conversations, the demo, measured costs and unfinished
training, which `paceline cache` lists. The default is ~/.cache/paceline, or ~/Library/Caches/paceline on
macOS. PACELINE_CONVERSATIONS names another folder for conversations alone."""
_VERDICTS = {False: "Ignored, with a warning", True: "Refused"}


def help_text() -> str:
    lines = ["usage: paceline serve [FLAGS]", "", _INTRODUCTION]
    for title, options in OPTIONS.items():
        lines += ["", f"{title}:"]
        for option in options:
            default = _default(option)
            default = f" Default: {default}." if default else ""
            variables = f" Variable: {', '.join(option.variables)}." if option.variables else ""
            lines += _entry(
                _usage(option) or option.variables[0],
                _meaning(option) + default + (variables if option.flags else ""),
            )
    for is_refused, title in _VERDICTS.items():
        lines += ["", f"{title}:"]
        for reason, group in _by_reason(is_refused):
            lines += _entry(", ".join(flag for option in group for flag in option.flags), reason)
    return "\n".join(lines)


def markdown() -> str:
    return "\n".join(_markdown_lines()) + "\n"


def _entry(usage: str, meaning: str) -> Iterator[str]:
    for text, indent in ((usage, " " * 2), (meaning, " " * 6)):
        yield from textwrap.wrap(
            text, 100, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
        )


def _markdown_lines() -> Iterator[str]:
    yield from ("# Flags", "", "<!-- Written by `make docs` from src/paceline/cli/options. -->", "")
    yield _INTRODUCTION
    for title, options in OPTIONS.items():
        rows = [
            (_code([_usage(one)]), _meaning(one), _default(one).replace("*", r"\*"), _code(one.variables))
            for one in options
        ]
        yield from _table(title, ("Flag", "Meaning", "Default", "Variable"), rows)
    for is_refused, title in _VERDICTS.items():
        reasons = [
            (_code(", ".join(one.flags) for one in group), reason) for reason, group in _by_reason(is_refused)
        ]
        yield from _table(title, ("Flags, and their variables too", "Why"), reasons)


def _table(title: str, header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    yield from ("", f"## {title}", "")
    for cells in (header, ("---",) * len(header), *rows):
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _code(texts: Iterable[str]) -> str:
    return " ".join(f"`{text}`" for text in texts if text)


def _by_reason(is_refused: bool) -> Iterator[tuple[str, list[Unsupported]]]:
    options = (option for option in UNSUPPORTED if option.is_refused == is_refused)
    for reason, group in groupby(options, lambda option: option.reason):
        yield f"{reason[0].upper()}{reason[1:]}.".replace("Libllama", "libllama"), list(group)


def _usage(option: Option) -> str:
    if isinstance(option.value, Value) and option.flags:
        return f"{', '.join(option.flags)} {option.value.name}"
    return ", ".join(option.flags)


def _meaning(option: Option) -> str:
    return option.help + (" Adds up." if isinstance(option.value, Value) and option.value.join else "")


def _default(option: Option) -> str:
    if option.default or not isinstance(option.value, Value):
        return option.default or ""
    field = option.field
    value = value_at(Settings(), field) if "." in field else getattr(Sampling(), field, None)
    return ";".join(value) if isinstance(value, tuple) else "" if value in (None, {}) else str(value)


if __name__ == "__main__":
    print(markdown(), end="")
