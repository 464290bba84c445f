"""The command line of `paceline doctor`, and what it prints."""

import argparse
import json
import logging
import os
import platform
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from paceline.core.versions import LLAMA_VERSION, VERSION
from paceline.native.devices import accelerators, descriptions
from paceline.native.kernels import flat_kernels
from paceline.tools.doctor.evidence import of_log, of_url
from paceline.tools.doctor.files import of_files
from paceline.tools.doctor.finding import Finding
from paceline.tools.doctor.flags import THRESHOLDS, of_flags
from paceline.tools.doctor.setup import Setup, from_command, from_preset
from paceline.tools.sweep.arguments import split_at_dashes
from paceline.tools.sweep.urls import server_url

_BASES = {"measured": "measured", "derived": "derived from source", "reported": "only reported by others"}
_SEVERITIES = ("error", "warning", "note")


def doctor(arguments: Sequence[str]) -> None:
    about = (
        "Say what will go wrong with a server, without running it. Given nothing, describe this installation."
    )
    parser = argparse.ArgumentParser("paceline doctor", "%(prog)s [options] [-- SERVER ARGS...]", about)
    add = parser.add_argument
    add("--preset", type=Path, metavar="FILE", help="a router's INI file")
    add("--log", type=Path, metavar="FILE", help="a server's log")
    add("--url", help="a server that is running; it is only looked at")
    add("--model", help="its name, behind a router")
    add("--api-key", help="for --url (default: LLAMA_API_KEY)")
    add("--back-end", "--backend", choices=THRESHOLDS, help="(default: from -dev or the log)")
    add("--json", action="store_true", help="print an object with a list of findings")
    options, command = split_at_dashes(arguments)
    given = parser.parse_args(options)
    logging.disable(logging.WARNING)  # the loader's advice is for a server

    findings = sorted(
        _findings(given, command), key=lambda one: (one.model or "", _SEVERITIES.index(one.severity))
    )
    installation = {} if command or given.preset or given.log or given.url else _installation()
    if given.json:
        print(
            json.dumps(
                {"findings": list(map(asdict, findings))}
                | ({"installation": installation} if installation else {}),
                indent=1,
            )
        )
    else:
        lines = [f"{name.replace('_', ' ')}: {value}" for name, value in installation.items()]
        print("\n".join(lines) or "\n\n".join(map(_described, findings)) or "Nothing was found.")


def _findings(given: argparse.Namespace, command: Sequence[str]) -> Iterator[Finding]:
    setups: dict[str, Setup] = {"": from_command(command, os.environ)} if command else {}
    named = setups[""].texts.get("router.preset") if setups else None
    if preset := given.preset or (Path(named) if named and Path(named).is_file() else None):
        setups = from_preset(preset, command)
    elif named:
        message = f"The preset {named} was not read, so its models' flags are unknown."
        yield Finding(
            "model", "note", message, "Name a copy with --preset.", "measured", "paceline sweep flags"
        )
    for model, setup in setups.items():
        setup.back_end = given.back_end
        yield from (replace(finding, model=model or None) for finding in (*of_flags(setup), *of_files(setup)))
    if given.log:
        yield from of_log(given.log, given.back_end)
    if given.url:
        key = given.api_key or os.environ.get("LLAMA_API_KEY")
        yield from of_url(server_url(given.url), key, given.model, given.back_end)


def _installation() -> dict[str, str]:
    return {
        "paceline": VERSION,
        "llama-cpp-python": LLAMA_VERSION,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "devices": ", ".join([*descriptions(), *accelerators()]),
        "instruction_sets": ", ".join(flat_kernels().instruction_sets) or "none",
        "kernels": flat_kernels().choose("auto"),
    }


def _described(finding: Finding) -> str:
    model = f"[{finding.model}] " if finding.model else ""
    parts = [f"{finding.severity.upper()}: {model}{finding.message}", finding.advice]
    parts.append(f"This is {_BASES[finding.basis]}. To settle it: {finding.sweep}")
    texts = (re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", part) for part in parts if part)
    return "\n".join(
        textwrap.fill(
            text,
            110,
            initial_indent="  " * bool(at),
            subsequent_indent="  ",
            break_on_hyphens=False,
            break_long_words=False,
        )
        for at, text in enumerate(texts)
    )
