"""What copies gain on agents' sessions by seeing through formats: the real planner, with a simulated head."""

import time
from collections.abc import Iterator, Sequence
from itertools import product, repeat
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.planner.agent_turns import TEMPLATES, Written, exchanges_in, qwen_tokenizer, written
from benchmarks.planner.replay import RECORDINGS
from benchmarks.planner.simulation import Answer, Machine, Simulation, read_recording
from paceline.native.vocabulary import Vocabulary
from paceline.worker.drafting.copies import Copier
from paceline.worker.drafting.text_copies import TextCopier

HEADING = (
    "Line numbers", "Calls", "Mean prompt", "Cheap rows", "Cheap rows, better head", "Recorded prices",
    "Indexing, ms", "A round's drafting, ms",
)  # fmt: skip
N_TURNS = 60  # are taken from the sessions, at even steps
_HEAD, _BETTER_HEAD = 0.75, 0.9  # the chance of each guess
_CONCENTRATION = 1.5  # of the beta distribution of a head's confidence, which is then mostly near 0 or 1


class _Trial:
    """One server for all the turns, so that its planner learns as it goes."""

    def __init__(self, machine: Machine, chance: float) -> None:
        self.simulation, self._chance = Simulation.planned(machine), chance
        self._random, self._cpu_s = np.random.default_rng(0), 0.0

    @property
    def round_cpu_ms(self) -> float:
        return 1000 * self._cpu_s / self.simulation.n_rounds

    def serve(self, prompt: list[int], answer: list[int], copier: Copier) -> None:
        """The head is right as often as it is confident, whatever the text."""
        shape = _CONCENTRATION * self._chance, _CONCENTRATION * (1 - self._chance)
        percents = (100 * self._random.beta(*shape, len(answer) - 1)).round().astype(int)
        guesses = np.where(100 * self._random.random(len(percents)) < percents, answer[1:], 0)
        recorded = Answer(len(prompt), prompt + answer, np.column_stack([guesses, percents]).tolist())
        self.simulation.new_copier, started = lambda: copier, time.process_time()
        self.simulation.serve([(0, recorded, len(answer))])
        self._cpu_s += time.process_time() - started


def rows(paths: Sequence[Path]) -> Iterator[Sequence[str]]:
    vocabulary, exchanges = qwen_tokenizer(), [one for path in paths for one in exchanges_in(path)]
    sample = exchanges[:: max(1, len(exchanges) // N_TURNS)]
    reads_files = any(one.get("name") == "read" for each in sample for one in each.body["messages"])
    for numbers_lines, template in product((False, True)[: 1 + reads_files], TEMPLATES):
        turns = (written(one, template, numbers_lines=numbers_lines) for one in sample)
        yield "Added" if numbers_lines else "As recorded", template, *_compare(turns, vocabulary)


def _compare(turns: Iterator[Written], vocabulary: Vocabulary) -> list[str]:
    """Each pair of trials differs only in its copier."""
    pairs, sizes, indexing_ms = list(zip(_trials(), _trials(), strict=True)), [], []
    for turn in turns:
        prompt, answer = (vocabulary.tokenize((text,), add_special=False) for text in turn)
        sizes.append(len(prompt))
        for of_tokens, of_texts in pairs:
            copier = Copier()
            copier.read(prompt)
            of_tokens.serve(prompt, answer, copier)
            started = time.process_time()
            copier = TextCopier(vocabulary, prompt, turn.prompt)
            indexing_ms.append(1000 * (time.process_time() - started))
            of_texts.serve(prompt, answer, copier)
    gains = [f"{before.simulation.true_ms / after.simulation.true_ms:.2f}x" for before, after in pairs]
    cost = " to ".join(f"{trial.round_cpu_ms:.2f}" for trial in pairs[0])
    return [f"{mean(sizes):,.0f}", *gains, f"{mean(indexing_ms):.0f}", cost]


def _trials() -> list[_Trial]:
    cheap_rows = Machine(lambda _, length: 1 + 0.05 * length, lambda _: 0.08, 15, repeat(1.0))
    recorded, _ = read_recording(RECORDINGS / "dense-Q8_0.json")
    return [_Trial(cheap_rows, _HEAD), _Trial(cheap_rows, _BETTER_HEAD), _Trial(recorded, _HEAD)]
