"""The real speculator and planner, run against a recorded or an invented machine and drafter."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count, cycle, pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, cast

import numpy as np

from paceline.core.settings import Drafting
from paceline.native.passes import Candidates
from paceline.worker.drafting.builder import DraftRequest, DraftState
from paceline.worker.drafting.copies import Copier
from paceline.worker.drafting.drafter import Block, Drafter, Steps
from paceline.worker.drafting.speculator import Speculator
from paceline.worker.engine.verification import accept
from paceline.worker.planning.acceptance import Acceptance
from paceline.worker.planning.costs import ONE_SLOT, CostTable, RoundLoad, interpolate
from paceline.worker.planning.fixed import FixedPlanner
from paceline.worker.planning.limits import DraftLimits
from paceline.worker.planning.objective import Prices
from paceline.worker.planning.planner import Planner
from paceline.worker.planning.switching import ON_A_CPU, Device

_WIDEST_GAP = 2  # idle slots between busy ones that the engine fills, to keep one pass
_BACKLOG = 8  # rows that a first step takes along


class Answer(NamedTuple):
    n_prompt: int
    tokens: Sequence[int]  # the prompt, and then the answer
    guesses: Sequence[Sequence[int]]  # for each later token of the answer: each step's token and percent


@dataclass
class Machine:
    """`noise` gives the factor by which each round's times are seen to differ from these true ones."""

    verify_ms: Callable[[int, int], float]  # by slots and length
    step_ms: Callable[[int], float]  # by slots
    max_length: int
    noise: Iterator[float]
    switch_ms: float = 0  # for a pass whose shape differs from the last one's
    capture_ms: float = 0  # for the second pass of a shape, which CUDA records in order to replay it
    catch_up_ms: float = 0  # for each row
    planning_ms: float = 0  # for each slot of a round that is planned

    def calibration(self) -> Prices:
        times = [
            self.verify_ms(1, length) * min(next(self.noise) for _ in range(3))
            for length in range(self.max_length + 1)
        ]
        step = self.step_ms(1) / self.verify_ms(1, 0)
        return Prices([ms / times[0] for ms in times], [step * length for length in range(len(times))])


def read_recording(path: Path, seed: int = 0) -> tuple[Machine, list[Answer]]:
    """Both begin at a place that depends on the seed. The noise is the real rounds', in their order."""
    recording, chance = json.loads(path.read_bytes()), np.random.default_rng(seed)
    rounds = recording["rounds"]
    steady: dict[int, dict[int, list[float]]] = {}
    for before, (n_slots, length, ms, _) in pairwise(rounds):
        if before[:2] == [n_slots, length]:
            steady.setdefault(n_slots, {}).setdefault(length + 1, []).append(ms)
    max_length = max(length for _, length, _, _ in rounds)
    curves = {
        n: interpolate({w: median(ms) for w, ms in one.items()}, range(1, max_length + 2))
        for n, one in steady.items()
    }
    steps = {n: median([ms for n_slots, _, _, ms in rounds if n_slots == n and ms]) for n in curves}

    @cache
    def verify_ms(n_slots: int, length: int) -> float:
        return interpolate({n: curve[length] for n, curve in curves.items()}, [n_slots])[0]

    switch_ms = median(
        [
            a[2] - b[2]
            for before, a, b in zip(rounds, rounds[1:], rounds[2:], strict=False)
            if before[1] != a[1] and a[0] * a[1] < 8
        ]
    )
    noise = np.roll([ms / verify_ms(n, length) for n, length, ms, _ in rounds], chance.integers(len(rounds)))
    machine = Machine(
        verify_ms,
        cache(lambda n: interpolate(steps, [n])[0]),
        max_length,
        cycle(noise.tolist()),
        max(0, switch_ms),
        catch_up_ms=0.03 * verify_ms(8, max_length) / (8 * (max_length + 1)),
        planning_ms=0.05,
    )
    return machine, [
        Answer(**recording["answers"][at]) for at in chance.permutation(len(recording["answers"]))
    ]


@dataclass
class _Stream:
    answer: Answer
    end: int
    state: Any
    tokens: list[int] = field(init=False)
    n_fed: int = 0  # the tokens that the drafter has read

    def __post_init__(self) -> None:
        self.tokens = list(self.answer.tokens[: self.answer.n_prompt + 1])


class GivenConfidence:
    """The simulated drafter gives one candidate, with its confidence in place of a logit."""

    keeps_to_likely_tokens = True

    def guess(self, tokens: list[int], logits: list[float], *_: object) -> tuple[int, float]:
        return tokens[0], logits[0]

    def foresight(self, *_: object) -> None:
        return None

    def forced(self, *_: object) -> Sequence[int]:
        return ()


