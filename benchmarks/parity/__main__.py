"""`make parity`: do Paceline's statuses, fields, types, errors and streams equal llama-server's?"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import httpx

from benchmarks.arguments import file, run
from benchmarks.models.catalog import demo_file
from benchmarks.parity.cases import CASES, KEY, MODEL, Case
from benchmarks.parity.deliberate import DELIBERATE
from benchmarks.parity.input_cases import INPUT_CASES
from benchmarks.parity.outline import Facts, differences, outline
from benchmarks.parity.verdict import Verdict
from benchmarks.peer import build_llama_server
from llama.source import pinned_source
from paceline.core.errors import PacelineError
from paceline.core.media import NATIVE_MARKER
from paceline.tools.sweep.server import PACELINE, start_server

_COMMON = "-c 4096 -np 2 --temp 0 --offline --spec-type draft-mtp --spec-draft-n-max 2"
_TEMPLATE = "models/templates/Qwen3.5-4B.jinja"  # It has reasoning and tools.
_TESTS = Path(__file__).parents[2] / "tests"
_OF_TINY_MODELS = {
    "embedding": "--embeddings",
    "reranking": "--reranking",
    "seeing": "--mmproj {}/projector.gguf -c 2048 -np 1 --temp 0 --spec-type none",
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make parity ARGS=", description=__doc__)
    parser.add_argument(
        "--only", default="", type=re.compile, metavar="REGEX", help="the requests whose names match"
    )
    parser.add_argument("--model", type=file, help="a GGUF file with an MTP head (default: the demo)")
    parser.add_argument("--llama-server", type=file, help="an executable to use in place of building one")
    return parser.parse_args()


def _flags(setting: str, model: Path, folder: Path) -> list[str]:
    if setting in _OF_TINY_MODELS:
        subprocess.run([sys.executable, "-m", "support.for_parity", folder], cwd=_TESTS, check=True)
        return [
            "-m",
            str(folder / f"{setting}.gguf"),
            *(flag.format(folder) for flag in _OF_TINY_MODELS[setting].split()),
        ]
    flags: list[object] = ["-m", model, "--api-key", KEY, "--no-slots"]
    if setting == "router":
        (folder / f"{MODEL}.gguf").symlink_to(model)
        flags = ["--models-dir", folder, "--metrics"]
    elif setting == "open":
        flags = ["-m", model, "--metrics", "--slot-save-path", folder]
        flags += ["--chat-template-file", pinned_source() / _TEMPLATE]
        for token, name in enumerate(("pre", "suf", "mid"), 3):  # Any tokens will do for /infill.
            flags += ["--override-kv", f"tokenizer.ggml.fim_{name}_token_id=int:{token}"]
    return [*_COMMON.split(), *map(str, flags)]


def _outlines(
    name: str, command: Sequence[str], setting: str, model: Path, cases: Sequence[Case]
) -> list[Facts]:
    with (
        tempfile.TemporaryDirectory() as folder,
        start_server(name, [*command, *_flags(setting, model, Path(folder))]) as server,
    ):
        try:
            return [outline(case.send(server.client)) for case in cases]
        except httpx.TransportError as error:
            raise PacelineError(f"{name} stopped answering {error.request.url.path}: {error!r}") from None


def main() -> None:
    given = _arguments()
    peer, model = (
        (given.llama_server or build_llama_server()).absolute(),
        (given.model or demo_file()).absolute(),
    )
    os.environ["LLAMA_MEDIA_MARKER"] = NATIVE_MARKER  # Otherwise llama-server draws one at random.
    verdict = Verdict(DELIBERATE)
    for setting, every in (CASES | INPUT_CASES).items():
        if not (cases := [case for case in every if re.search(given.only, case.name)]):
            continue
        print(f"Sending {len(cases)} requests to each {setting} server", file=sys.stderr)
        theirs = _outlines("llama-server", [str(peer)], setting, model, cases)
        # With a fixed length Paceline drafts whenever llama-server does, so `timings` has the same keys.
        ours = _outlines("Paceline", [*PACELINE, "--spec-draft-fixed"], setting, model, cases)
        for case, *outlines in zip(cases, theirs, ours, strict=True):
            verdict.add(case.name, differences(*outlines))
    if not verdict.n_cases:
        raise PacelineError("no request has a name that matches --only")
    print(*verdict.report(), sep="\n")
    sys.exit(bool(verdict.unexplained))


if __name__ == "__main__":
    run(main)
