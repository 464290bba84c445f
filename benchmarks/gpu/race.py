"""Paceline's defaults against llama-server's best setting, with one server at a time on the GPU.

Every setting has one turn, which finds llama-server's best for each measure and lets Paceline store its
costs. The ratios are from further turns, so they owe nothing to a lucky pick.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.bench.figures import acceptance, rate, ratio
from benchmarks.bench.samples import Sample, take_sample
from benchmarks.bench.settings import PEER, Kind, Setting, kind_of
from benchmarks.bench.steal import undisturbed
from benchmarks.bench.table import shown
from benchmarks.bench.workload import Script, Workload
from benchmarks.gpu.journal import Journal
from benchmarks.markdown import markdown
from paceline.core.paths import cache_folder
from paceline.sweep.server import Server
from paceline.sweep.streaming import Request

Measure = Callable[[Server, Script, int], Sample]  # The number is the turn's.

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
    model: Path
    flags: Sequence[str]  # for both servers
    workload: Workload
    measures: Mapping[str, Measure]

    def table(
        self, ours: Setting, theirs: Sequence[Setting], n_turns: int, journal: Journal
    ) -> Iterator[str]:
        def samples(setting: Setting, turn: int) -> dict[str, Sample]:
            name = f"{self.name}, turn {turn}: {setting.name}"
            found = journal.once(name, partial(self._take_turn, setting, turn))
            return {measure: Sample(*values) for measure, values in found.items()}

        screened = [(samples(setting, 0), setting) for setting in (ours, *theirs)][1:]
        best = {name: _fastest(screened, name) for name in self.measures}
        playing = [ours, *(setting for setting in theirs if setting in best.values())]
        for turn in range(1, n_turns + 1):
            for setting in playing[:: -1 if turn % 2 else 1]:
                samples(setting, turn)

        def turns(setting: Setting, measure: str) -> list[Sample]:
            return [samples(setting, turn)[measure] for turn in range(1, n_turns + 1)]

        lines = []
        for name, rival in best.items():
            flags = rival.name.removeprefix(PEER).strip()
            lines.append(
                _line(name, turns(ours, name), turns(rival, name), f"`{flags}`" if flags else "plain")
            )
        if ONE_STREAM in self.measures:
            lines.append(_line(_OWN_PLAIN, turns(ours, ONE_STREAM), turns(ours, _OWN_PLAIN), ""))
        return markdown(_HEADING, lines)

    def _take_turn(self, setting: Setting, turn: int) -> dict[str, tuple[float, ...]]:
        measures = dict(self.measures)
        if ONE_STREAM in measures and kind_of(setting.name) is Kind.OWN:
            measures = {ONE_STREAM: measures[ONE_STREAM], _OWN_PLAIN: without_drafts} | measures
        with setting.start(["-m", str(self.model), *self.flags], cache_folder()) as server:
            script = Script.of(self.workload, self.model, server, full_length=True)
            samples = {
                name: astuple(undisturbed(partial(measure, server, script, turn)))
                for name, measure in measures.items()
            }
            server.shut_down()
        return samples


def _line(measure: str, ours: Sequence[Sample], theirs: Sequence[Sample], their_setting: str) -> list[str]:
    speeds = [f"{rate(side):.1f}" for side in (ours, theirs)]
    shares = ["" if (share := acceptance(side)) is None else f"{share:.0%}" for side in (ours, theirs)]
    return [measure, *speeds, their_setting, shown(ratio(ours, theirs)), *shares]


def _fastest(screened: Sequence[tuple[Mapping[str, Sample], Setting]], measure: str) -> Setting:
    return max(screened, key=lambda one: rate([one[0][measure]]))[1]
