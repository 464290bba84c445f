"""What a context is made with."""

from dataclasses import dataclass
from typing import Any

import llama_cpp

from paceline.core.settings import CACHE_TYPES, FLASH_ATTENTION
from paceline.native.model import Model


@dataclass(frozen=True)
class ContextShape:
    n_cells: int  # over all slots
    n_slots: int
    unified: bool
    batch_size: int
    max_draft: int
    threads: int
    batch_threads: int
    key_type: str
    value_type: str
    flash_attention: str
    cache_on_gpu: bool


def context_params(model: Model, shape: ContextShape, target: int | None) -> Any:
    """`target` is the handle of the context whose head this is."""
    params = llama_cpp.llama_context_default_params()
    params.n_ctx, params.n_seq_max, params.kv_unified = shape.n_cells, shape.n_slots, shape.unified
    params.n_batch = params.n_ubatch = shape.batch_size
    params.n_outputs_max = shape.n_slots * (shape.max_draft + 1)
    params.n_outputs_max_per_seq = shape.max_draft + 1
    params.n_threads, params.n_threads_batch = shape.threads, shape.batch_threads
    params.type_k, params.type_v = CACHE_TYPES[shape.key_type], CACHE_TYPES[shape.value_type]
    params.flash_attn_type = FLASH_ATTENTION[shape.flash_attention]
    params.offload_kqv = shape.cache_on_gpu
    params.swa_full = False
    params.no_perf = True
    if target:
        params.ctx_type, params.ctx_other = llama_cpp.LLAMA_CONTEXT_TYPE_MTP, target
    elif model.has_recurrent_state:
        params.n_rs_seq = shape.max_draft
    return params
