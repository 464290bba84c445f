"""The `paceline` and `paceline-server` commands."""

import logging
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import NoReturn

from paceline.cli.catalog import list_models
from paceline.cli.layers import settings_from, warnings_for
from paceline.cli.parser import read_arguments, read_environment
from paceline.cli.reference import help_text
from paceline.core.errors import PacelineError, UsageError
from paceline.core.logs import start_logging
from paceline.core.settings import Settings
from paceline.core.versions import VERSION

log = logging.getLogger(__name__)

_HELP = {"-h", "--help", "--usage"}
# Each is imported when it is run.
_TOOLS = {
    "sweep": "paceline.tools.sweep.main",
    "doctor": "paceline.tools.doctor.main",
    "train": "paceline.tools.training.main",
    "cache": "paceline.tools.cache",
}
_OVERVIEW = """\
Paceline serves GGUF models as llama-server does, and tunes its own drafting.

  paceline serve                   serve a small demo on http://127.0.0.1:9931
  paceline serve -m model.gguf     serve your model, with any drafter it has
  paceline serve -hf USER/REPO     the same, from Hugging Face
  paceline serve --models-dir DIR  serve each model in a folder, on demand
  paceline doctor --url URL        say what drafting gains, and what is wrong
  paceline sweep width --url URL   measure draft lengths on any llama-server
  paceline train -m model.gguf     make a drafter for a model that has none
  paceline cache [prune]           list or prune what Paceline keeps on disk

The flags of `serve` are llama-server's. The most used:
  -c N      tokens of context            --host HOST, --port N
  -np N     requests served at once      --api-key KEY
  -ngl N    layers on the GPU            --metrics
  -md FILE  a drafter in its own file    --spec-type none (no drafts)

`paceline serve --help` lists them all. Each other command has a --help too.
`paceline-server` is `paceline serve`, for tools that take one executable."""


def main() -> NoReturn:
    sys.exit(run(sys.argv[1:]))


def server_main() -> NoReturn:
    """Runs `paceline serve`, for tools that take one executable in llama-server's place."""
    sys.exit(run(["serve", *sys.argv[1:]]))


def run(arguments: Sequence[str]) -> int:
    """Runs a command, and returns its exit status."""
    try:
        if arguments and arguments[0] in _TOOLS:
            getattr(import_module(_TOOLS[arguments[0]]), arguments[0])(arguments[1:])
        elif not arguments or _HELP.intersection(arguments):
            print(help_text() if arguments and arguments[0] == "serve" else _OVERVIEW)
        elif "--version" in arguments:
            print(f"paceline {VERSION}")
        elif arguments[0] == "serve":
            _serve(arguments[1:])
        else:
            raise UsageError(
                f"there is no command '{arguments[0]}', only serve, sweep, doctor, train and cache; "
                "to start a server: paceline serve [FLAGS]"
            )
    except PacelineError as error:
        print(f"paceline: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _serve(arguments: Sequence[str]) -> None:
    layers = read_environment(os.environ), read_arguments(arguments)
    settings = settings_from(*layers)
    start_logging(settings.log)
    if any(one.field == "lists_devices" for one in layers[1]):
        return _list_devices(settings)
    for warning in warnings_for(*layers):
        log.warning("%s", warning)
    is_router = bool(settings.router.folder or settings.router.preset)
    if is_router and (settings.source.model or settings.source.hf_repo):
        log.warning("Ignoring --models-dir and --models-preset: a model is named, so only that is served.")
        is_router = False

    from paceline.front.api.server import serve  # it is slow to import, and --help has no need of it

    return serve(settings, partial(list_models, *layers) if is_router else None)


def _list_devices(settings: Settings) -> None:
    """Prints them as llama-server does, since launchers read that."""
    from paceline.native.devices import add_rpc_worker, gpu_lines

    for address in settings.compute.rpc_workers:
        add_rpc_worker(address)
    print("Available devices:", *gpu_lines() or ["(none)"], sep="\n  ")
