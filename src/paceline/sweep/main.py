"""A sweep, from its command line to its files."""

import argparse
import hashlib
import json
import os
import re
import shlex
import signal
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from paceline.core.versions import VERSION
from paceline.sweep import options, summary
from paceline.sweep.client import Client
from paceline.sweep.command import WINDOW, Command
from paceline.sweep.kinds import between, settings_of
from paceline.sweep.machine import hardware
from paceline.sweep.prompts import read_prompts, spread_out
from paceline.sweep.records import Records, recording
from paceline.sweep.results import RESULTS
from paceline.sweep.rows import rows_of
from paceline.sweep.runner import Method, Runner
from paceline.sweep.trial import Setting
from paceline.sweep.urls import server_url, without_secrets

# A change in these options does not make it another sweep.
_INCIDENTAL = ("out", "timeout", "api_key", "url", "prompts")


def sweep(arguments: Sequence[str]) -> None:
    given, words = options.read(arguments)
    command = Command(words, given.drafting, may_plan=given.planner) if words else None
    key = given.api_key or os.environ.get("LLAMA_API_KEY")
    client = Client(server_url(given.url) if given.url else "", given.timeout, key, given.model)
    method = Method(spread_out(read_prompts(given.prompts)), given.tokens, given.repeats, client, command)
    what = {name: value for name, value in vars(given).items() if name not in _INCIDENTAL}
    what |= {
        "server": command.shown if command else without_secrets(client.url),
        "prompts": _digest(method.prompts),
    }
    folder = given.out or Path(f"sweep-{given.kind}-{_digest(what)}")
    header = {"sweep": what, "hardware": hardware(), "started": date.today().isoformat(), "paceline": VERSION}
    for number in (signal.SIGTERM, signal.SIGHUP):  # Like Ctrl-C, they stop the server too.
        if signal.getsignal(number) is not signal.SIG_IGN:  # It is ignored under nohup.
            signal.signal(number, signal.default_int_handler)
    with recording(folder, header) as records:
        try:
            _run(given, method, records)
        finally:
            if records.trials:
                _conclude(records, command, folder)


def _run(given: argparse.Namespace, method: Method, records: Records) -> None:
    settings = settings_of(given, method.command)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    # The bar is drawn only between trials, so that it takes no time from them.
    with Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, transient=True, speed_estimate_period=1e9
    ) as bar:
        task = bar.add_task("", completed=len(records.trials))

        def tell(n_done: int, n_trials: int, setting: Setting) -> None:
            about = ", ".join(f"{name} {value}" for name, value in setting.varied.items())
            bar.update(task, completed=n_done, total=n_trials, description=about, refresh=True)

        runner = Runner(method, records, tell)
        if not (method.command or runner.obeys_caps()):
            settings = list(
                dict.fromkeys(replace(one, n_max=None) for one in settings if one.check != "curve")
            )
        runner.run(settings)
        while given.kind == "ctx" and given.bisect and (halves := between(rows_of(records.trials))):
            runner.run(halves)


def _conclude(records: Records, command: Command | None, folder: Path) -> None:
    def flags_of(setting: Setting) -> str:
        if not command:
            return f"--spec-draft-n-max {setting.n_max}"
        return shlex.join(command.drafting(setting)) or "no drafting flags"

    results = summary.summarise(records.header, records.trials, flags_of)
    if results["sweep"]["kind"] == "window" and not (command and command.knows(WINDOW)):
        results["findings"].insert(0, f"No {WINDOW} could be given to this server, so it ran only as it is.")
    written = [result.write(results, folder) for result in RESULTS]

    heading, *lines = summary.table(results)
    table, console = Table(*heading, box=None, pad_edge=False), Console(highlight=False)
    for cells in lines:
        table.add_row(*map(_for_terminal, cells))
    (console if console.is_terminal else Console(width=200)).print(table)
    for line in (
        "",
        *results["findings"],
        f"The report is {written[-1]}",
        "",
        *results["recommended"],
    ):
        console.print(_for_terminal(line), soft_wrap=True)


def _for_terminal(text: str) -> Text:
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
