"""Paceline's defaults against llama-server's best setting, with one server at work at a time.

Every setting has one turn, which finds llama-server's best for each measure and lets Paceline store its
costs. The ratios are from further turns, so they owe nothing to a lucky pick.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial

from benchmarks.bench.figures import acceptance, rate, ratio
from benchmarks.bench.samples import Sample, take_sample
from benchmarks.bench.settings import PEER, Kind, Setting, kind_of
from benchmarks.bench.steal import undisturbed
from benchmarks.bench.table import shown
from benchmarks.bench.workload import Script, Workload
from benchmarks.gpu.journal import Journal
from benchmarks.gpu.servers import LoadedServers
from benchmarks.gpu.variations import Variation
from benchmarks.markdown import markdown
from paceline.tools.sweep.server import Server
from paceline.tools.sweep.streaming import Request

Measure = Callable[[Server, Script, int], Sample]  # The number is the turn's.
Samples = Mapping[str, Sample]  # of one turn, by measure

_HEADING = (
    "Measure",
    "Paceline t/s",
    "Rival t/s",
    "llama-server's best setting",
    "Ratio",
    "Acceptance",
    "Theirs",
)
ONE_STREAM, _OWN_PLAIN = "1 stream", "1 stream, over Paceline without drafts"
_WARM_UP_TOKENS = 48  # They are enough for a GPU to record its graphs, and for the planner to time a load.


def streams(n_streams: int, server: Server, script: Script, turn: int) -> Sample:
    if script.workload.depth:
        take_sample(server, script.warm_up(n_streams))
    brief = replace(
        script, workload=replace(script.workload, n_tokens=min(_WARM_UP_TOKENS, script.workload.n_tokens))
    )
    take_sample(server, brief.turn(n_streams, 2 * turn))
    return take_sample(server, script.turn(n_streams, 2 * turn + 1))


def without_drafts(server: Server, script: Script, turn: int) -> Sample:
    plain = replace(script.workload, fields={**script.workload.fields, "speculative.n_max": 0})
    return take_sample(server, replace(script, workload=plain).turn(1, 2 * turn + 1))


def prefill(n_tokens: int, server: Server, script: Script, turn: int, *, on_a_gpu: bool) -> Sample:
    """On a GPU it times the second of two prompts, since a driver may compile shaders for the first."""
    tokens = server.ask("/tokenize", {"content": script.prompts[turn]})["tokens"]
    body = {"prompt": (tokens * n_tokens)[:n_tokens], "n_predict": 1, "cache_prompt": False, "temperature": 0}
    seconds = [take_sample(server, [Request(body)]).first_s for _ in range(1 + on_a_gpu)][-1]
    return Sample(n_tokens, seconds, n_tokens, seconds, seconds)


@dataclass(frozen=True)
class Race:
    name: str
    servers: LoadedServers
    workload: Workload
    measures: Mapping[str, Measure]
    journal: Journal
    variations: Sequence[Variation]

    def table(self, ours: Setting, theirs: Sequence[Setting], n_turns: int) -> Iterator[str]:
        best, lines = self._best_of(theirs), []
        self._samples(ours, 0, list(self.measures))
        for rival in {setting.name: setting for setting in best.values()}.values():
            names = [name for name in self.measures if best[name] == rival]
            our_turns, their_turns = list[Samples](), list[Samples]()
            for turn in range(1, n_turns + 1):
                for setting, turns in [(ours, our_turns), (rival, their_turns)][:: 1 if turn % 2 else -1]:
                    turns.append(self._samples(setting, turn, names))
            flags = f"`{' '.join(rival.flags)}`" if rival.flags else "plain"
            lines += [_line(name, _of(name, our_turns), _of(name, their_turns), flags) for name in names]
            if ONE_STREAM in names:
                lines.append(_line(_OWN_PLAIN, _of(ONE_STREAM, our_turns), _of(_OWN_PLAIN, our_turns), ""))
        return markdown(_HEADING, lines)

    def _best_of(self, settings: Sequence[Setting]) -> dict[str, Setting]:
        """Returns each measure's fastest. That of the first tries each variation, and keeps what helps."""
        names, tried = list(self.measures), list(settings)

        def fastest(among: Sequence[Setting], name: str) -> Setting:
            return max(among, key=lambda setting: rate([self._samples(setting, 0, names)[name]]))

        for vary in self.variations:
            leader = fastest(tried, names[0])
            if (flags := vary(leader.flags)) != leader.flags:
                tried.append(replace(leader, name=" ".join([PEER, *flags]), flags=flags))
        return {name: fastest(tried, name) for name in names}

    def _samples(self, setting: Setting, turn: int, names: Sequence[str]) -> Samples:
        entry = f"{self.name}, turn {turn}: {setting.name} ({', '.join(names)})"
        found = self.journal.once(entry, partial(self._take_turn, setting, turn, names))
        return {name: Sample(*values) for name, values in found.items()}

    def _take_turn(self, setting: Setting, turn: int, names: Sequence[str]) -> dict[str, tuple[float, ...]]:
        measures = {name: self.measures[name] for name in names}
        if ONE_STREAM in measures and kind_of(setting.name) is Kind.OWN:
            measures = {ONE_STREAM: measures[ONE_STREAM], _OWN_PLAIN: without_drafts} | measures
        server = self.servers.get(setting)
        script = Script.of(self.workload, self.servers.model, server, full_length=True)
        return {
            name: astuple(undisturbed(partial(measure, server, script, turn)))
            for name, measure in measures.items()
        }


def _of(measure: str, turns: Sequence[Samples]) -> list[Sample]:
    return [samples[measure] for samples in turns]


def _line(measure: str, ours: Sequence[Sample], theirs: Sequence[Sample], their_setting: str) -> list[str]:
    speeds = [f"{rate(side):.1f}" for side in (ours, theirs)]
    shares = ["" if (share := acceptance(side)) is None else f"{share:.0%}" for side in (ours, theirs)]
    return [measure, *speeds, their_setting, shown(ratio(ours, theirs)), *shares]
