"""Check Paceline against llama-server on this machine's GPU, race the two, and write one report."""

import argparse
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.arguments import file, positive, run
from benchmarks.gpu.journal import Journal, OutOfTimeError
from benchmarks.gpu.stages import STAGES, Contest
from benchmarks.models.catalog import NAMES, model
from benchmarks.saving import check_writable, save
from paceline.core.errors import PacelineError
from paceline.core.paths import replacing
from paceline.tools.sweep.arguments import count, flags
from paceline.tools.sweep.machine import hardware


def stages(text: str) -> list[str]:
    if unknown := [name for name in text.split(",") if name not in STAGES]:
        raise argparse.ArgumentTypeError(f"there is no stage {unknown[0]}; they are {', '.join(STAGES)}")
    return text.split(",")


def lengths(text: str) -> list[int]:
    return [0 if part == "0" else count(part) for part in text.split(",")]


def _arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench-gpu ARGS=", description=__doc__)
    add = parser.add_argument
    about = f"a GGUF file that has a head, or {NAMES} (default: %(default)s)"
    add("model", nargs="?", type=model, default="twin-27b", help=about)
    add("--experts", type=model, default="twin-35b-a3b", help="that stage's model (default: %(default)s)")
    add("--chatting", type=model, default="twin-27b-chat", help="the agent's model (default: %(default)s)")
    add(
        "--on-cpu",
        type=model,
        default="twin-4b",
        help="the model of the threads' stage (default: %(default)s)",
    )
    add(
        "--sessions",
        type=file,
        metavar="FILE",
        help="recorded sessions, of which the agent's stage plays the longest",
    )
    add("--stages", type=stages, default=list(STAGES), help=f"some of {','.join(STAGES)} (default: all)")
    add("--minutes", type=positive, help="start nothing new after this long; the next run goes on from there")
    add("--flags", type=flags, default="", metavar="=FLAGS", help="for both servers, such as -md or -ctk")
    add("--tokens", type=count, default=384, help="in each answer (default: %(default)s)")
    add(
        "--prefill",
        type=count,
        default=4096,
        help="tokens of the prompt that is timed (default: %(default)s)",
    )
    add("--depth", type=count, default=32768, help="tokens, in the depth stage (default: %(default)s)")
    add("--agent-depth", type=count, default=100_000, help="tokens, in that stage (default: %(default)s)")
    about = "keep both servers loaded, which is quicker. The GPU must hold both with their whole contexts"
    add("--both-loaded", action="store_true", help=about)
    about = "of llama-server's drafts, with 0 for none (default: those that are likely best in each stage)"
    add("--lengths", type=lengths, default=[], metavar="LIST", help=about)
    add("--turns", type=count, default=3, help="against llama-server's best setting (default: %(default)s)")
    add("--out", type=Path, default="build/bench-gpu", help="a run in it is resumed (default: %(default)s)")
    add("--save", type=Path, metavar="FILE", help="the last stage's table, as JSON")
    beside = Path(sys.executable).with_name("llama-server")
    add("--llama-server", type=file, default=str(beside), help="(default: the one that was built)")
    add("--back-end", default="cpu", help=argparse.SUPPRESS)
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    given = _arguments(arguments)
    check_writable(given.save)
    contest = Contest(
        given.model, given.experts, given.chatting, given.on_cpu, given.sessions,
        given.llama_server.absolute(), shlex.split(given.flags),
        given.tokens, given.prefill, given.depth, given.agent_depth, given.lengths, given.turns,
        n_loaded=2 if given.both_loaded else 1, wants_gpu=given.back_end != "cpu",
    )  # fmt: skip
    deadline = given.minutes and time.monotonic() + 60 * given.minutes
    journal, problems = Journal(given.out, f"{contest} on {given.back_end}", deadline), list[str]()
    try:
        for name in given.stages:
            started = time.monotonic()
            section = STAGES[name](contest, journal)
            print("", *section.lines, *section.problems, sep="\n")
            print(f"Stage {name} took {time.monotonic() - started:.0f} s.", flush=True)
            journal.keep_section(name, [*section.lines, "", *section.problems])
            problems += section.problems
            save(given.save, "bench-gpu", [line for line in section.lines if line.startswith("|")])
            _write_report(given.out, given.back_end, journal)
    except OutOfTimeError:
        print("The time is up. The same command goes on from here.")
    if problems:
        raise PacelineError(" ".join(problems))


def _write_report(folder: Path, back_end: str, journal: Journal) -> None:
    lines = [f"# Paceline and llama-server on {back_end}", "", hardware(), ""]
    lines += [line for name in STAGES for line in journal.section(name)]
    with replacing(folder / "report.md") as unfinished:
        unfinished.write_text("\n".join(lines), "utf-8")
    print(f"The report so far is {folder / 'report.md'}")


if __name__ == "__main__":
    run(main)
