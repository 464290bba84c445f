"""The stages of `make bench-gpu`, with the most valuable first."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import agent
from benchmarks.bench.settings import PEER, Setting, our_settings
from benchmarks.bench.workload import Workload
from benchmarks.gpu import agreement, profile
from benchmarks.gpu.journal import Journal
from benchmarks.gpu.race import ONE_STREAM, Measure, Race, prefill, streams
from benchmarks.gpu.servers import LoadedServers
from benchmarks.gpu.variations import VARIATIONS, Variation, with_head
from benchmarks.markdown import markdown
from benchmarks.models.catalog import model_files
from paceline.cli.parser import parse
from paceline.models.files import open_model
from paceline.models.heads import find_head
from paceline.tools.sweep.agent.hosts import Disturbance
from paceline.tools.sweep.agent.replay import Manner
from paceline.tools.sweep.agent.sessions import read_sessions
from paceline.tools.sweep.options import PROMPTS
from paceline.tools.sweep.prompts import read_prompts
from paceline.tools.sweep.server import PACELINE
from paceline.worker.loading.threads import default_threads

_N_CHECKED_PROMPTS, _N_RACED_PROMPTS = 4, 24
_AGENT_TURNS = 16
_THREADS, _CPU_TOKENS, _CPU_PREFILL = (2, 8, 16), 96, 512
_SLOT_CONTEXT = 2048  # beside the depth and the answer


@dataclass(frozen=True)
class Contest:
    """A model is a file or a name, and is written when a stage first needs it."""

    model: str
    experts: str
    chatting: str  # the model of an agent's session
    on_cpu: str
    sessions: Path | None
    llama_server: Path
    flags: Sequence[str]
    n_tokens: int
    n_prefill: int
    depth: int
    agent_depth: int
    lengths: Sequence[int]  # of the drafts that llama-server tries, in place of each stage's own
    n_turns: int = field(repr=False)  # A later run may add turns.
    n_loaded: int = field(repr=False)  # servers at once
    wants_gpu: bool = field(repr=False)

    def workload(self, n_prompts: int, depth: int = 0) -> Workload:
        """Requests name no slot, since a server with no flags chooses how many it has."""
        return Workload(read_prompts(PROMPTS), n_prompts, self.n_tokens, depth=depth, fields={"id_slot": -1})


class Section(NamedTuple):
    lines: Sequence[str]
    problems: Sequence[str] = ()


def correctness(contest: Contest, journal: Journal) -> Section:
    [model] = model_files([contest.model])
    programs = {"Paceline": PACELINE, PEER: [str(contest.llama_server)]}
    runs = agreement.run_all(programs, model, contest.flags, contest.workload(_N_CHECKED_PROMPTS), journal)
    problems = list(agreement.problems(runs, wants_gpu=contest.wants_gpu))
    return Section(_titled(f"Tokens and acceptance, on `{model.stem}`", agreement.table(runs)), problems)


def one_stream(contest: Contest, journal: Journal) -> Section:
    measures = {
        ONE_STREAM: partial(streams, 1),
        "Prefill": partial(prefill, contest.n_prefill, on_a_gpu=contest.wants_gpu),
    }
    return _race("One stream", contest, journal, measures, lengths=(0, 2, 3, 4, 6))


def four_streams(contest: Contest, journal: Journal) -> Section:
    return _race("Four streams", contest, journal, {"4 streams": partial(streams, 4)}, lengths=(0, 1, 2, 3))


def eight_streams(contest: Contest, journal: Journal) -> Section:
    measures, flags = {"8 streams": partial(streams, 8)}, _slots(8, contest.n_tokens)
    return _race("Eight streams", contest, journal, measures, lengths=(0, 1, 2, 3), flags=flags)


def depth(contest: Contest, journal: Journal) -> Section:
    measures = {f"1 stream after {contest.depth} tokens": partial(streams, 1)}
    flags = _slots(1, contest.depth + contest.n_tokens)
    return _race("Depth", contest, journal, measures, lengths=(0, 2, 3), flags=flags, depth=contest.depth)


def agent_depth(contest: Contest, journal: Journal) -> Section:
    depth, flags = contest.agent_depth, ["-ctk", "q8_0", "-ctv", "q8_0"]
    measures = {f"1 stream after {depth} tokens in q8_0": partial(streams, 1)}
    return _race("An agent's depth", contest, journal, measures, lengths=(2, 3, 5), flags=flags, depth=depth)


def rounds(contest: Contest, journal: Journal) -> Section:
    [model] = model_files([contest.model])
    settings = parse(["-m", str(model), *contest.flags])
    rows, python = journal.once(
        "Profile", partial(profile.profile, settings, read_prompts(PROMPTS), contest.n_tokens // 2)
    )
    lines = [*markdown(profile.HEADING, rows), "", "```", python, "```"]
    return Section(_titled(f"A round of Paceline, on `{model.stem}`", lines))


def experts(contest: Contest, journal: Journal) -> Section:
    measures = {ONE_STREAM: partial(streams, 1), "4 streams": partial(streams, 4)}
    return _race("Experts", contest, journal, measures, lengths=(0, 1, 3), name=contest.experts)


def cpu_threads(contest: Contest, journal: Journal) -> Section:
    """Counts of threads that the machine lacks are left out."""
    measures = {ONE_STREAM: partial(streams, 1), "Prefill": partial(prefill, _CPU_PREFILL, on_a_gpu=False)}
    brief, lines = replace(contest, n_tokens=min(contest.n_tokens, _CPU_TOKENS), n_loaded=2), list[str]()
    for n_threads in (n for n in _THREADS if n <= max(default_threads(), _THREADS[0])):
        flags = ["--device", "none", "-t", str(n_threads), *_slots(1, brief.n_tokens)]
        title = f"The CPU on {n_threads} threads"
        section = _race(
            title, brief, journal, measures, lengths=(0, 2), flags=flags, name=contest.on_cpu, variations=()
        )
        lines += [*section.lines, ""]
    return Section(lines[:-1])


def agent_session(contest: Contest, journal: Journal) -> Section:
    title = f"An agent's last {_AGENT_TURNS} turns, with a swap every four"
    if not contest.sessions:
        return Section(_titled(title, ["It was not run: `--sessions` names a file of recorded sessions."]))
    [model], [ours] = model_files([contest.chatting]), our_settings(())
    session = max(read_sessions(contest.sessions), key=lambda one: len(one.turns))
    session = replace(session, turns=session.turns[-_AGENT_TURNS:])
    theirs = _peer(contest, model, [*with_head(3), "--backend-sampling"])
    manner = Manner(disturbance=Disturbance.SWAP, every=4, most_tokens=contest.n_tokens)

    def race() -> list[str]:
        with agent.model_flags(model, manner.disturbance) as flags:
            common, interleaves = [*flags, "-c", "65536", *contest.flags], contest.n_loaded > 1
            replays = agent.compare([ours, theirs], common, [session], manner, interleaves=interleaves)
        return list(agent.report(agent.figures_of(replays, manner, by_turn=True)))

    return Section(_titled(f"{title}, on `{model.stem}`", journal.once(title, race)))


STAGES: dict[str, Callable[[Contest, Journal], Section]] = {
    "correctness": correctness,
    "agent-depth": agent_depth,
    "one": one_stream,
    "agent": agent_session,
    "four": four_streams,
    "profile": rounds,
    "experts": experts,
    "threads": cpu_threads,
    "eight": eight_streams,
    "depth": depth,
}


def _race(
    title: str,
    contest: Contest,
    journal: Journal,
    measures: Mapping[str, Measure],
    *,
    lengths: Sequence[int],
    flags: Sequence[str] = (),
    depth: int = 0,
    name: str | None = None,
    variations: Sequence[Variation] = VARIATIONS,
) -> Section:
    """`lengths` are those of the drafts that llama-server tries."""
    lengths = contest.lengths or lengths
    [model], [ours] = model_files([name or contest.model]), our_settings(())
    theirs = [_peer(contest, model, with_head(length)) for length in lengths]
    workload, flags = contest.workload(_N_RACED_PROMPTS, depth), [*contest.flags, *flags]
    with closing(LoadedServers(model, flags, contest.n_loaded)) as servers:
        table = Race(title, servers, workload, measures, journal, variations).table(
            ours, theirs, contest.n_turns
        )
    given = f"`{' '.join(flags)}`" if flags else "no flags"
    return Section(_titled(f"{title}, on `{model.stem}` with {given}", table))


def _peer(contest: Contest, model: Path, flags: Sequence[str]) -> Setting:
    """Unlike Paceline, it must be told of a head in a file of its own."""
    head = find_head(open_model(model))
    naming = ["-md", str(head.path)] if flags and head and head.path != model else []
    return Setting(" ".join([PEER, *flags]), [str(contest.llama_server), *naming], flags)


def _slots(n_slots: int, n_tokens: int) -> list[str]:
    return ["-np", str(n_slots), "-c", str(n_slots * (_SLOT_CONTEXT + n_tokens))]


def _titled(title: str, lines: Iterable[str]) -> list[str]:
    return [f"## {title}", "", *lines]
