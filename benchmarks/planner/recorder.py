"""Recording what a model's rounds cost on this machine, and what its drafter guesses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.models.catalog import is_twin_file
from benchmarks.models.twins import twin_tokens
from paceline.core.errors import UsageError
from paceline.core.requests import Generate, Prompt, Sampling
from paceline.core.settings import Settings, with_values
from paceline.native.chat_templates import apply_template
from paceline.tools.sweep.machine import hardware
from paceline.worker.drafting.speculator import RoundDrafts
from paceline.worker.engine.job import Job
from paceline.worker.loading.load import LoadedModel, load_model
from paceline.worker.planning.fixed import FixedPlanner
from paceline.worker.planning.objective import Forecast, RoundPlan

N_STEPS = 4  # of the drafter, at each position
SLOT_COUNTS, LENGTHS = (1, 2, 3, 4, 6, 8), (0, 1, 2, 3, 5, 7, 11, 15)
_N_SWEEPS, _N_IN_A_ROW = 3, 3


class _Script(FixedPlanner):
    """It gives each round the next of `plans`."""

    def __init__(self, plans: Iterable[RoundPlan]) -> None:
        super().__init__()
        self._plans, self.current = iter(plans), RoundPlan(0, 0)

    def plan(self, forecasts: Sequence[Forecast]) -> RoundPlan:
        self.current = next(self._plans)
        return self.current

    def revise(self, forecasts: Sequence[Forecast], n_taken: int) -> RoundPlan:
        return self.current


def record(model: Path, texts: Sequence[str], n_tokens: int = 128) -> dict[str, Any]:
    values = {"source.model": model, "context.slots": SLOT_COUNTS[-1], "context.size": 1024 * SLOT_COUNTS[-1]}
    with ExitStack() as resources:
        loaded = load_model(with_values(Settings(), values), resources)
        if not loaded.speculator.drafter.max_length:
            raise UsageError(f"{loaded.info.name} has no drafter")
        loaded.speculator.copies = False
        prompts: list[Prompt] = [
            tuple(twin_tokens(16, index)) if is_twin_file(model) else (_as_chat(text),)
            for index, text in enumerate(texts)
        ]
        rounds = [one for n_slots in SLOT_COUNTS for one in _rounds(loaded, prompts, n_slots)]
        answers = _answers(loaded, prompts, n_tokens)
        return {"model": model.stem, "hardware": hardware(), "rounds": rounds, "answers": answers}


def _as_chat(text: str) -> str:
    return apply_template("chatml", [("user", text)], opens=True) or text


def _rounds(loaded: LoadedModel, prompts: Sequence[Prompt], n_slots: int) -> Iterator[list[float]]:
    """Yields each round's slots, length, and milliseconds of verifying and of a step, in their real order."""
    lengths = [length for length in LENGTHS if length <= loaded.target.shape.max_draft_length]
    plans = [RoundPlan(min(n, 2), n) for n in lengths for _ in range(_N_IN_A_ROW)] * _N_SWEEPS
    loaded.speculator.planner = _Script(repeat(RoundPlan(1, 0)))
    jobs = _submit(loaded, (list(prompts) * n_slots)[:n_slots], n_tokens=None)
    while not all(job.n_generated > 1 for job in jobs):
        loaded.engine.step()
    loaded.speculator.planner = _Script(plans)
    for drafts, _, verify_ms in _run(loaded, len(plans)):
        yield [n_slots, drafts.length, round(verify_ms or 0, 2), round((drafts.steps_ms or [0])[-1], 2)]
    for job in jobs:
        loaded.engine.cancel(job.id)


def _answers(loaded: LoadedModel, prompts: Sequence[Prompt], n_tokens: int) -> list[dict[str, Any]]:
    """Returns each answer's tokens, and at each position the drafter's guesses and percent confidence."""
    loaded.speculator.planner, answers = _Script(repeat(RoundPlan(N_STEPS, 0))), []
    for start in range(0, len(prompts), SLOT_COUNTS[-1]):
        jobs = _submit(loaded, prompts[start : start + SLOT_COUNTS[-1]], n_tokens + N_STEPS + 1)
        guesses: dict[int, list[list[int]]] = {job.id: [] for job in jobs}
        for drafts, _, _ in _run(loaded):
            for slot, draft in drafts.by_slot.items():
                steps = draft.builder.guesses if draft.builder else ()
                guesses[slot].append([n for token, sure, _ in steps for n in (token, round(100 * sure))])
        answers += [
            {
                "n_prompt": job.n_prompt,
                "tokens": job.tokens[: job.n_prompt + n_tokens],
                "guesses": guesses[job.id][: n_tokens - 1],
            }
            for job in jobs
        ]
    return answers


def _submit(loaded: LoadedModel, prompts: Sequence[Prompt], n_tokens: int | None) -> list[Job]:
    sampling, jobs = Sampling(temperature=0, ignore_eos=True, seed=1), []
    for slot, prompt in enumerate(prompts):
        request = Generate(prompt, sampling, n_tokens, slot=slot)
        jobs.append(Job(slot, request, loaded.target.model.vocabulary, loaded.info.slot_context))
        loaded.engine.submit(jobs[-1])
    return jobs


def _run(
    loaded: LoadedModel, n_rounds: int | None = None
) -> list[tuple[RoundDrafts, Mapping[int, Sequence[int]], float | None]]:
    """Run this many rounds, or to the end, and return what the speculator was to learn from each."""
    lessons: list[Any] = []
    with patch.object(loaded.speculator, "learn", lambda *lesson: lessons.append(lesson)):
        while loaded.engine.has_work and len(lessons) != n_rounds:
            loaded.engine.step()
    return lessons
