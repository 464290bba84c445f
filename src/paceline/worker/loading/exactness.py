"""Exact mode: a token's logits are the same bits however its pass was batched, chunked or threaded."""

from paceline.models.files import ModelFile
from paceline.native.context import Context
from paceline.native.devices import accelerators
from paceline.native.kernels import GGML, flat_kernels
from paceline.native.model import Model


def why_inexact(file: ModelFile, target: Context, kernels: str) -> str | None:
    """Returns why exact mode does not hold, or None.

    It runs short passes, and leaves the first slot empty.
    """
    if not target.traits.can_be_exact:
        return "a GPU is in use"
    if names := accelerators():
        return f"libllama was built with {names[0]}"
    if kernels == GGML:
        return "ggml's kernels are in use"
    if target.shape.flash_attention == "off":
        return "flash attention is off"
    if target.has_cache and target.shape.unified and target.shape.n_slots > 1:
        return "the slots share one cache"
    if _leaves_work_to_ggml(target):
        return "the flat kernels leave part of this model, or this cache type, to ggml"
    is_ordered = target.window_order and target.window_order.knows_the_graph
    if target.has_cache and 0 < _window(file, target.model) < target.slot_cells and not is_ordered:
        return "this model keeps its sliding window in a cache of an unknown kind"
    return None


def _window(file: ModelFile, model: Model) -> int:
    """Returns the sliding window's size. libllama reports none for the hybrid DeepSeek V4, which has one."""
    declared = file.parameter("attention.sliding_window") if model.has_recurrent_state else 0
    return int(model.sliding_window or declared or 0)


def _leaves_work_to_ggml(target: Context) -> bool:
    """Tries two widths, since libllama may build one graph for a single token and another for several."""
    before = flat_kernels().n_declined
    for width in (2, 1):
        target.probe(width)
    return flat_kernels().n_declined > before
