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
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from paceline.core.errors import PacelineError
from paceline.core.versions import VERSION
from paceline.tools.sweep import options, summary
from paceline.tools.sweep.agent.hosts import hosting
from paceline.tools.sweep.agent.options import manner_of, sessions_of
from paceline.tools.sweep.agent.replay import Manner, Replay, replay
from paceline.tools.sweep.agent.sessions import Session
from paceline.tools.sweep.client import Client
from paceline.tools.sweep.command import WINDOW, Command
from paceline.tools.sweep.kinds import between, settings_of
from paceline.tools.sweep.machine import hardware
from paceline.tools.sweep.progress import progress_bar
from paceline.tools.sweep.prompts import read_lines, read_prompts, spread_out
from paceline.tools.sweep.records import Records, recording
from paceline.tools.sweep.results import RESULTS
from paceline.tools.sweep.rows import rows_of
from paceline.tools.sweep.runner import Method, Runner
from paceline.tools.sweep.server import start_server
from paceline.tools.sweep.trial import Setting, Trial
from paceline.tools.sweep.urls import server_url, without_secrets

# A change in these options does not make it another sweep.
_INCIDENTAL = ("out", "timeout", "api_key", "url", "prompts")


def sweep(arguments: Sequence[str]) -> None:
    given, words = options.read(arguments)
    key = (given.url and given.api_key) or os.environ.get("LLAMA_API_KEY")
    client = Client(server_url(given.url) if given.url else "", given.timeout, key, given.model)
    for number in (signal.SIGTERM, signal.SIGHUP):  # Like Ctrl-C, they stop the server too.
        if signal.getsignal(number) is not signal.SIG_IGN:  # It is ignored under nohup.
            signal.signal(number, signal.default_int_handler)
    if given.kind == "agent":
        _sweep_sessions(given, client, Command(words, None) if words else None)
    else:
        _sweep_settings(
            given, client, Command(words, given.drafting, may_plan=given.planner) if words else None
        )


def _sweep_settings(given: argparse.Namespace, client: Client, command: Command | None) -> None:
    method = Method(spread_out(read_prompts(given.prompts)), given.tokens, given.repeats, client, command)
    folder, header = _identify(given, client, command, prompts=_digest(method.prompts))
    with recording(folder, header) as records:
        try:
            _run(given, method, records)
        finally:
            if records.trials:
                _conclude(_summary_of(records, command), folder)


def _sweep_sessions(given: argparse.Namespace, client: Client, command: Command | None) -> None:
    sessions = sessions_of(given)
    folder, header = _identify(given, client, command, sessions=_digest(read_lines(given.sessions)))
    with recording(folder, header) as records:
        try:
            _replay(sessions, manner_of(given), client, command, records)
        finally:
            if records.trials:
                _conclude(summary.summarise_replays(records.header, records.trials), folder)


def _identify(
    given: argparse.Namespace, client: Client, command: Command | None, **digests: str
) -> tuple[Path, dict[str, Any]]:
    """Returns the sweep's folder, and the header of its records."""
    what = {name: value for name, value in vars(given).items() if name not in _INCIDENTAL}
    what |= {"server": command.shown if command else without_secrets(client.url), **digests}
    header = {"sweep": what, "hardware": hardware(), "started": date.today().isoformat(), "paceline": VERSION}
    return given.out or Path(f"sweep-{given.kind}-{_digest(what)}"), header


def _replay(
    sessions: Sequence[Session],
    manner: Manner,
    client: Client,
    command: Command | None,
    records: Records[Replay],
) -> None:
    """Each session has a new server. One that failed in an earlier run is tried again."""
    done = {one.session for one in records.trials if not one.fault}
    start = partial(start_server, "it", command.unvaried, client.patience_s) if command else None
    hide = command.hide if command else str
    with progress_bar() as show:
        for session in (one for one in sessions if one.name not in done):
            try:
                with hosting(client, start) as host:
                    result = replay(session, host, manner, show)
            except PacelineError as error:
                raise type(error)(hide(str(error))) from None
            records.add(replace(result, detail=hide(result.detail)))


def _run(given: argparse.Namespace, method: Method, records: Records[Trial]) -> None:
    settings = settings_of(given, method.command)
    with progress_bar(len(records.trials)) as show:

        def tell(n_done: int, n_trials: int, setting: Setting) -> None:
            show(n_done, n_trials, ", ".join(f"{name} {value}" for name, value in setting.varied.items()))

        runner = Runner(method, records, tell)
        if not (method.command or runner.obeys_caps()):
            settings = list(
                dict.fromkeys(replace(one, n_max=None) for one in settings if one.check != "curve")
            )
        runner.run(settings)
        while given.kind == "ctx" and given.bisect and (halves := between(rows_of(records.trials))):
            runner.run(halves)


def _summary_of(records: Records[Trial], command: Command | None) -> summary.Json:
    def flags_of(setting: Setting) -> str:
        if not command:
            return f"--spec-draft-n-max {setting.n_max}"
        return shlex.join(command.drafting(setting)) or "no drafting flags"

    results = summary.summarise(records.header, records.trials, flags_of)
    if results["sweep"]["kind"] == "window" and not (command and command.knows(WINDOW)):
        results["findings"].insert(0, f"No {WINDOW} could be given to this server, so it ran only as it is.")
    return results


def _conclude(results: summary.Json, folder: Path) -> None:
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
