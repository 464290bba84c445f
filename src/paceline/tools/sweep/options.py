"""The command line of `paceline sweep`."""

import argparse
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from paceline.tools.sweep.agent.hosts import Disturbance
from paceline.tools.sweep.agent.options import add_replay_options
from paceline.tools.sweep.arguments import count, counts, flags, split_at_dashes
from paceline.tools.sweep.server import PATIENCE_SECONDS

PROMPTS = Path(__file__).with_name("prompts.txt")

_USAGE = "paceline sweep {} [options] (--url URL | -- SERVER ARGS...)"
_KINDS = {
    "ctx": "context size and cache type, with drafting on and off",
    "width": "streams by draft length, and the speed of each width without drafting",
    "window": "the size of the draft window, and whether one slot disturbs another",
    "flags": "a matrix of flags, for hangs, crashes and what they cost",
    "depth": "how much context is in use, and the memory with drafting on and off",
}


def amounts(text: str) -> list[int]:
    if min(values := sorted(set(map(int, text.split(","))))) < 0:
        raise ValueError
    return values


def names(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def alternatives(text: str) -> list[str]:
    """Splits sets of flags at commas. A comma that no dash follows is part of a flag's value."""
    return [shlex.join(shlex.split(part)) for part in re.split(r",(?=\s*(?:-|,|$))", text)]


def seconds(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise ValueError
    return float(text)


def read(arguments: Sequence[str]) -> tuple[argparse.Namespace, Sequence[str]]:
    """Returns the options, and the server's command."""
    parser = argparse.ArgumentParser(
        "paceline sweep", description="Measure drafting and the prompt cache on any llama-server."
    )
    kinds = parser.add_subparsers(dest="kind", required=True)
    own = {
        name: kinds.add_parser(
            name,
            help=about,
            description=f"Vary {about}.",
            usage=_USAGE.format(name),
        )
        for name, about in _KINDS.items()
    }
    for name, one in own.items():
        _add_drafting(one, is_width=name == "width")
        _add_common(one, timeout_s=120)
    about = "replay a coding agent's recorded sessions, for its waits and the tokens that are read again"
    own["agent"] = kinds.add_parser(
        "agent",
        help=about,
        description=f"{about.capitalize()}.",
        usage=_USAGE.format("agent --sessions FILE"),
    )
    add_replay_options(own["agent"])
    _add_common(own["agent"], timeout_s=PATIENCE_SECONDS)
    add = own["ctx"].add_argument
    add("--ctx", "--sizes", type=counts, default="4096,8192,10240,12288,16384", help="(default: %(default)s)")
    add("--cache-types", type=names, help="for keys and values (default: the command's)")
    add("--bisect", action="store_true", help="narrow each boundary of a collapse or a crash to 256 tokens")
    own["width"].add_argument(
        "--widths", type=counts, help="of the curve (default: up to the widest verify pass)"
    )
    add = own["window"].add_argument
    add("--windows", type=amounts, default="0,64,1024", help="0 keeps all (default: %(default)s)")
    add("--depth", type=count, default=4096, help="tokens before each prompt (default: %(default)s)")
    about = "such as '=-fa on,-fa off'; repeat it for a matrix (default: the usual advice for a hang)"
    own["flags"].add_argument("--flags", type=alternatives, action="append", metavar="=A,B", help=about)
    own["depth"].add_argument(
        "--depths", type=amounts, default="2000,8000,32000", help="(default: %(default)s)"
    )

    options, command = split_at_dashes(arguments)
    given = parser.parse_args(options)
    if bool(given.url) == bool(command):
        own[given.kind].error("give either --url, or -- and then the server's command")
    if given.url and given.kind in ("ctx", "flags"):
        own[given.kind].error("no request can vary this, so it needs the server's command after --")
    if given.kind == "agent" and given.disturb:
        if given.url and Disturbance(given.disturb).needs_command:
            own["agent"].error(f"--disturb {given.disturb} needs the server's command after --")
        if given.disturb == Disturbance.SWAP and not given.model:
            own["agent"].error(
                "--disturb swap needs a router and --model. For one model, use --disturb restart"
            )
    return given, command


def _add_drafting(parser: argparse.ArgumentParser, *, is_width: bool) -> None:
    add = parser.add_argument
    add(
        "--streams",
        type=counts,
        default="1,2,4" if is_width else "1",
        help="requests at once (default: %(default)s)",
    )
    add(
        "--n-max",
        type=amounts,
        default="1,3" if is_width else "2",
        help="draft lengths (default: %(default)s)",
    )
    add("--tokens", type=count, default=160, help="in each answer (default: %(default)s)")
    add("--repeats", type=count, default=5, help="of each setting (default: %(default)s)")
    add(
        "--prompts",
        type=Path,
        default=PROMPTS,
        metavar="FILE",
        help="text, or .jsonl with 'prompt' or 'turns'",
    )
    add(
        "--drafting",
        type=flags,
        metavar="=FLAGS",
        help="for a fork: what turns drafting on, with {n} for the length",
    )
    add("--planner", action="store_true", help="for Paceline: let it choose each length, up to --n-max")


def _add_common(parser: argparse.ArgumentParser, timeout_s: float) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="(default: a folder named after the sweep)")
    about = "seconds of silence that count as a hang (default: %(default)s)"
    add("--timeout", type=seconds, default=timeout_s, help=about)
    add("--url", help="a server that is already running")
    add("--model", help="its name, behind llama-swap or a router")
    add("--api-key", help="for --url (default: LLAMA_API_KEY)")