class Simulation(Drafter):
    """It is the engine, the drafter and the clock. `true_ms` leaves out the noise that the planner sees."""

    def __init__(
        self, machine: Machine, planner: Planner | FixedPlanner, max_length: int | None = None
    ) -> None:
        self.machine, self.max_length = machine, machine.max_length if max_length is None else max_length
        self.speculator = Speculator(
            self, planner, lambda: self._seen_ms / 1000, copies=isinstance(planner, Planner)
        )
        self.true_ms = self._seen_ms = 0.0
        self.n_tokens = self.n_rounds = self.n_switches = self.depth = 0
        self.new_copier: Callable[[], Copier] = Copier  # for each answer that begins
        self._streams: dict[int, _Stream] = {}
        self._noise, self._last, self._was_switch = 1.0, (0, 0), False

    @classmethod
    def planned(
        cls, machine: Machine, costs: CostTable | None = None, device: Device = ON_A_CPU
    ) -> "Simulation":
        costs = costs or CostTable({ONE_SLOT: machine.calibration()})
        return cls(machine, Planner(costs, Acceptance(), device))

    @classmethod
    def fixed(cls, machine: Machine, length: int) -> "Simulation":
        return cls(machine, FixedPlanner(), length)

    def serve(self, arrivals: Sequence[tuple[int, Answer, int]]) -> float:
        """Returns tokens a millisecond. An arrival is the tokens before it, an answer and its length."""
        waiting, n_before, ms_before = list(arrivals), self.n_tokens, self.true_ms
        while waiting or self._streams:
            while waiting and (not self._streams or waiting[0][0] <= self.n_tokens - n_before):
                self._admit(*waiting.pop(0)[1:])
            self._round()
        return (self.n_tokens - n_before) / (self.true_ms - ms_before)

    def propose(self, blocks: Sequence[Block]) -> Steps:
        for step in count():
            open_blocks = [block for block in blocks if block.is_open]
            self._spend(self.machine.step_ms(len(open_blocks)))
            yield {block.slot: self._guess(self._streams[block.slot], step) for block in open_blocks}

    def catch_up(self, slot: int, tokens: Sequence[int]) -> bool:
        stream = self._streams[slot]
        n_behind = min(len(tokens) - stream.n_fed, Drafting.window)
        self._spend(self.machine.catch_up_ms * max(0, n_behind - _BACKLOG))
        stream.n_fed = len(tokens)
        return True

    def _guess(self, stream: _Stream, step: int) -> Candidates:
        """A step past those that were recorded is taken from a draft that began later."""
        guesses = stream.answer.guesses
        recorded = min(step, len(guesses[0]) // 2 - 1)
        at = min(len(stream.tokens) - stream.answer.n_prompt - 1 + step - recorded, len(guesses) - 1)
        return Candidates([guesses[at][2 * recorded]], [guesses[at][2 * recorded + 1] / 100])

    def _admit(self, answer: Answer, n_tokens: int) -> None:
        stream = _Stream(
            answer,
            min(answer.n_prompt + n_tokens, len(answer.tokens)),
            DraftState(cast(Any, GivenConfidence()), self.new_copier()),
        )
        stream.n_fed = answer.n_prompt if self.speculator.planner.uses_drafter else 0
        self._streams[next(slot for slot in count() if slot not in self._streams)] = stream

    def _round(self) -> None:
        self._noise, runs = next(self.machine.noise), self._runs()
        drafts = self.speculator.draft(
            self._requests(), RoundLoad.at(sum(runs), len(runs), self.depth), beside_prefill=False
        )
        is_switch, self._last = self._last != (sum(runs), drafts.length), (sum(runs), drafts.length)
        self.n_rounds, self.n_switches = self.n_rounds + 1, self.n_switches + is_switch
        switch_ms = self.machine.switch_ms * (len(runs) if len(runs) > 1 else is_switch)
        switch_ms += self.machine.capture_ms * (self._was_switch and not is_switch)
        self._was_switch = is_switch
        verify_ms = self._spend(sum(self.machine.verify_ms(n, drafts.length) for n in runs) + switch_ms)
        picks = {}
        for slot, stream in list(self._streams.items()):
            draft = drafts.by_slot[slot].tokens if drafts.by_slot else ()
            picks[slot] = accept(draft, stream.answer.tokens[len(stream.tokens) :])
            stream.tokens += picks[slot]
            self.n_tokens += len(picks[slot])
            if len(stream.tokens) >= stream.end:
                del self._streams[slot]
        self.speculator.learn(drafts, picks, verify_ms)

    def _requests(self) -> Iterator[DraftRequest]:
        self._spend(self.machine.planning_ms * len(self._streams) * bool(self.max_length))
        for slot, stream in self._streams.items():
            limits = DraftLimits(min(self.max_length, stream.end - len(stream.tokens) - 1), 0, 0.0)
            yield DraftRequest(slot, stream.tokens, stream.state, limits)

    def _runs(self) -> list[int]:
        """The slots of each pass, as with separate caches."""
        runs = [1]
        for before, after in pairwise(sorted(self._streams)):
            if after - before - 1 <= _WIDEST_GAP:
                runs[-1] += after - before
            else:
                runs.append(1)
        return runs

    def _spend(self, ms: float) -> float:
        self.true_ms += ms
        self._seen_ms += ms * self._noise
        return ms * self._noise
