"""`make bench-planner`: replay the planner against recorded rounds, or record a model's."""

import argparse
import json
from pathlib import Path

from benchmarks.arguments import file, run
from benchmarks.markdown import markdown
from benchmarks.models.catalog import model, model_files
from benchmarks.planner import ablation, copies, two_drafters
from benchmarks.planner.recorder import record
from benchmarks.planner.replay import HEADING, RECORDINGS, replay
from paceline.core.paths import replacing
from paceline.tools.sweep import prompts


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-planner ARGS=", description=__doc__)
    add = parser.add_argument
    add("recordings", nargs="*", type=file, help="to replay (default: those that the project keeps)")
    add("--record", type=model, metavar="MODEL", help="write a recording of it into build/, and replay that")
    add("--ablate", action="store_true", help="replay without each of the planner's mechanisms in turn")
    add("--two-drafters", action="store_true", help="simulate the choice between two drafters instead")
    add(
        "--copies",
        nargs="+",
        type=file,
        metavar="SESSIONS",
        help="simulate copies on agents' sessions instead",
    )
    given = parser.parse_args()
    if given.copies:
        print(*markdown(copies.HEADING, copies.rows(given.copies)), sep="\n")
        return
    if given.two_drafters:
        print(*markdown(two_drafters.HEADING, two_drafters.rows()), sep="\n")
        return
    paths = given.recordings or sorted(RECORDINGS.glob("*.json"))
    if given.record:
        (path,) = model_files([given.record])
        recording = record(path, prompts.read_prompts(Path(prompts.__file__).with_name("prompts.txt")))
        written = Path("build", f"{path.stem}.json")
        with replacing(written) as unfinished:
            unfinished.write_text(json.dumps(recording, separators=(",", ":")) + "\n")
        paths = [written]
    if given.ablate:
        print(*markdown(ablation.HEADING, ablation.ablate(paths)), sep="\n")
    else:
        print(*markdown(HEADING, (row for path in paths for row in replay(path))), sep="\n")


if __name__ == "__main__":
    run(main)
