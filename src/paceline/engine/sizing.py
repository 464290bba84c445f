"""How many slots, how much context, and which kind of cache."""

import logging
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import psutil

from paceline.core.settings import Settings
from paceline.native.context import Context
from paceline.native.model import Model
from paceline.native.passes import Entry
from paceline.native.shape import ContextShape

log = logging.getLogger(__name__)

AUTOMATIC_SLOTS = 4
SMALLEST_CONTEXT = 256  # libllama rounds up to this too, but only after shrinking the batch to fit
SMALLEST_AUTOMATIC_CONTEXT = 4096
# Shares of free memory: for the one cache that there must be, and for all when there are more.
NEEDED_SHARE, COMFORTABLE_SHARE = 0.8, 0.25

SHORTEST_CAP, LONGEST_CAP = 3, 15  # on a draft's length, where no flag sets one
MOST_LOGIT_ROWS = 128
SNAPSHOT_SHARE = 0.05  # of the model's size


def longest_draft(model: Model, settings: Settings) -> int:
    """Each token of it costs every slot a row of logits, and a copy of any recurrent state."""
    if settings.draft_max is not None:
        return settings.draft_max
    if settings.draft_fixed:
        return SHORTEST_CAP
    n_slots = settings.slots or AUTOMATIC_SLOTS
    longest = min(LONGEST_CAP, MOST_LOGIT_ROWS // n_slots - 1)
    if model.has_recurrent_state:
        state_bytes = _measure_cache(model, _asked_shape(model, settings, 0, on_gpu=False))(0)
        longest = min(longest, int(SNAPSHOT_SHARE * model.size_bytes / max(1, n_slots * state_bytes)))
    return max(SHORTEST_CAP, longest)


def choose_shape(model: Model, settings: Settings, max_draft: int, *, on_gpu: bool) -> ContextShape:
    """As llama-server would, except for automatic slots on a CPU.

    There each gets a whole context of its own, so that an answer does not depend on its neighbours.
    """
    shape = _asked_shape(model, settings, max_draft, on_gpu=on_gpu)
    n_slots, automatic = shape.n_slots, settings.slots is None
    usable = max(model.trained_context, SMALLEST_CONTEXT) * (
        1 if automatic and not shape.unified else n_slots
    )
    if shape.n_cells > usable:
        log.warning("The model was trained on %d tokens, so no slot gets more.", model.trained_context)
        shape = replace(shape, n_cells=usable)
    if on_gpu or (settings.context_size and (shape.unified or not automatic)):
        return shape
    cache_bytes, free = _measure_cache(model, shape), psutil.virtual_memory().available
    return fit_to_memory(shape, settings, cache_bytes, free)


def fit_to_memory(
    shape: ContextShape, settings: Settings, cache_bytes: Callable[[int], int], free_bytes: int
) -> ContextShape:
    """Changes only what `settings` left open."""
    n_cells = shape.n_cells
    while (
        not settings.context_size
        and n_cells > SMALLEST_AUTOMATIC_CONTEXT
        and cache_bytes(n_cells) > NEEDED_SHARE * free_bytes
    ):
        n_cells //= 2
    if n_cells < shape.n_cells:
        log.warning(
            "The model's whole context does not fit in memory. Using %d tokens; -c sets another.", n_cells
        )
    if settings.slots or shape.unified:
        return replace(shape, n_cells=n_cells)
    n_slots = max(1, min(AUTOMATIC_SLOTS, int(COMFORTABLE_SHARE * free_bytes / cache_bytes(n_cells))))
    return replace(shape, n_cells=n_slots * n_cells, n_slots=n_slots)


def _asked_shape(model: Model, settings: Settings, max_draft: int, *, on_gpu: bool) -> ContextShape:
    n_slots = settings.slots or AUTOMATIC_SLOTS
    threads = settings.threads or _physical_cores()
    automatic = settings.slots is None
    return ContextShape(
        n_cells=max(settings.context_size or model.trained_context, SMALLEST_CONTEXT),
        n_slots=n_slots,
        unified=automatic and on_gpu if settings.unified_cache is None else settings.unified_cache,
        # libllama aborts unless a batch has room for every slot, and for more than a whole draft.
        batch_size=max(min(settings.batch_size, settings.micro_batch_size), n_slots, max_draft + 2),
        max_draft=max_draft,
        threads=threads,
        batch_threads=settings.batch_threads or threads,
        key_type=settings.key_type,
        value_type=settings.value_type,
        flash_attention=settings.flash_attention,
        cache_on_gpu=settings.cache_on_gpu,
    )


def _measure_cache(model: Model, shape: ContextShape) -> Callable[[int], int]:
    """The bytes of one slot by its length, from how a tiny context's state grows with a token."""
    with closing(
        Context(model, replace(shape, n_cells=SMALLEST_CONTEXT, n_slots=1, batch_size=shape.max_draft + 2))
    ) as probe:
        sizes = []
        for position in range(2 if probe.is_causal else 0):
            probe.forward([Entry(0, position, [0], n_outputs=0)])
            sizes.append([probe.state_bytes(0, fleeting=fleeting) for fleeting in (False, True)])
    (first, first_fleeting), (second, second_fleeting) = sizes or [[1, 0], [1, 0]]
    per_token = second - first
    windowed = second_fleeting - first_fleeting if model.sliding_window else 0
    fixed = (first - per_token) * (1 + shape.max_draft)
    window = model.sliding_window + shape.batch_size
    return lambda length: fixed + (per_token - windowed) * length + windowed * min(length, window)


def _physical_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)
