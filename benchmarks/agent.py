"""`make bench-agent`: a coding agent's recorded sessions, on Paceline and on llama-server."""

import argparse
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks.arguments import run
from benchmarks.bench.figures import overall, ratio
from benchmarks.bench.options import add_settings
from benchmarks.bench.samples import Sample
from benchmarks.bench.settings import Setting, our_settings, peer_setting
from benchmarks.bench.table import shown
from benchmarks.markdown import markdown
from benchmarks.models.catalog import model, model_files
from benchmarks.peer import build_llama_server
from benchmarks.saving import check_writable, save
from paceline.core.errors import PacelineError
from paceline.sweep.agent import summary
from paceline.sweep.agent.hosts import Disturbance, hosting
from paceline.sweep.agent.options import add_replay_options, manner_of, sessions_of
from paceline.sweep.agent.replay import Manner, Replay, replay
from paceline.sweep.agent.sessions import Json, Session
from paceline.sweep.arguments import count
from paceline.sweep.client import Client
from paceline.sweep.progress import progress_bar
from paceline.sweep.server import PATIENCE_SECONDS

_MODEL = "twin-4b-chat"
_ROUTED = "model"  # The name of a router's only model.


def main(arguments: Sequence[str] | None = None) -> None:
    given = _parser().parse_intermixed_args(arguments)
    check_writable(given.save)
    sessions, manner, saved = sessions_of(given), manner_of(given), list[Json]()
    settings = [*our_settings(given.beside or ()), *given.other]
    if not given.alone:
        executable = (given.llama_server or build_llama_server()).absolute()
        settings += [peer_setting(executable, flags) for flags in dict.fromkeys(given.against or [""])]
    common = ["-c", str(given.ctx_size), *(["-t", str(given.threads)] if given.threads else [])]
    for path in model_files(given.models or [_MODEL]):
        with _model_flags(path, manner.disturbance) as flags:
            figures = _figures(compare(settings, [*common, *flags], sessions, manner), manner)
        print("", f"{path.stem}. {summary.method(vars(given))}.", "", *_report(figures), sep="\n", flush=True)
        saved.append({"model": path.stem, **asdict(manner), "settings": figures})
        save(given.save, "bench-agent", saved)


def compare(
    settings: Sequence[Setting], flags: Sequence[str], sessions: Sequence[Session], manner: Manner
) -> dict[str, list[Replay]]:
    """The settings take turns on each session, in rotating order and on a new server each time."""
    replays: dict[str, list[Replay]] = {setting.name: [] for setting in settings}
    client = Client("", PATIENCE_SECONDS, model=_ROUTED if manner.disturbance is Disturbance.SWAP else None)
    with progress_bar() as show:
        for index, session in enumerate(sessions):
            first = index % len(settings)
            for setting in (*settings[first:], *settings[:first]):
                with hosting(client, partial(setting.start, flags)) as host:
                    result = replay(session, host, manner, show)
                if result.fault:
                    raise PacelineError(f"{setting.name} failed in {session.name} {result.detail}")
                replays[setting.name].append(result)
    return replays


@contextmanager
def _model_flags(path: Path, disturbance: Disturbance | None) -> Iterator[list[str]]:
    if disturbance is Disturbance.SWAP:
        with tempfile.TemporaryDirectory() as folder:
            (preset := Path(folder) / "models.ini").write_text(f"[{_ROUTED}]\nmodel = {path.absolute()}\n")
            yield ["--models-preset", str(preset)]
    else:
        yield ["-m", str(path), *(["--sleep-idle-seconds", "2"] if disturbance is Disturbance.SLEEP else [])]


def _figures(replays: Mapping[str, Sequence[Replay]], manner: Manner) -> list[Json]:
    """A setting's `ratio` is its time over the first setting's, with an interval over the sessions."""
    default = _samples(next(iter(replays.values())))
    return [
        {"name": name, "ratio": ratio(default, _samples(own), overall)}
        | summary.figures_of(own, is_live=manner.is_live)
        for name, own in replays.items()
    ]


def _samples(replays: Sequence[Replay]) -> list[Sample]:
    """Each session counts as one piece of work."""
    return [Sample(1, sum(turn.total_s for turn in one.turns), 0, 0, 0) for one in replays]


def _report(figures: Sequence[Json]) -> Iterator[str]:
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
    servers = parser.add_argument_group("servers")
    servers.add_argument("--ctx-size", type=count, default=65536, help="(default: %(default)s)")
    add_settings(servers, beside="none", against="one, with no flags")
    return parser


if __name__ == "__main__":
    run(main)
