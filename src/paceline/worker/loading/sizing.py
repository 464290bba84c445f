"""The context that the flags ask for, before it is fitted to memory."""

import logging
from dataclasses import asdict, replace

from paceline.core.settings import ROPE_SCALINGS, USUAL_BATCH_SIZE, ExpertPlan, Rope, Settings
from paceline.native.model import Model
from paceline.native.shape import SMALLEST_CONTEXT, ContextShape
from paceline.worker.loading.threads import default_threads

log = logging.getLogger(__name__)

AUTOMATIC_SLOTS = 4
LOWEST_MAX_DRAFT_LENGTH, HIGHEST_MAX_DRAFT_LENGTH = 3, 15  # these bound the limit when no flag sets it
MOST_LOGIT_ROWS = 128
DEVICE_TOP_K = 100  # enough for the usual top-k of 40 or less, after a penalty has lowered some of them


def usual_max_length(settings: Settings) -> int:
    """Memory bounds the automatic limit: each token of the longest draft costs every slot a row of logits."""
    drafting, n_slots = settings.drafting, settings.context.slots or AUTOMATIC_SLOTS
    if drafting.max_length is not None:
        return drafting.max_length
    automatic = min(HIGHEST_MAX_DRAFT_LENGTH, MOST_LOGIT_ROWS // n_slots - 1)
    return max(LOWEST_MAX_DRAFT_LENGTH, 0 if drafting.fixed else automatic)


def asked_draft_cap(settings: Settings) -> int:
    """Returns the longest draft at any depth. Only fitting may lower it."""
    drafting = settings.drafting
    cap = max(usual_max_length(settings), drafting.tail_max_length or 0)
    if drafting.hard_max_length is not None:
        cap = min(cap, drafting.hard_max_length)
    if drafting.min_length > cap:
        log.warning("--spec-draft-n-min is above the longest draft, %d, so nothing is drafted.", cap)
    return cap


def snapshot_cap(settings: Settings) -> int:
    """Returns the longest draft where each of its tokens takes a copy of every slot's recurrent state."""
    drafting = settings.drafting
    usual = LOWEST_MAX_DRAFT_LENGTH if drafting.max_length is None else drafting.max_length
    return max(usual, drafting.min_length, drafting.tail_max_length or 0)


def longest_context(model: Model, settings: Settings) -> int:
    """RoPE can be stretched past the trained context. A table of learned positions ends there."""
    is_stretched = settings.rope.freq_base or settings.rope.freq_scale or settings.rope.scaling == "yarn"
    if is_stretched and not model.has_learned_positions:
        return max(model.trained_context, settings.context.size or 0)
    return model.trained_context


def asked_shape(model: Model, settings: Settings, max_draft_length: int) -> ContextShape:
    """Sizes the context as llama-server would, except for automatic slots on a CPU.

    Each of those slots gets a whole context of its own, so that an answer does not depend on other slots.
    """
    shape = _shape(model, settings, max_draft_length)
    longest = longest_context(model, settings)
    each_its_own = not (settings.context.slots or shape.unified)
    usable = max(longest, SMALLEST_CONTEXT) * (1 if each_its_own else shape.n_slots)
    if shape.n_cells > usable:
        log.warning("The model was trained on %d tokens, so no slot gets more.", longest)
    return replace(shape, n_cells=min(shape.n_cells, usable) * (shape.n_slots if each_its_own else 1))


def with_expert_plan(shape: ContextShape, settings: Settings, plan: ExpertPlan) -> ContextShape:
    compute = settings.compute
    shape = replace(shape, batch_size=max(shape.batch_size, compute.pass_size(plan.pass_size)))
    if not plan.cache_mib:
        return shape
    return replace(shape, expert_cache_mib=plan.cache_mib, expert_cache_cpu_share=plan.cpu_share)


def _shape(model: Model, settings: Settings, max_draft_length: int) -> ContextShape:
    context, compute = settings.context, settings.compute
    n_slots = context.slots or AUTOMATIC_SLOTS
    threads, is_wide = compute.threads or default_threads(), model.traits.favours_wide_passes
    return ContextShape(
        n_cells=max(context.size or model.trained_context, SMALLEST_CONTEXT),
        n_slots=n_slots,
        unified=not context.slots and is_wide if context.unified is None else context.unified,
        # libllama aborts unless a batch has room for every slot, and for more than a whole draft.
        batch_size=max(compute.pass_size(), n_slots, max_draft_length + 2),
        max_draft_length=max_draft_length,
        threads=threads,
        batch_threads=compute.batch_threads or threads,
        key_type=context.key_type,
        value_type=context.value_type,
        flash_attention=compute.flash_attention,
        cache_on_gpu=context.cache_on_gpu,
        full_window_cache=context.full_window_cache,
        offloads_wide_passes=compute.offloads_wide_passes,
        expert_cache_mib=compute.expert_cache_mib or 0,
        expert_cache_cpu_share=compute.expert_cache_cpu_share,
        rope=_rope_parameters(settings.rope),
        device_top_k=DEVICE_TOP_K if compute.picks_on_gpu else 0,
        # Within one call, the host prepares a pass while a GPU runs the last, and GPUs work side by side.
        prefill_size=(compute.batch_size or USUAL_BATCH_SIZE) if is_wide else 0,
        fewest_outputs=0 if is_wide else MOST_LOGIT_ROWS,  # so that scoring a prompt takes wide passes
    )


def _rope_parameters(rope: Rope) -> tuple[tuple[str, float], ...]:
    """Returns the RoPE parameters that are set, under libllama's own names."""
    values = {
        "rope_freq_base": rope.freq_base,
        "rope_freq_scale": rope.freq_scale,
        **{name: value for name, value in asdict(rope).items() if name.startswith("yarn_")},
        "rope_scaling_type": ROPE_SCALINGS.get(rope.scaling or ""),
    }
    return tuple((name, value) for name, value in values.items() if value is not None)
