"""The context that the flags ask for, before it is fitted to memory."""

import logging
import os
from dataclasses import replace

import psutil

from paceline.core.settings import ROPE_SCALINGS, Settings
from paceline.loading.dry_run import DryRun
from paceline.native.model import Model
from paceline.native.shape import SMALLEST_CONTEXT, ContextShape
from paceline.planning.limits import Rules

log = logging.getLogger(__name__)

AUTOMATIC_SLOTS = 4
SHORTEST_CAP, LONGEST_CAP = 3, 15  # on a draft's length, where no flag sets one
MOST_LOGIT_ROWS = 128
SNAPSHOT_SHARE = 0.05  # of the model's size

# Under libllama's own names.
_ROPE = (
    "rope_freq_base", "rope_freq_scale", "yarn_orig_ctx", "yarn_ext_factor", "yarn_attn_factor",
    "yarn_beta_fast", "yarn_beta_slow",
)  # fmt: skip


def draft_rules(dry_run: DryRun, settings: Settings) -> Rules | None:
    """None if drafts could not be rolled back.

    Each token of the longest costs every slot a row of logits, and a copy of any recurrent state.
    """
    shape = replace(_shape(dry_run.model, settings, 1, on_gpu=False), n_cells=SMALLEST_CONTEXT)
    if (snapshot_bytes := dry_run.snapshot_bytes(shape)) is None:
        log.warning("Decoding plainly: libllama cannot roll back this model's recurrent state.")
        return None
    affordable = (
        int(SNAPSHOT_SHARE * dry_run.model.size_bytes / snapshot_bytes) if snapshot_bytes else LONGEST_CAP
    )
    longest = (
        0 if settings.draft_fixed else min(LONGEST_CAP, MOST_LOGIT_ROWS // shape.n_slots - 1, affordable)
    )
    longest = max(SHORTEST_CAP, longest) if settings.draft_max is None else settings.draft_max
    rules = Rules(settings, longest if settings.draft_cap is None else min(longest, settings.draft_cap))
    if settings.draft_min > rules.capacity:
        log.warning(
            "--spec-draft-n-min is above the longest draft, %d, so nothing is drafted.", rules.capacity
        )
    return rules


def longest_context(model: Model, settings: Settings) -> int:
    is_stretched = settings.rope_freq_base or settings.rope_freq_scale or settings.rope_scaling == "yarn"
    return max(model.trained_context, settings.context_size or 0) if is_stretched else model.trained_context


def asked_shape(model: Model, settings: Settings, max_draft: int, *, on_gpu: bool) -> ContextShape:
    """As llama-server would, except for automatic slots on a CPU.

    There each gets a whole context of its own, so that an answer does not depend on its neighbours.
    """
    shape, longest = _shape(model, settings, max_draft, on_gpu=on_gpu), longest_context(model, settings)
    each_its_own = not (settings.slots or shape.unified)
    usable = max(longest, SMALLEST_CONTEXT) * (1 if each_its_own else shape.n_slots)
    if shape.n_cells > usable:
        log.warning("The model was trained on %d tokens, so no slot gets more.", longest)
    return replace(shape, n_cells=min(shape.n_cells, usable) * (shape.n_slots if each_its_own else 1))


def _shape(model: Model, settings: Settings, max_draft: int, *, on_gpu: bool) -> ContextShape:
    n_slots = settings.slots or AUTOMATIC_SLOTS
    threads = settings.threads or _physical_cores()
    rope = {name: getattr(settings, name) for name in _ROPE}
    rope["rope_scaling_type"] = ROPE_SCALINGS.get(settings.rope_scaling or "")
    return ContextShape(
        n_cells=max(settings.context_size or model.trained_context, SMALLEST_CONTEXT),
        n_slots=n_slots,
        unified=not settings.slots and on_gpu if settings.unified_cache is None else settings.unified_cache,
        # libllama aborts unless a batch has room for every slot, and for more than a whole draft.
        batch_size=max(min(settings.batch_size, settings.micro_batch_size), n_slots, max_draft + 2),
        max_draft=max_draft,
        threads=threads,
        batch_threads=settings.batch_threads or threads,
        key_type=settings.key_type,
        value_type=settings.value_type,
        flash_attention=settings.flash_attention,
        cache_on_gpu=settings.cache_on_gpu,
        full_window_cache=settings.full_window_cache,
        offloads_wide_passes=settings.offloads_wide_passes,
        expert_cache_mib=settings.expert_cache_mib,
        expert_cache_cpu_share=settings.expert_cache_cpu_share,
        rope=tuple((name, value) for name, value in rope.items() if value is not None),
    )


def _physical_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)
