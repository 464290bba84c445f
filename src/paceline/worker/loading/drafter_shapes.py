"""The size and layout of the context that each kind of drafter needs."""

from dataclasses import replace

from paceline.core.settings import Drafting
from paceline.native.context import Context
from paceline.native.outputs import MOST_STEPS
from paceline.native.shape import SMALLEST_CONTEXT, ContextShape
from paceline.worker.drafting.backlog import MAX_BACKLOG
from paceline.worker.drafting.drafter import N_CANDIDATES

_HEAD_BATCH = 128  # a head's one layer gains little from a larger batch, which needs larger buffers
_EAGLE_BATCH = 32  # its graph makes logits for every token, even when it is only fed


class DrafterShapes:
    """Gives the shape of each kind of drafter's context.

    A cache is unified where it can be, so that slots with unequal backlogs share a pass.
    In a unified cache an idle slot may hold one token more than the target does.
    """

    def __init__(self, drafting: Drafting, target: Context) -> None:
        self._drafting, self._target = drafting, target
        self._n_slots, self._max_length = target.shape.n_slots, target.shape.max_draft_length
        self.window = min(filter(None, (drafting.window, drafting.max_depth, target.slot_cells)))

    def draft_model(self) -> ContextShape:
        n_cells = self._target.n_cells
        if max_depth := self._drafting.max_depth:
            n_cells = min(n_cells, self._n_slots * (max_depth + self._max_length))
        n_cells = max(n_cells + self._n_slots, SMALLEST_CONTEXT)
        shape = self._with_own_cache(self._target.shape.batch_size)
        return replace(self._for_steps(shape, n_outputs=1), n_cells=n_cells, unified=True, rope=())

    def shared_cache_head(self) -> ContextShape:
        return self._for_steps(self._target.shape, n_outputs=1)

    def chained_heads(self) -> ContextShape:
        return self._head(self._target.slot_cells * self._n_slots, unified=False)

    def single_head(self) -> ContextShape:
        n_padding = MAX_BACKLOG + MOST_STEPS if self._target.outputs.are_made_on_gpu else 1
        return self._head(self._target.n_cells + self._n_slots * n_padding, unified=True)

    def eagle(self) -> ContextShape:
        """Every token of a pass may be an output, as its encoder's are."""
        shape = self._with_own_cache(_EAGLE_BATCH)
        return self._reading_layers(self._for_steps(shape, n_outputs=shape.batch_size))

    def dflash(self) -> ContextShape:
        shape, width = self._with_own_cache(_HEAD_BATCH), self._max_length + 1
        shape = replace(shape, batch_size=max(shape.batch_size, self._n_slots * width))
        return self._reading_layers(self._for_steps(shape, n_outputs=width))

    def _reading_layers(self, shape: ContextShape) -> ContextShape:
        """Such a drafter has RoPE parameters of its own, and a block may reach past the slot's end."""
        most_cells = self._target.n_cells + self._n_slots * (self._max_length + 2)
        return replace(self._windowed(shape, most_cells), unified=True, rope=())

    def _head(self, most_cells: int, *, unified: bool) -> ContextShape:
        shape = self._for_steps(self._with_own_cache(_HEAD_BATCH), n_outputs=2)
        return replace(self._windowed(shape, most_cells), unified=unified)

    def _windowed(self, shape: ContextShape, most_cells: int) -> ContextShape:
        n_cells = self._n_slots * (self.window + shape.batch_size + self._max_length)
        return replace(shape, n_cells=min(most_cells, n_cells))

    def _for_steps(self, shape: ContextShape, n_outputs: int) -> ContextShape:
        """`n_outputs` is the most that one slot has in a pass."""
        top_k = N_CANDIDATES if self._drafting.picks_on_gpu else 0
        return replace(
            shape,
            max_draft_length=n_outputs - 1,
            device_top_k=top_k,
            prefill_size=0,
            expert_cache_mib=0,
            fewest_outputs=0,
        )

    def _with_own_cache(self, default_batch_size: int) -> ContextShape:
        drafting, shape = self._drafting, self._target.shape
        batch_size = max(drafting.batch_size or default_batch_size, self._n_slots, self._max_length + 2)
        return replace(
            shape,
            batch_size=min(shape.batch_size, batch_size),
            key_type=drafting.key_type or shape.key_type,
            value_type=drafting.value_type or shape.value_type,
        )
