"""The option table as help text, and as docs/flags.md (`make docs`)."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict

from paceline.cli.options import OPTIONS, Option
from paceline.cli.values import Value
from paceline.core.requests import Sampling
from paceline.core.settings import Settings

_INTRODUCTION = """\
Flags are spelled as llama-server's are. A repeated flag takes its last value. A default for requests
comes from the flag if it is given, else from the model's file, else from the value shown here."""


def help_text() -> str:
    lines = ["usage: paceline serve [FLAGS]", "", _INTRODUCTION]
    for title, options in OPTIONS.items():
        lines += ["", f"{title}:"]
        for option in options:
            default = f" Default: {default}." if (default := _default(option)) else ""
            lines.append(f"  {_usage(option)}")
            lines += textwrap.wrap(
                option.help + default, 100, initial_indent=" " * 6, subsequent_indent=" " * 6
            )
    return "\n".join(lines)


def markdown() -> str:
    return "\n".join(_markdown_lines()) + "\n"


def _markdown_lines() -> Iterator[str]:
    yield from (
        "# Flags",
        "",
        "<!-- Written by `make docs` from src/paceline/cli/options.py. -->",
        "",
        _INTRODUCTION,
    )
    for title, options in OPTIONS.items():
        yield from ("", f"## {title}", "", "| Flag | Meaning | Default |", "| --- | --- | --- |")
        for option in options:
            cells = (f"`{_usage(option)}`", option.help, _default(option))
            yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _usage(option: Option) -> str:
    return ", ".join(option.flags) + (f" {option.value.name}" if isinstance(option.value, Value) else "")


def _default(option: Option) -> str:
    if option.default or not isinstance(option.value, Value):
        return option.default or ""
    value = (asdict(Settings()) | asdict(Sampling()))[option.field]
    return "" if value in (None, ()) else str(value)


if __name__ == "__main__":
    print(markdown(), end="")
