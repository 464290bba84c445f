"""Running a sweep's trials in turns, and recording a server's hangs and crashes as results."""

import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from paceline.core.errors import PacelineError, UsageError
from paceline.tools.sweep.client import Client
from paceline.tools.sweep.command import Command
from paceline.tools.sweep.machine import gpu_megabytes
from paceline.tools.sweep.measure import Visit
from paceline.tools.sweep.records import Records
from paceline.tools.sweep.server import NeverReadyError, Server, start_server
from paceline.tools.sweep.streaming import AbsentError, BrokenError, HungError
from paceline.tools.sweep.trial import Setting, Trial

_LOADING_PATIENCE = 5  # A load may take this many times the wait for a token.
_PROMPT_ROOM = 2048  # A slot has this many tokens for the prompt.
_DRAFTS_ANYWAY = (
    "the server drafts even for the baseline. If LLAMA_ARG_SPEC_TYPE or a script turns that on, "
    "put the flag in the command instead"
)


@dataclass(frozen=True)
class Method:
    prompts: Sequence[str]
    n_tokens: int
    n_repeats: int
    client: Client  # Its URL is a running server's, unless there is a command.
    command: Command | None


class Runner:
    """Each repeat visits every setting, in a new order and a new server: a restart is part of the noise."""

    def __init__(
        self, method: Method, records: Records[Trial], tell: Callable[[int, int, Setting], object]
    ) -> None:
        """`tell` is given how many trials are done, of how many, and what is next."""
        self._method, self._records, self._tell = method, records, tell
        self._next_prompt = secrets.randbelow(10**6)  # A running server may remember earlier prompts.

    def run(self, settings: Sequence[Setting]) -> None:
        for repeat in range(self._method.n_repeats):
            groups = list(self._by_server(settings).items())
            for command, group in groups[repeat % len(groups) :] + groups[: repeat % len(groups)]:
                group = group if command else sorted(group[:: (-1) ** repeat], key=lambda one: one.depth or 0)
                while due := [setting for setting in group if self._is_due(setting, repeat)]:
                    self._visit(command, due, repeat, settings)

    def obeys_caps(self) -> bool:
        """Returns whether a request can switch the running server's drafting off."""
        return not self._new_visit(self._method.client).warm_up(Setting()).count("draft_n")

    def _visit(
        self, command: Sequence[str], due: Sequence[Setting], repeat: int, everything: Sequence[Setting]
    ) -> None:
        """Runs these settings on one server until the first fault, which is that setting's result."""
        setting, server, client = due[0], None, self._method.client
        self._report(everything, setting)
        with ExitStack() as stack:
            try:
                if command:
                    server = stack.enter_context(
                        start_server("it", command, _LOADING_PATIENCE * client.patience_s)
                    )
                    client = replace(client, url=server.url, key=os.environ.get("LLAMA_API_KEY"))
                visit = self._new_visit(client)
                for setting in due:
                    self._report(everything, setting)
                    # A later warm-up would displace the cached filler.
                    if setting is due[0] or setting.depth is None:
                        visit.warm_up(setting)
                    trial = visit.trial(setting, repeat, self._first_prompt(setting, repeat, everything))
                    if command and setting.n_max == 0 and trial.n_drafted:
                        raise UsageError(_DRAFTS_ANYWAY)
                    self._records.add(_with_memory(trial, server) if server else trial)
            except UsageError:
                raise
            except PacelineError as error:
                if isinstance(error, AbsentError) and self._records.trials and not command:
                    raise PacelineError(
                        "the server has gone. Once it is back, the same command goes on"
                    ) from None
                self._record_fault(setting, repeat, error, server)

    def _record_fault(
        self, setting: Setting, repeat: int, error: PacelineError, server: Server | None
    ) -> None:
        detail = str(error) + (
            f". Its log ends:\n{server.last_words()}" if server and isinstance(error, BrokenError) else ""
        )
        detail = self._method.command.hide(detail) if self._method.command else detail
        is_varied = setting.ctx_size or setting.cache_type  # If so, another baseline may still work.
        if not (self._records.trials or server or is_varied or isinstance(error, HungError)):
            raise PacelineError(f"the server fails even for the baseline: {detail}")
        self._records.add(
            Trial(
                setting,
                repeat,
                "hung" if isinstance(error, HungError | NeverReadyError) else "crashed",
                detail,
            )
        )

    def _new_visit(self, client: Client) -> Visit:
        method = self._method
        return Visit(client, method.prompts, method.n_tokens, caps_drafts=not method.command)

    def _first_prompt(self, setting: Setting, repeat: int, everything: Sequence[Setting]) -> int:
        """On a server that the sweep starts, a setting gets its baseline's prompts, and none comes twice."""
        if not self._method.command:
            self._next_prompt += setting.streams
            return self._next_prompt - setting.streams
        if setting.check == "curve":
            return repeat + setting.streams * (setting.streams - 1) // 2
        depths = sorted({other.depth or 0 for other in everything})
        return (repeat * len(depths) + depths.index(setting.depth or 0)) * setting.streams

    def _by_server(self, settings: Sequence[Setting]) -> dict[tuple[str, ...], list[Setting]]:
        method, groups = self._method, defaultdict(list)
        room = max(one.depth or 0 for one in settings) * 21 // 20 + 2 * method.n_tokens + _PROMPT_ROOM
        widest = max((one.streams for one in settings if one.check == "curve"), default=1)
        for setting in settings:
            n_slots = widest if setting.check == "curve" else setting.streams
            words = method.command.of(setting, n_slots, room) if method.command else ()
            groups[tuple(words)].append(setting)
        return groups

    def _is_due(self, setting: Setting, repeat: int) -> bool:
        """A setting that has hung or crashed is not tried again."""
        done = [trial for trial in self._records.trials if trial.setting == setting]
        is_over = any(trial.fault or trial.repeat == repeat for trial in done)
        return not (is_over or (repeat and setting.check == "isolation"))

    def _report(self, everything: Sequence[Setting], setting: Setting) -> None:
        n_due = sum(
            self._is_due(one, repeat) for one in everything for repeat in range(self._method.n_repeats)
        )
        self._tell(len(self._records.trials), len(self._records.trials) + n_due, setting)


def _with_memory(trial: Trial, server: Server) -> Trial:
    peak = server.peak_bytes()
    return replace(trial, memory_mb=peak and peak / 1e6, gpu_mb=gpu_megabytes())
