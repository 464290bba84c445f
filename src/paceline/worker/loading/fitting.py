"""Making a model fit. Only what no flag has set is changed.

On a GPU the context gets shorter, and then weights leave it. Slots, and after them drafts, give way only
where they would cost much of the context. In main memory it is the slots, then the context, and drafting only
as a last resort.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, count, pairwise
from typing import NamedTuple

from paceline.core.errors import ModelError
from paceline.core.events import Footprint, describe_bytes
from paceline.core.settings import EXPERTS, Drafting, Fitting, Layout, Settings, TensorOverride, with_values
from paceline.native.devices import CPU
from paceline.native.shape import SMALLEST_CONTEXT

COMFORTABLE_SHARE = 0.25  # the caches of automatic slots may take this share of the free main memory
_HOST_MARGIN = 0.2  # a context that is chosen here leaves this share of the free main memory unused
_CONTEXT_KEPT = 0.5  # where the context must be cut, slots and drafts may not leave it less than this share
_SHORTER_DRAFTS = (7, 3, 2, 1)
_CONTEXT_BESIDE_EXPERTS = 65536  # Where experts must move anyway, a few more make room for an agent.
_N_BALANCINGS = _N_INTERPOLATIONS = 3


class Room(NamedTuple):
    free: Mapping[str, int]  # free bytes by device, with the GPUs in their order
    maps_weights: bool  # whether the weights in main memory are mapped, in which case they need not fit


class Layers(NamedTuple):
    number: int
    have_experts: bool


class Fitter:
    """`measure` is a dry run, and so is called sparingly. A shortage is in bytes, and 0 or less fits."""

    def __init__(
        self, settings: Settings, measure: Callable[[Layout], Footprint], room: Room, layers: Layers
    ) -> None:
        self._settings, self.measure, self._room, self._layers = settings, cache(measure), room, layers
        self._gpus = [device for device in room.free if device != CPU]
        placement = settings.placement
        self._may_split = (
            len(self._gpus) > 1 and placement.split_mode == "layer" and not placement.tensor_split
        )
        self._may_move_weights = not (
            placement.gpu_layers is not None or placement.tensor_overrides or placement.split_mode == "tensor"
        )

    def fit(self, asked: Layout, earlier: Layout | None = None) -> Layout:
        """Raises `ModelError` if main memory is too small. A GPU may still be: see `complaints`."""
        if earlier and not self.complaints(earlier):
            return earlier
        layout = self._with_fewer_slots(asked)
        if not self._settings.fitting.is_enabled:
            return layout
        if self._worst_gpu_shortage(layout) > 0:
            layout = self._fitted_to_gpus(layout)
        layout = _first(self._contexts(layout), lambda one: self._host_shortage(one, _HOST_MARGIN))
        if self._host_shortage(layout := _first(self._economies(layout), self._host_shortage)) > 0:
            raise ModelError(f"{self.complaints(layout)[-1]}; --fit off tries it anyway")
        return layout

    def has_room_for(self, layout: Layout) -> bool:
        """Whether it fits as it is, with the margins."""
        return max(self._worst_gpu_shortage(layout), self._host_shortage(layout, _HOST_MARGIN)) <= 0

    def spare_on_gpus(self, layout: Layout) -> float:
        """Returns the bytes that the GPUs have left beyond their margins, if all are filled alike."""
        return -self._worst_gpu_shortage(layout) * len(self._gpus)

    def complaints(self, layout: Layout) -> list[str]:
        """Returns a sentence for each device that has less memory free than the layout needs."""
        return [
            f"{device} has {free >> 20} MiB free, and these settings need "
            f"{describe_bytes(self.measure(layout)[device])}. Lower -c, -np, -ub or --spec-draft-n-max"
            f"{'' if device == CPU else ', or -ngl'}, or use -ctk q8_0 -ctv q8_0"
            for device, free in self._room.free.items()
            if self._needed(layout, device) > free
        ]

    def _fitted_to_gpus(self, layout: Layout) -> Layout:
        """Whole layers cannot be shared out evenly, so a later step may have to finish the work."""
        if moved := self._with_experts_moved(layout):
            return moved
        layout = self._first_on_gpus(self._contexts(self._economical(layout)))
        return self._first_on_gpus(self._with_less_on_gpu(layout)) if self._may_move_weights else layout

    def _with_experts_moved(self, layout: Layout) -> Layout | None:
        """Returns None unless experts must leave the GPUs at any context, and nothing else need."""
        if not (self._may_move_weights and self._layers.have_experts):
            return None
        if self._gpu_shortage(self._contexts(self._economies(layout)[-1])[-1]) <= 0:
            return None
        is_given = self._settings.fitting.min_context != Fitting.min_context
        wanted = 0 if is_given else min(layout.slot_cells, _CONTEXT_BESIDE_EXPERTS)
        shortest = [one for one in self._contexts(layout) if one.slot_cells >= wanted][-1]
        options = self._with_less_on_gpu(shortest)[: self._layers.number + 1]
        return self._first_on_gpus(options) if self._gpu_shortage(options[-1]) <= 0 else None

    def _economical(self, layout: Layout) -> Layout:
        """Decides how many slots and how much drafting stay, for a context that may still be cut."""
        leanest = self._economies(layout)[-1]
        plain = self._contexts(leanest)
        if self._gpu_shortage(plain[-1]) > 0:
            return layout if self._may_move_weights else leanest
        enough = _CONTEXT_KEPT * _first(plain, self._gpu_shortage).n_cells
        shortest = replace(layout, n_cells=min(one.n_cells for one in plain if one.n_cells >= enough))
        return replace(_first(self._economies(shortest), self._gpu_shortage), n_cells=layout.n_cells)

    def _first_on_gpus(self, options: Sequence[Layout]) -> Layout:
        """Finds the first that the GPUs can hold between them, and then shares its layers out."""
        best = _first(options, self._gpu_shortage)
        split = {"placement.tensor_split": self._balanced(best).placement.tensor_split}
        rest = [with_values(one, split) for one in options[options.index(best) :]]
        return _first(rest, self._worst_gpu_shortage)

    def _with_fewer_slots(self, layout: Layout) -> Layout:
        if self._settings.context.slots or layout.unified:
            return layout
        sizes = self.measure(layout)[CPU]
        free = self._room.free[CPU] - (0 if self._room.maps_weights else sizes["weights"])
        share = COMFORTABLE_SHARE * free / max(sizes["cache"] + sizes["snapshots"], 1)
        n_slots = max(1, int(layout.n_slots * min(share, 1)))
        return replace(layout, n_slots=n_slots, n_cells=layout.n_cells // layout.n_slots * n_slots)

    def _economies(self, layout: Layout) -> list[Layout]:
        """Returns the layout, then the same with fewer slots, and then with less drafting.

        Only what no flag asks for is taken. Separate caches have lost their slots already.
        """
        may_drop_slots = layout.unified and not self._settings.context.slots
        slots = [n for n in (2, 1) if n < layout.n_slots and may_drop_slots]
        fewer = [layout, *(replace(layout, n_slots=n) for n in slots)]
        drafting, lengths = self._settings.drafting, [layout.max_draft_length]
        if drafting.max_length is None and drafting.tail_max_length is None:
            lengths += [one for one in _SHORTER_DRAFTS if drafting.min_length <= one < lengths[0]]
        if drafting == Drafting():
            lengths.append(0)
        return fewer + [replace(fewer[-1], max_draft_length=length) for length in dict.fromkeys(lengths)][1:]

    def _contexts(self, layout: Layout) -> list[Layout]:
        """Returns the layout, and then the same with ever shorter contexts."""
        n_caches = 1 if layout.unified else layout.n_slots
        step = SMALLEST_CONTEXT * n_caches
        least = max(self._settings.fitting.min_context * n_caches, step)
        sizes = () if self._settings.context.size else range(least, layout.n_cells, step)[::-1]
        return [layout, *(replace(layout, n_cells=size) for size in sizes)]

    def _with_less_on_gpu(self, layout: Layout) -> list[Layout]:
        """Experts go first, from evenly spread layers, so that every GPU is relieved. Whole layers follow."""
        n_layers, options = self._layers.number, [layout]
        for n_moved in range(1, n_layers + 1) if self._layers.have_experts else ():
            layers = "|".join(str(index * n_layers // n_moved) for index in range(n_moved))
            overrides = (TensorOverride(rf"blk\.({layers}){EXPERTS}", CPU),)
            options.append(with_values(layout, {"placement.tensor_overrides": overrides}))
        return options + [
            with_values(options[-1], {"placement.gpu_layers": n}) for n in range(n_layers, -1, -1)
        ]

    def _balanced(self, layout: Layout) -> Layout:
        """Moves layers to the GPUs with room. libllama's own split ignores buffers and the drafter."""
        n_layers, tried = self._layers.number + 1, [layout]  # The output counts as a layer.
        if 0 <= (given := layout.placement.gpu_layers or -1) < n_layers:
            n_layers = given
        split = layout.placement.tensor_split or [self._room.free[gpu] for gpu in self._gpus]
        shares = [n_layers * one / max(sum(split), 1) for one in split]
        while self._may_split and len(tried) <= _N_BALANCINGS and self._worst_gpu_shortage(tried[-1]) > 0:
            sizes, shortages = self.measure(tried[-1]), self._gpu_shortages(tried[-1])
            layer_bytes = sum(sum(sizes.get(gpu, {}).values()) for gpu in self._gpus) / n_layers
            excesses = [(one - sum(shortages) / len(shortages)) / layer_bytes for one in shortages]
            wanted = [max(share - excess, 0) for share, excess in zip(shares, excesses, strict=True)]
            ends = [round(n_layers * end / sum(wanted)) for end in accumulate(wanted, initial=0.0)]
            shares = [end - start for start, end in pairwise(ends)]
            tried.append(with_values(layout, {"placement.tensor_split": tuple(shares)}))
        return min(tried, key=self._worst_gpu_shortage)

    def _gpu_shortage(self, layout: Layout) -> float:
        """Where the split is ours to choose, one GPU's room makes up for another's shortage."""
        return sum(self._gpu_shortages(layout)) if self._may_split else self._worst_gpu_shortage(layout)

    def _worst_gpu_shortage(self, layout: Layout) -> float:
        return max(self._gpu_shortages(layout), default=0)

    def _gpu_shortages(self, layout: Layout) -> list[int]:
        """A GPU that holds nothing needs no margin."""
        margins, shortages = self._settings.fitting.margins_mib, []
        for index, gpu in enumerate(self._gpus):
            needed, margin = self._needed(layout, gpu), margins[min(index, len(margins) - 1)] << 20
            shortages.append(needed + margin * bool(needed) - self._room.free[gpu])
        return shortages

    def _host_shortage(self, layout: Layout, margin: float = 0) -> float:
        return self._needed(layout, CPU) - (1 - margin) * self._room.free[CPU]

    def _needed(self, layout: Layout, device: str) -> int:
        sizes = self.measure(layout).get(device, {})
        return sum(sizes.values()) - (sizes["weights"] if device == CPU and self._room.maps_weights else 0)


def _first(options: Sequence[Layout], shortage: Callable[[Layout], float]) -> Layout:
    """Returns the first option that fits, or the last if none does. The shortage must fall along them.

    It mostly falls evenly, so a straight line finds the place in two tries. If it does not, halving follows.
    """
    low, high = 0, len(options) - 1
    if shortage(options[low]) <= 0:
        return options[low]
    for n_tries in count():
        over, under = shortage(options[low]), shortage(options[high])
        if under > 0 or high - low <= 1:
            break
        share = over / (over - under) if n_tries < _N_INTERPOLATIONS else 0.5
        middle = min(low + math.ceil(share * (high - low)), high - 1)
        low, high = (low, middle) if shortage(options[middle]) <= 0 else (middle, high)
    return options[high]
