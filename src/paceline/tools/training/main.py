"""The command line of `paceline train`."""

import argparse
import math
import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from paceline.cli.parser import parse
from paceline.core.cache_folder.contents import TRAINING
from paceline.core.errors import PacelineError, UsageError
from paceline.core.logs import start_logging
from paceline.core.paths import cache_folder, creating, first_free
from paceline.core.settings import Drafting
from paceline.models.locate import locate
from paceline.tools.sweep.options import PROMPTS
from paceline.tools.sweep.prompts import evenly_spaced, read_prompts
from paceline.tools.training.recipe import eagle_for
from paceline.tools.training.verdict import N_QUESTIONS, Verdict, judge

_ABOUT = """Train an EAGLE-3 drafter for a model, and measure whether it pays. The model is named as for
`paceline serve`, whose other flags say how to run it. After Ctrl-C, the same command goes on where it was."""
_PROMPTS_PER_QUESTION = 5  # With fewer than this for each that is held out, none is.


def train(arguments: Sequence[str]) -> None:
    given, flags = _parser().parse_known_args(["--help" if one == "-h" else one for one in arguments])
    settings = parse(flags)
    if not (settings.source.model or settings.source.hf_repo):
        raise UsageError("name the model to train a drafter for, with -m or -hf")
    if settings.drafting.path or settings.drafting.repo or not settings.drafting.is_enabled:
        raise UsageError("paceline train makes the drafter, so no flag may name one or switch drafting off")
    start_logging(settings.log)
    prompts, questions = _prompts_and_questions(given.prompts)
    target = locate(settings.source, replace(Drafting(), sources=())).target
    recipe, out = eagle_for(target), given.out or Path(f"eagle3-{target.path.name}")
    if os.path.lexists(out):
        raise UsageError(f"{out} exists: name another with --out")
    if not out.parent.is_dir():
        raise UsageError(f"{out} is in no folder: name another with --out")
    if not find_spec("torch"):
        raise PacelineError("training needs torch: install Paceline with its extra, as 'paceline[train]'")

    from paceline.tools.training.course import Budget, Course

    course = Course(settings, target, recipe, prompts, given.work)
    try:
        with course.folder.held():
            made = course.folder.add(
                "drafter", partial(course.run, Budget(60 * given.minutes, 1e9 * given.disk))
            )
            print("Measuring the speed with the drafter, and without it.", flush=True)
            verdict: Verdict | PacelineError
            try:
                verdict = judge(flags, made, questions, next(iter(settings.http.api_keys), None))
            except PacelineError as error:
                verdict = error
            written = first_free(out)
            with creating(written) as unfinished:
                shutil.copyfile(made, unfinished)
            if not given.keep:
                course.folder.remove()
    except KeyboardInterrupt:
        print(f"\nStopped. The same command goes on from the work in {course.folder.path}")
        raise
    except OSError as error:
        raise PacelineError(f"cannot write {error.filename or given.work}: {error.strerror}") from None
    print(f"Wrote {written}." if written == out else f"Wrote {written}, since {out} has appeared meanwhile.")
    command = shlex.join(["paceline", "serve", *flags, "-md", str(written)])
    if isinstance(verdict, Verdict):
        print(verdict.told(command))
    else:
        print(f"Its speed could not be measured: {verdict}\nTo try it: {command}")


def _parser() -> argparse.ArgumentParser:
    usage = "%(prog)s -m MODEL [options] [SERVER FLAGS]"
    # It has no flag with one dash, or argparse would take -hf for -h.
    parser = argparse.ArgumentParser("paceline train", usage, _ABOUT, add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("--help", action="help", help="show this text")
    add("--minutes", type=amount, default=90, help="for writing and learning, in all (default: 90)")
    add(
        "--prompts", type=Path, metavar="FILE", help="your own kind of work: a prompt on each line, or .jsonl"
    )
    add("--out", type=Path, metavar="FILE", help="(default: eagle3-MODEL.gguf, in the current folder)")
    add("--disk", type=amount, default=50, metavar="GB", help="the most to use meanwhile (default: 50)")
    add(
        "--work",
        type=Path,
        default=cache_folder() / TRAINING,
        metavar="DIR",
        help="(default: in the cache)",
    )
    add("--keep", action="store_true", help="keep the work at the end, for a longer run to go on from")
    return parser


def amount(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


def _prompts_and_questions(path: Path | None) -> tuple[list[str], list[str]]:
    """Returns the prompts to train on, and others to measure on."""
    prompts = list(dict.fromkeys(read_prompts(path))) if path else []
    held_out = evenly_spaced(prompts, min(N_QUESTIONS, len(prompts) // _PROMPTS_PER_QUESTION))
    questions = held_out or evenly_spaced(read_prompts(PROMPTS), N_QUESTIONS)
    return [one for one in prompts if one not in held_out], questions
