"""The sizes and options that a libllama context is created with."""

from dataclasses import dataclass
from typing import Literal

from paceline.core.settings import CACHE_TYPES, POOLINGS
from paceline.native import binding

SMALLEST_CONTEXT = 256  # libllama rounds a smaller context up to this, but first shrinks the batch to fit it


@dataclass(frozen=True)
class ContextShape:
    n_cells: int  # the cache's size in tokens, summed over all slots
    n_slots: int
    unified: bool
    batch_size: int
    max_draft_length: int
    threads: int
    batch_threads: int
    key_type: str
    value_type: str
    flash_attention: str
    cache_on_gpu: bool
    full_window_cache: bool = False
    offloads_wide_passes: bool = True
    expert_cache_mib: int = 0
    expert_cache_cpu_share: float | None = None
    rope: tuple[tuple[str, float], ...] = ()  # RoPE parameters, under libllama's names
    device_top_k: int = 0  # if it is not 0, a GPU finds this many of each row's best logits
    prefill_size: int = 0  # a prompt's chunk may be this long, if that is more than a batch
    fewest_outputs: int = 0  # rows of logits that a pass has room for, however little is drafted
    embeds: Literal["rows", "scores"] | None = None  # what a pass gives in place of logits

    @property
    def n_outputs(self) -> int:
        return max(self.n_slots * (self.max_draft_length + 1), self.fewest_outputs)


def context_params(
    shape: ContextShape, target: binding.Context | None, *, is_head: bool, with_snapshots: bool
) -> binding.ContextParams:
    """Returns libllama's parameters for a context. A drafter may give its target's as `target`."""
    params = binding.ContextParams()
    params.n_ctx, params.n_seq_max, params.kv_unified = shape.n_cells, shape.n_slots, shape.unified
    params.n_ubatch, params.n_batch = shape.batch_size, max(shape.batch_size, shape.prefill_size)
    params.n_outputs_max = shape.n_outputs
    params.n_threads, params.n_threads_batch = shape.threads, shape.batch_threads
    params.key_type, params.value_type = CACHE_TYPES[shape.key_type], CACHE_TYPES[shape.value_type]
    params.flash_attention = shape.flash_attention
    params.offload_kqv = shape.cache_on_gpu
    params.swa_full, params.op_offload = shape.full_window_cache, shape.offloads_wide_passes
    params.moe_cache_size = shape.expert_cache_mib << 20
    if shape.expert_cache_cpu_share is not None:
        params.moe_cache_cpu_share = shape.expert_cache_cpu_share
    for name, value in shape.rope:
        setattr(params, name, value)
    params.target, params.is_head = target, is_head
    if shape.embeds:  # Every token is an output, and rows are pooled by us.
        params.embeddings, params.n_outputs_max = True, 0
        params.pooling = POOLINGS.index("rank" if shape.embeds == "scores" else "none")
    params.n_rs_seq = shape.max_draft_length if with_snapshots else 0
    return params
