"""Check Paceline against llama-server on one MTP model, sweep both, and write one report."""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.arguments import file, run
from benchmarks.gpu import agreement
from benchmarks.markdown import markdown
from benchmarks.models.catalog import demo_file
from benchmarks.peer import build_llama_server
from paceline.core.errors import PacelineError
from paceline.sweep.arguments import count, flags
from paceline.sweep.machine import hardware
from paceline.sweep.options import PROMPTS
from paceline.sweep.prompts import evenly_spaced, read_prompts
from paceline.sweep.server import PACELINE

_PLANNED = ("--planner", "--n-max", "7")
_N_CHECKED_PROMPTS = 8


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench-gpu ARGS=", description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", type=file, help="a GGUF file that has a head (default: the demo)")
    add("--flags", type=flags, default="", metavar="=FLAGS", help="for both servers, such as -md or -ctk")
    add("--streams", default="1,2,4", help="of the width sweeps (default: %(default)s)")
    add("--depths", default="2000,8000,32000", help="of the depth sweeps (default: %(default)s)")
    add("--tokens", type=count, default=160, help="in each answer (default: %(default)s)")
    add("--repeats", type=count, default=3, help="of each setting (default: %(default)s)")
    add("--out", type=Path, default="build/bench-gpu", help="sweeps in it are resumed (default: %(default)s)")
    add("--llama-server", type=file, help="an executable to use in place of building one")
    add("--back-end", default="cpu", help=argparse.SUPPRESS)
    add("--cmake", type=shlex.split, default=(), help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    given = _arguments()
    common = ["-m", str(given.model or demo_file()), *shlex.split(given.flags)]
    peer = (given.llama_server or build_llama_server(given.cmake)).absolute()
    ours, theirs = [*PACELINE, *common], [str(peer), *common]
    print("Checking tokens and acceptance.", flush=True)
    prompts = evenly_spaced(read_prompts(PROMPTS), _N_CHECKED_PROMPTS)
    runs = agreement.run_all({"Paceline": ours, "llama-server": theirs}, prompts, given.tokens)
    problems = list(agreement.problems(runs, wants_gpu=given.back_end != "cpu"))
    checks = [*agreement.table(runs), "", *(problems or ["The tokens and the acceptance agree."])]
    print(*checks, sep="\n", flush=True)

    width, depth = ("width", "--streams", given.streams), ("depth", "--depths", given.depths)
    sweeps = {
        "llama-server-width": (width, theirs),
        "paceline-width": ((*width, *_PLANNED), ours),
        "llama-server-depth": (depth, theirs),
        "paceline-depth": ((*depth, *_PLANNED), ours),
    }
    for name, (options, command) in sweeps.items():
        _sweep(
            [*options, "--tokens", given.tokens, "--repeats", given.repeats, "--out", given.out / name],
            command,
        )
    lines = [f"# Paceline and llama-server on {given.back_end}", "", hardware(), "", *checks, ""]
    lines += ["Each server's best setting, from separate sweeps:", "", *_head_to_head(given.out)]
    for name in sweeps:
        lines += [
            "",
            f"## [{name}]({name}/report.html)",
            "",
            (given.out / name / "summary.md").read_text("utf-8"),
        ]
    (report := given.out / "report.md").write_text("\n".join(lines), "utf-8")
    print(f"\nThe whole report is {report}")
    if problems:
        raise PacelineError(" ".join(problems))


def _sweep(options: Sequence[object], command: Sequence[str]) -> None:
    with subprocess.Popen(
        [sys.executable, "-m", "paceline", "sweep", *map(str, options), "--", *command]
    ) as sweep:
        if sweep.wait():
            raise PacelineError(f"the {options[0]} sweep failed, for the reason above")


def _head_to_head(folder: Path) -> Iterator[str]:
    """Paceline's speed is that of its planner, even where plain decoding was faster."""
    lines = []
    for kind, name in (("width", "streams"), ("depth", "depth")):
        ours, theirs = (
            [
                row
                for row in json.loads((folder / f"{server}-{kind}/summary.json").read_bytes())["rows"]
                if row["tps"]
            ]
            for server in ("paceline", "llama-server")
        )
        for row in (row for row in ours if row["n_max"]):
            if rivals := [one["tps"] for one in theirs if one[name] == row[name]]:
                speeds = (f"{tps:.1f}" for tps in (row["tps"], max(rivals)))
                lines.append([f"{name} {row[name]}", *speeds, f"{row['tps'] / max(rivals):.2f}x"])
    return markdown(["Load", "Paceline t/s", "llama-server t/s", "Ratio"], lines)


if __name__ == "__main__":
    run(main)
