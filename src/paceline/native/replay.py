"""Rolling recurrent state back over a draft with one state for each slot, through `kernels/ggml/replay`."""

from paceline.core.errors import ModelError
from paceline.native import binding
from paceline.native.kernels import flat_kernels
from paceline.native.model import Model
from paceline.native.shape import ContextShape
from paceline.native.tensors import rebuild_graphs


def attach_replay(context: binding.Context, model: Model, shape: ContextShape) -> binding.Replay | None:
    """Returns None, and leaves the context as it was, if no replay knows its graph."""
    if not context.recurrent_cache() or (model.gpus and model.placement.split_mode == "tensor"):
        return None
    is_flat = flat_kernels().are_selected and not model.gpus
    for kind in (binding.FusedReplay, binding.StockReplay) if is_flat else (binding.StockReplay,):
        replay = kind(context, shape.max_draft_length)
        rebuild_graphs(context, shape)
        if not replay.knows_the_graph:
            replay.close()
            continue
        try:
            replay.allocate()
        except MemoryError:
            replay.close()
            context.close()
            raise ModelError("no memory is left for rolling drafts back. Lower -c or -np") from None
        return replay
    return None
