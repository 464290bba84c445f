"""`make soak`: mixed requests, disconnects, sleeps and faults. Each answer must equal its first run."""

import argparse
import random
import shlex
from contextlib import nullcontext

from rich.console import Console
from rich.progress import track

from benchmarks.arguments import file, run
from benchmarks.contention import busy_cores
from benchmarks.prompts import BUILT_IN
from benchmarks.soak.disk import Disk
from benchmarks.soak.mix import mix
from benchmarks.soak.trial import N_CLIENTS, Trial
from paceline.core.errors import PacelineError
from paceline.tools.sweep.arguments import count, flags
from paceline.tools.sweep.prompts import read_prompts
from paceline.tools.sweep.server import PACELINE, private_cache, start_server

_FLAGS = f"-np {N_CLIENTS} -c {2048 * N_CLIENTS} --cache-ram 64 --sleep-idle-seconds 2 --metrics"
_FEWEST_WAVES, _WAVES_PER_SLEEP = 6, 5


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", type=file, help="a GGUF file (default: the demo)")
    add("--minutes", type=float, default=30, help="at least (default: 30)")
    add("--requests", type=count, default=1000, help="at least (default: 1000)")
    add("--faults", type=int, default=50, help="workers to kill or freeze (default: 50)")
    add("--kinds", type=count, default=48, help="different requests (default: 48)")
    add("--disk-mib", type=count, default=64, help="few enough to be written over and over (default: 64)")
    add("--seed", type=int, default=0)
    add("--contend", action="store_true", help="keep every core busy with another process")
    add("--flags", type=flags, default="", metavar="=FLAGS", help="for the server")
    return parser.parse_args()


def main() -> None:
    given = _arguments()
    chance, n_waves = random.Random(given.seed), max(given.faults, _FEWEST_WAVES)
    command = [
        *PACELINE,
        *shlex.split(f"{_FLAGS} --cache-disk {given.disk_mib} {given.flags}"),
        *(("-m", str(given.model)) if given.model else ()),
    ]
    with private_cache() as cache, start_server("Paceline", command, conversations=cache) as server:
        if because := server.ask("/props")["paceline"]["inexact_because"]:
            raise PacelineError(f"answers can be compared only in exact mode, and {because}")
        trial = Trial(
            server, mix(read_prompts(BUILT_IN), given.kinds, chance), chance, Disk(cache, given.disk_mib)
        )
        amounts = 60 * given.minutes / n_waves, -(-given.requests // n_waves)
        with busy_cores() if given.contend else nullcontext():
            for wave in track(range(n_waves), "Soaking", console=Console(stderr=True), auto_refresh=False):
                trial.wave(*amounts, has_fault=wave < given.faults, sleeps=wave % _WAVES_PER_SLEEP == 2)
        print(trial.conclude())


if __name__ == "__main__":
    run(main)
