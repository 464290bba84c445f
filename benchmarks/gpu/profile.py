"""Where the time of Paceline's steady rounds goes, how often they reuse a graph, and what they copy back."""

import cProfile
import io
import pstats
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.kernels.passes import some_tokens
from paceline.core.errors import UsageError
from paceline.core.requests import Generate, Sampling
from paceline.core.settings import Settings
from paceline.native.context import Context
from paceline.native.tensors import Traffic
from paceline.worker.drafting.stepwise import StepwiseDrafter
from paceline.worker.engine.job import Job
from paceline.worker.loading.load import LoadedModel, load_model

HEADING = (
    "Streams", "Rounds", "Rows for a slot", "Tokens", "Target ms", "Head ms", "Host ms",
    "Target's graphs reused", "Head's", "KB copied back",
)  # fmt: skip
_SAMPLING = Sampling(temperature=0.7, top_k=20, seed=1, ignore_eos=True)
_N_PROMPT, _N_SETTLING, _N_PROFILED, _N_FUNCTIONS = 32, 16, 16, 25


def profile(settings: Settings, texts: Sequence[str], n_rounds: int) -> tuple[list[list[str]], str]:
    """Returns a row of means for one stream and one for all slots, and Python's profile of more rounds."""
    with ExitStack() as resources:
        loaded = load_model(settings, resources)
        if not isinstance(head := loaded.speculator.drafter, StepwiseDrafter):
            raise UsageError(f"{loaded.info.name} runs with no head, so there is no drafting to profile")
        tokens, rows = some_tokens(loaded.target.model, texts, _N_PROMPT + loaded.info.n_slots), []
        python = cProfile.Profile()
        for n_streams in sorted({1, loaded.info.n_slots}):
            for slot in range(n_streams):
                sampling = replace(_SAMPLING, seed=slot)
                request = Generate(tuple(tokens[slot : slot + _N_PROMPT]), sampling, None, slot=slot)
                loaded.engine.submit(
                    Job(slot, request, loaded.target.model.vocabulary, loaded.info.slot_context)
                )
            _run(loaded, _N_SETTLING)
            rows.append([str(n_streams), *_steady_rounds(loaded, head.context, n_rounds)])
            if n_streams == 1:
                python.runcall(_run, loaded, _N_PROFILED)
            for slot in range(n_streams):
                loaded.engine.cancel(slot)
    text = io.StringIO()
    pstats.Stats(python, stream=text).strip_dirs().sort_stats("time").print_stats(_N_FUNCTIONS)
    return rows, text.getvalue().strip()


def _run(loaded: LoadedModel, n_rounds: int) -> None:
    for _ in range(n_rounds):
        loaded.engine.step()


def _steady_rounds(loaded: LoadedModel, head: Context, n_rounds: int) -> list[str]:
    def counts() -> list[float]:
        contexts = loaded.target, head
        return [
            *(one.busy_s for one in contexts),
            *(one.n_passes for one in contexts),
            *(one.n_graphs_reused for one in contexts),
            loaded.target.n_rows,
            sum(slot.job.n_generated for slot in loaded.engine.pool.busy),
            Traffic.n_bytes,
            time.perf_counter(),
        ]

    before, n_streams = counts(), len(loaded.engine.pool.busy)
    _run(loaded, n_rounds)
    if len(loaded.engine.pool.busy) < n_streams:
        raise UsageError("a slot's context is too short for the profile: lower --tokens, or raise -c")
    means = [(after - earlier) / n_rounds for earlier, after in zip(before, counts(), strict=True)]
    (
        target_s,
        head_s,
        n_passes,
        n_steps,
        n_passes_reused,
        n_steps_reused,
        n_rows,
        n_tokens,
        n_bytes,
        round_s,
    ) = means
    return [
        str(n_rounds),
        *(f"{one / n_streams:.2f}" for one in (n_rows, n_tokens)),
        *(f"{1000 * one:.2f}" for one in (target_s, head_s, round_s - target_s - head_s)),
        f"{n_passes_reused / n_passes:.0%}",
        f"{n_steps_reused / n_steps:.0%}" if n_steps else "",
        f"{n_bytes / 1000:.1f}",
    ]
