"""Measuring how a GPU best works with experts that are in main memory.

A prefill sends each layer's experts to the GPU once for a whole pass, so it gains from long passes.
Generation may gain from a cache of experts on the GPU, in the place of whole layers' experts. Both depend on
the machine's link and memory, and the second also on how the model routes real text.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from paceline.core.clock import Clock
from paceline.core.errors import ComputeError, ModelError
from paceline.core.settings import EXPERTS, USUAL_PASS_SIZE, ExpertPlan, Layout, Settings
from paceline.models.locate import Located
from paceline.native.context import Context
from paceline.native.devices import CPU, gpus
from paceline.native.model import Model
from paceline.native.passes import Entry
from paceline.native.shape import ContextShape
from paceline.worker.loading.layout import Settled, settle
from paceline.worker.loading.phrase_file import sample_answers
from paceline.worker.loading.verdicts import kept_verdict
from paceline.worker.loading.weights import Weights

log = logging.getLogger(__name__)

PASS_SIZES = (USUAL_PASS_SIZE, 1024, 2048, 4096)
CPU_SHARES = (0, 0.5, 0.95)
_CLOSE_ENOUGH = 1.1  # A choice that takes more memory, or has more parts, must be so much faster.
_N_WARMING, _N_TIMED, _ROWS = (
    512,
    256,
    4,
)  # tokens that fill the cache, tokens that are timed, and those of a pass


def settle_by_measuring(
    files: Located, settings: Settings, earlier: Layout | None, derived: Path, clock: Clock
) -> Settled:
    settled = settle(files, settings, earlier)
    if settled.layout == earlier or not (settings.fitting.is_enabled and _has_experts_on_host(settled)):
        return settled
    question = "experts", settings.compute, settings.placement, settings.loading.mode, settled.shape.threads
    try:
        plan = kept_verdict(derived, question, partial(_best_plan, settled, settings, clock), ExpertPlan)
    except (ComputeError, ModelError) as error:
        log.warning("The best way to run this model's experts was not measured: %s.", error)
        return settled
    if plan != ExpertPlan():
        settled = settle(files, settings, None, plan)
    cache_mib = settled.shape.expert_cache_mib
    log.info(
        "As measured, the experts run with -ub %d --moe-cache-mib %d", settled.shape.batch_size, cache_mib
    )
    return settled


def _has_experts_on_host(settled: Settled) -> bool:
    placement = settled.layout.placement
    patterns = [pattern for pattern, buffers in placement.tensor_overrides if buffers == CPU]
    names = [name for name in settled.files.target.tensors if re.search(EXPERTS, name)]
    is_beside_gpu = placement.gpu_layers != 0 and bool(gpus(placement.devices))
    return is_beside_gpu and any(_matches(pattern, name) for pattern in patterns for name in names)


def _matches(pattern: str, name: str) -> bool:
    """libllama's patterns are C++'s, which has a few forms that Python lacks."""
    try:
        return bool(re.search(pattern, name))
    except re.error:
        return False


def _best_plan(usual: Settled, settings: Settings, clock: Clock) -> ExpertPlan:
    log.info("Measuring how best to run the experts that are in main memory, once")
    plan, compute = ExpertPlan(), settings.compute
    if not compute.micro_batch_size and compute.offloads_wide_passes:
        plan = ExpertPlan(_best_pass_size(usual, settings, clock))
    if compute.expert_cache_mib is not None:
        return plan
    cached = settle(usual.files, settings, None, plan._replace(cache_mib=1))
    if not (cache_mib := cached.layout.experts.cache_mib):
        return plan
    uncached = settle(usual.files, settings, None, plan)
    with _loaded(uncached) as model:
        seconds = {plan: generation_s(model, uncached.shape, clock)}
    with _loaded(cached) as model:
        for share in (
            CPU_SHARES if compute.expert_cache_cpu_share is None else [compute.expert_cache_cpu_share]
        ):
            shape = replace(cached.shape, expert_cache_cpu_share=share)
            seconds[ExpertPlan(plan.pass_size, cache_mib, share)] = generation_s(model, shape, clock)
    return list(seconds)[_first_that_is_close(list(seconds.values()))]


def _best_pass_size(usual: Settled, settings: Settings, clock: Clock) -> int:
    """Longer passes take more of a GPU's memory. That may cost it experts, but nothing else."""
    sizes = [
        size for size in PASS_SIZES if settings.compute.pass_size(size) == size <= usual.layout.slot_cells
    ]
    while len(sizes) > 1:
        widest = settle(usual.files, settings, None, ExpertPlan(sizes[-1]))
        if _costs_only_experts(widest, usual):
            with _loaded(widest) as model:
                seconds = [prefill_s(model, replace(widest.shape, batch_size=size), clock) for size in sizes]
            return sizes[_first_that_is_close(seconds)]
        sizes.pop()
    return USUAL_PASS_SIZE


def _costs_only_experts(other: Settled, usual: Settled) -> bool:
    placement = replace(usual.layout.placement, tensor_overrides=(), tensor_split=())
    layout = replace(other.layout, placement=placement, experts=usual.layout.experts)
    is_alike = layout == replace(usual.layout, placement=placement) and other.fits
    return (
        is_alike
        and other.layout.placement.gpu_layers == placement.gpu_layers
        and other.projector == usual.projector
    )


def _first_that_is_close(seconds: Sequence[float]) -> int:
    return next(index for index, one in enumerate(seconds) if one <= _CLOSE_ENOUGH * min(seconds))


@contextmanager
def _loaded(settled: Settled) -> Iterator[Model]:
    with ExitStack() as resources:
        yield Weights(settled.loading, resources).load_target(settled.files, settled.layout.placement)


def prefill_s(model: Model, shape: ContextShape, clock: Clock) -> float:
    """Returns a token's time in the second of two whole passes."""
    tokens = _text(model, shape.batch_size)
    with closing(_small_context(model, shape)) as context:
        for _ in range(2):
            started = clock()
            context.forward([Entry(0, 0, tokens, n_outputs=1)])
            context.truncate(0, 0)
        return (clock() - started) / len(tokens)


def generation_s(model: Model, shape: ContextShape, clock: Clock) -> float:
    """Returns the time of some passes as wide as drafts make them, after others that fill any cache."""
    n_warming = _N_WARMING if shape.expert_cache_mib else 4 * _ROWS
    tokens = _text(model, _N_WARMING + _N_TIMED)[_N_WARMING - n_warming :]
    with closing(_small_context(model, replace(shape, batch_size=USUAL_PASS_SIZE))) as context:
        for position in range(0, len(tokens), _ROWS):
            if position == n_warming:
                started = clock()
            context.forward([Entry(0, position, tokens[position : position + _ROWS], n_outputs=1)])
        return clock() - started


def _small_context(model: Model, shape: ContextShape) -> Context:
    n_cells = max(shape.batch_size, 2 * _N_WARMING)
    return Context(model, replace(shape, n_slots=1, n_cells=n_cells, max_draft_length=0, prefill_size=0))


def _text(model: Model, n_tokens: int) -> list[int]:
    return list(islice(chain.from_iterable(sample_answers(model.vocabulary)), n_tokens))
