"""What a round costs besides the target's pass: the host's own work, and the drafter's steps."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

import numpy as np

from benchmarks.kernels.passes import some_tokens
from paceline.core.errors import UsageError
from paceline.core.requests import Generate, Sampling
from paceline.core.settings import Settings, with_values
from paceline.worker.drafting.stepwise import StepwiseDrafter
from paceline.worker.engine.job import Job
from paceline.worker.loading.calibration import guessed_costs
from paceline.worker.loading.load import LoadedModel, load_model
from paceline.worker.planning.acceptance import Acceptance
from paceline.worker.planning.planner import Outcome, Planner

LENGTH, N_TOKENS = 3, 200
SAMPLINGS = {
    "greedy": Sampling(temperature=0),
    "top-k 20": Sampling(top_k=20),
    "top-k 20, presence penalty": Sampling(top_k=20, presence_penalty=1.5),
}
HEADING = (
    "| Model | Depth | Sampling | Host ms | Target ms | Step ms | Tokens | Head's cells |",
    "| --- | ---: | --- | ---: | ---: | ---: | ---: | ---: |",
)


class _EagerPlanner(Planner):
    """It does a planner's work, but is always told that drafts are free."""

    def learn(self, outcome: Outcome) -> None:
        super().learn(outcome._replace(verify_ms=1.0, steps_ms=[1e-3] * len(outcome.steps_ms), drafting_ms=0))


def rows(settings: Settings, texts: Sequence[str], depths: Sequence[int]) -> Iterator[str]:
    """Yields lines of Markdown with medians over the rounds of one stream, with the head drafting 3."""
    settings = with_values(
        settings,
        {
            "context.slots": 1,
            "context.size": depths[-1] + N_TOKENS,
            "drafting.sources": ("head",),
            "drafting.min_length": LENGTH,
            "drafting.max_length": LENGTH,
            "placement.devices": (),
        },
    )
    with ExitStack() as resources:
        loaded = load_model(settings, resources)
        if not isinstance(head := loaded.speculator.drafter, StepwiseDrafter):
            raise UsageError(f"{loaded.info.name} has no head")
        loaded.speculator.planner = _EagerPlanner(guessed_costs(LENGTH), Acceptance())
        prompt = tuple(some_tokens(loaded.target.model, texts, depths[-1]))
        for depth in depths:
            for name, sampling in SAMPLINGS.items():
                request = Generate(prompt[:depth], replace(sampling, seed=1, ignore_eos=True), N_TOKENS)
                *times, n_tokens = zip(*_rounds(loaded, head, request), strict=True)
                cells = [*(f"{1000 * median(one):.2f}" for one in times), f"{np.mean(n_tokens):.1f}"]
                row = (loaded.info.name, depth, name, *cells, head.context.n_cells)
                yield f"| {' | '.join(map(str, row))} |"


def _rounds(
    loaded: LoadedModel, head: StepwiseDrafter, request: Generate
) -> Iterator[tuple[float, float, float, int]]:
    """Yields the host's, the target's and a step's seconds, and the tokens, of each fully drafted round."""
    job = Job(0, request, loaded.target.model.vocabulary, loaded.info.slot_context)
    loaded.engine.submit(job)
    while loaded.engine.has_work:
        context, n_before = head.context, len(job.tokens)
        context.busy_s = loaded.target.busy_s = 0.0
        started = time.perf_counter()
        plan = loaded.engine.step().plans.get(job.id)
        host_s = time.perf_counter() - started - context.busy_s - loaded.target.busy_s
        if plan and plan.length == LENGTH and context is head.context:
            yield host_s, loaded.target.busy_s, context.busy_s / LENGTH, len(job.tokens) - n_before
