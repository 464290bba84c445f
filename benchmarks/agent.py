"""`make bench-agent`: a coding agent's recorded sessions, on Paceline and on llama-server."""

import argparse
import signal
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

from benchmarks.arguments import run
from benchmarks.bench.figures import time_ratio
from benchmarks.bench.options import add_settings
from benchmarks.bench.settings import Setting, our_settings, peer_setting
from benchmarks.bench.table import shown
from benchmarks.markdown import markdown
from benchmarks.models.catalog import model, model_files
from benchmarks.peer import build_llama_server
from benchmarks.saving import check_writable, save
from paceline.core.errors import PacelineError, UsageError
from paceline.tools.sweep.agent import summary
from paceline.tools.sweep.agent.hosts import Disturbance, Host, hosting
from paceline.tools.sweep.agent.options import add_replay_options, manner_of, sessions_of
from paceline.tools.sweep.agent.replay import Manner, Played, Replay, counted, play, replay
from paceline.tools.sweep.agent.sessions import Json, Session
from paceline.tools.sweep.arguments import count
from paceline.tools.sweep.client import Client
from paceline.tools.sweep.progress import Show, progress_bar
from paceline.tools.sweep.server import PATIENCE_SECONDS

_MODEL = "twin-4b-chat"
_ROUTED = "model"  # The name of a router's only model.

_Item = TypeVar("_Item")
_Hostings = Mapping[str, AbstractContextManager[Host]]  # Each setting's server, which is yet to start.


def main(arguments: Sequence[str] | None = None) -> None:
    given = _parser().parse_intermixed_args(arguments)
    check_writable(given.save)
    if given.interleave and given.disturb == Disturbance.SLEEP:
        raise UsageError("with --interleave the servers would sleep through one another's turns")
    sessions, manner, saved = sessions_of(given), manner_of(given), list[Json]()
    if given.skip:
        sessions = [replace(one, turns=turns) for one in sessions if (turns := one.turns[given.skip :])]
        if not sessions:
            raise UsageError(f"--skip {given.skip} leaves no turn")
    settings = [*our_settings(given.beside or ()), *given.other]
    if not given.alone:
        executable = (given.llama_server or build_llama_server()).absolute()
        settings += [peer_setting(executable, flags) for flags in dict.fromkeys(given.against or [""])]
    common = ["-c", str(given.ctx_size), *(["-t", str(given.threads)] if given.threads else [])]
    for path in model_files(given.models or [_MODEL]):
        with model_flags(path, manner.disturbance) as flags:
            replays = compare(settings, [*common, *flags], sessions, manner, interleaves=given.interleave)
        figures = figures_of(replays, manner, by_turn=given.interleave)
        print("", f"{path.stem}. {summary.method(vars(given))}.", "", *report(figures), sep="\n", flush=True)
        saved.append({"model": path.stem, **asdict(manner), "settings": figures})
        save(given.save, "bench-agent", saved)


def compare(
    settings: Sequence[Setting],
    flags: Sequence[str],
    sessions: Sequence[Session],
    manner: Manner,
    *,
    interleaves: bool,
) -> dict[str, list[Replay]]:
    """The settings take turns on each session, in rotating order and on a new server each time."""
    replays: dict[str, list[Replay]] = {setting.name: [] for setting in settings}
    client = Client("", PATIENCE_SECONDS, model=_ROUTED if manner.disturbance is Disturbance.SWAP else None)
    with progress_bar() as show:
        for index, session in enumerate(sessions):
            hostings = {
                one.name: hosting(client, partial(one.start, flags)) for one in _rotated(settings, index)
            }
            for name, result in (_interleaved if interleaves else _one_by_one)(
                hostings, session, manner, show
            ):
                replays[name].append(result)
    return replays


