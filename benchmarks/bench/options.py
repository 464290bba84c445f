"""The command line of `make bench`."""

import argparse
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.arguments import fields, file, positive
from benchmarks.bench.loads import CHANGING, Load, longest_answer
from benchmarks.bench.settings import BESIDE, NO_DRAFTS, OURS, PEER, Kind, Setting, kind_of
from benchmarks.bench.starts import Start
from benchmarks.models.catalog import NAMES, model
from benchmarks.prompts import BUILT_IN
from paceline.core.settings import CACHE_TYPES
from paceline.tools.sweep.arguments import count, flags

_TOKENS, _START_TOKENS = 128, 300
_NEW_DEPTH = 2048
_MINUTES = 5


def loads(text: str) -> list[Load]:
    try:
        parts = [part.strip() for part in text.split(",")]
        return list(dict.fromkeys(CHANGING if part == CHANGING else count(part) for part in parts))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 1,2,4,8,{CHANGING}") from None


def starts(text: str) -> list[Start]:
    try:
        return list(dict.fromkeys(Start(part.strip()) for part in text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not one or more of {', '.join(Start)}") from None


def other(text: str) -> Setting:
    name, _, command = (part.strip() for part in text.partition("="))
    if not (name and (words := shlex.split(command))):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=COMMAND, as in 'old=old/bin/paceline serve'")
    if kind_of(name) is not Kind.OTHER:
        raise argparse.ArgumentTypeError(f"its name must not begin with {OURS} or {PEER}")
    if not shutil.which(words[0]):
        raise argparse.ArgumentTypeError(f"there is no executable {words[0]}")
    return Setting(name, words)


def read(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    """Returns the options, with the defaults that depend on other options filled in."""
    parser = _parser()
    given = parser.parse_intermixed_args(arguments)
    if given.minutes and not given.within:
        parser.error("--minutes limits --within, so it needs that too")
    if given.start and (given.streams != [1] or given.against or given.llama_server):
        parser.error(
            "--start times one stream of Paceline: leave out --streams, --against and --llama-server"
        )
    if given.start and given.depth and Start.DEPTH not in given.start:
        parser.error("of the starts, only --start depth takes a --depth")
    if len({setting.name for setting in given.other}) < len(given.other):
        parser.error("each --other needs a name of its own")
    given.minutes = given.minutes or _MINUTES
    given.tokens = given.tokens or (_START_TOKENS if given.start else _TOKENS)
    given.depth = given.depth or (_NEW_DEPTH if Start.DEPTH in given.start else 0)
    given.beside = given.beside or ([NO_DRAFTS] if given.start else BESIDE)
    given.alone = given.alone or bool(given.start)
    if (longest := max(longest_answer(load, given.tokens) for load in given.streams)) >= given.ctx_size:
        parser.error(f"an answer can have {longest} tokens, so --ctx-size must be larger than that")
    return given


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="make bench ARGS=",
        description="Compare Paceline with its other settings and with llama-server's.",
    )
    parser.add_argument("models", nargs="*", type=model, help=f"GGUF files, or {NAMES} (default: the demo)")
    parser.add_argument("--save", type=Path, metavar="FILE", help="the figures as JSON, after each load")

    add = parser.add_argument_group("requests").add_argument
    add("--prompts", type=Path, default=BUILT_IN, help="text, or .jsonl with 'prompt' or 'turns'")
    add("--limit", type=count, default=24, help="prompts to use, evenly spaced (default: 24)")
    add("--tokens", type=count, help=f"in an answer (default: {_TOKENS}, or {_START_TOKENS} after a start)")
    about = f"loads to run on the same servers, such as 1,2,4,8,{CHANGING} (default: 1)"
    add("--streams", type=loads, default=[1], metavar="LIST", help=about)
    about = f"tokens of cached text before every prompt (default: none, or {_NEW_DEPTH} for --start depth)"
    add("--depth", type=count, help=about)
    add("--fields", type=fields, default={}, metavar="JSON", help="for every request (default: greedy)")
    about = f"time an answer after each of these starts, in place of loads: {', '.join(Start)}"
    add("--start", type=starts, default=[], metavar="LIST", help=about)

    add = parser.add_argument_group("turns").add_argument
    about = "take turns until each ratio's 95%% interval is this close (default: use each prompt once)"
    add("--within", type=positive, metavar="POINTS", help=about)
    add("--minutes", type=positive, help=f"the most that --within spends on a load (default: {_MINUTES})")

    servers = parser.add_argument_group("servers")
    add = servers.add_argument
    add("--ctx-size", type=count, default=4096, help="for each stream, beside the depth (default: 4096)")
    add("--cache-type", choices=CACHE_TYPES, default="f16", help="of keys and values (default: f16)")
    add_settings(servers, beside="plain, and a fixed 3", against="ten likely settings")
    return parser


def add_settings(group: "argparse._ArgumentGroup", beside: str, against: str) -> None:
    """`beside` and `against` describe the defaults of those options."""
    add = group.add_argument
    add("--threads", type=count, help="for every server (default: its own choice)")
    again: dict[str, Any] = {"type": flags, "action": "append", "metavar": "=FLAGS"}
    add("--beside", **again, help=f"another Paceline; repeat it for more (default: {beside})")
    add("--against", **again, help=f"a llama-server; repeat it for more (default: {against})")
    about = "another build of Paceline, such as 'old=old/bin/paceline serve'; repeat it for more"
    add("--other", type=other, action="append", default=[], metavar="NAME=COMMAND", help=about)
    add("--alone", action="store_true", help="run no llama-server")
    add("--llama-server", type=file, help="an executable to use in place of building one")