def _one_by_one(
    hostings: _Hostings, session: Session, manner: Manner, show: Show
) -> Iterator[tuple[str, Replay]]:
    for name, hosted in hostings.items():
        with hosted as host:
            result = replay(session, host, manner, show)
        if result.fault:
            raise PacelineError(f"{name} failed in {session.name} {result.detail}")
        yield name, result


def _interleaved(
    hostings: _Hostings, session: Session, manner: Manner, show: Show
) -> Iterator[tuple[str, Replay]]:
    """Each turn goes to every server before the next does, so that the machine's drift slows all alike.

    A server is suspended meanwhile, so that its idle work neither slows another's turn nor comes free.
    """
    with ExitStack() as running:
        hosts = {name: running.enter_context(hosted) for name, hosted in hostings.items()}
        plays = {name: play(session, host, manner, show) for name, host in hosts.items()}
        played: dict[str, list[Played]] = {name: [] for name in hosts}
        for index in range(len(session.turns)):
            for name in _rotated(list(hosts), index):
                _signal(hosts[name], signal.SIGCONT)
                played[name].append(next(plays[name]))
                _signal(hosts[name], signal.SIGSTOP)
        for name, host in hosts.items():
            _signal(host, signal.SIGCONT)
            yield name, counted(session, host, played[name])


def _signal(host: Host, number: signal.Signals) -> None:
    assert host.server  # The benchmark starts all of its servers.
    host.server.signal_all(number)


def _rotated(items: Sequence[_Item], steps: int) -> list[_Item]:
    first = steps % len(items)
    return [*items[first:], *items[:first]]


@contextmanager
def model_flags(path: Path, disturbance: Disturbance | None) -> Iterator[list[str]]:
    if disturbance is Disturbance.SWAP:
        with tempfile.TemporaryDirectory() as folder:
            preset = Path(folder) / "models.ini"
            preset.write_text(f"[{_ROUTED}]\nmodel = {path.absolute()}\n")
            yield ["--models-preset", str(preset)]
    else:
        yield ["-m", str(path), *(["--sleep-idle-seconds", "2"] if disturbance is Disturbance.SLEEP else [])]


def figures_of(replays: Mapping[str, Sequence[Replay]], manner: Manner, *, by_turn: bool) -> list[Json]:
    """A setting's `ratio` is its time over the first setting's, with an interval."""
    default = _times_s(next(iter(replays.values())), by_turn)
    return [
        {"name": name, "ratio": time_ratio(default, _times_s(own, by_turn))}
        | summary.figures_of(own, is_live=manner.is_live)
        for name, own in replays.items()
    ]


def _times_s(replays: Sequence[Replay], by_turn: bool) -> list[float]:
    """Each session, or each turn, counts as one piece of work."""
    sessions = [[turn.total_s for turn in one.turns] for one in replays]
    return list(chain(*sessions) if by_turn else map(sum, sessions))


def report(figures: Sequence[Json]) -> Iterator[str]:
    heading = ["setting", *(title for title, _ in summary.COLUMNS.values()), "the first is faster by"]
    lines = (
        [one["name"], *summary.cells(one["total"]), "" if one is figures[0] else shown(one["ratio"])]
        for one in figures
    )
    return markdown(heading, lines)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="make bench-agent ARGS=",
        description="Replay an agent's sessions on Paceline and on llama-server.",
    )
    parser.add_argument("models", nargs="*", type=model, help=f"GGUF files or names (default: {_MODEL})")
    parser.add_argument("--save", type=Path, metavar="FILE", help="the figures as JSON, with every turn's")
    add_replay_options(parser)
    parser.add_argument("--skip", type=count, metavar="N", help="leave out the first N of the --turns")
    servers = parser.add_argument_group("servers")
    servers.add_argument("--ctx-size", type=count, default=65536, help="(default: %(default)s)")
    servers.add_argument(
        "--interleave", action="store_true", help="run them all at once, and alternate at every turn"
    )
    add_settings(servers, beside="none", against="one, with no flags")
    return parser


if __name__ == "__main__":
    run(main)
