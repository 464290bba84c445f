"""Making a model fit: fewer slots, then a shorter context, then less of it on the GPU.

Only what no flag has set is changed.
"""

import logging
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from paceline.core.errors import ModelError
from paceline.core.events import Footprint, describe_bytes
from paceline.core.settings import EXPERTS, Settings, TensorOverride, with_values
from paceline.native.devices import CPU
from paceline.native.shape import SMALLEST_CONTEXT, ContextShape

log = logging.getLogger(__name__)

COMFORTABLE_SHARE = 0.25  # the caches of automatic slots may take this share of the free main memory
_HOST_MARGIN = 0.2  # a context that is chosen here leaves this share of the free main memory unused

T = TypeVar("T")


class Layout(NamedTuple):
    settings: Settings  # with the placement that was chosen
    shape: ContextShape


class Room(NamedTuple):
    free: Mapping[str, int]  # free bytes by device, with the GPUs in their order
    maps_weights: bool  # whether the weights in main memory are mapped, in which case they need not fit


class Fitter:
    def __init__(
        self, measure: Callable[[Layout], Footprint], room: Room, n_layers: int, *, has_experts: bool
    ) -> None:
        self._measure, self._room, self._n_layers, self._has_experts = measure, room, n_layers, has_experts

    def fit(self, asked: Layout) -> Layout:
        settings, layout = asked.settings, self._with_fewer_slots(asked)
        if not settings.fitting.is_enabled or self._fits(layout):
            return layout
        if not settings.context.size:
            layout = self._with_less_context(layout)
        is_placed = (
            settings.placement.gpu_layers is not None
            or settings.placement.tensor_overrides
            or settings.placement.split_mode == "tensor"
        )
        if len(self._room.free) > 1 and not (is_placed or self._fits_gpus(layout)):
            layout = self._with_less_on_gpu(layout)
        for device, needed in self._needs(layout).items():
            if needed > self._room.free[device]:
                raise ModelError(self._refusal(device, layout))
        return layout

    def _with_fewer_slots(self, layout: Layout) -> Layout:
        settings, shape = layout
        if settings.context.slots or shape.unified:
            return layout
        sizes = self._measure(layout)[CPU]
        free = self._room.free[CPU] - (0 if self._room.maps_weights else sizes["weights"])
        share = COMFORTABLE_SHARE * free / max(sizes["cache"] + sizes["snapshots"], 1)
        n_slots = max(1, int(shape.n_slots * min(share, 1)))
        return Layout(
            settings, replace(shape, n_slots=n_slots, n_cells=shape.n_cells // shape.n_slots * n_slots)
        )

    def _with_less_context(self, layout: Layout) -> Layout:
        settings, shape = layout
        n_caches = 1 if shape.unified else shape.n_slots
        step = SMALLEST_CONTEXT * n_caches
        if (least := max(settings.fitting.min_context * n_caches, step)) >= shape.n_cells:
            return layout
        sizes = range(least, shape.n_cells, step)[::-1]
        layout = _first([Layout(settings, replace(shape, n_cells=n)) for n in sizes], self._fits)
        log.warning(
            "The model's whole context does not fit in memory. Using %d tokens; -c sets another.",
            layout.shape.n_cells,
        )
        return layout

    def _with_less_on_gpu(self, layout: Layout) -> Layout:
        """Moves weights off the GPU.

        Experts go first, from evenly spread layers, so that every GPU is relieved.
        """
        n_layers, placements = self._n_layers, list[Settings]()
        for count in range(1, n_layers + 1) if self._has_experts else ():
            layers = "|".join(str(index * n_layers // count) for index in range(count))
            overrides = (TensorOverride(rf"blk\.({layers}){EXPERTS}", CPU),)
            placements.append(with_values(layout.settings, {"placement.tensor_overrides": overrides}))
        last = placements[-1] if placements else layout.settings
        placements += [
            with_values(last, {"placement.gpu_layers": count}) for count in range(n_layers, -1, -1)
        ]
        layout = _first([Layout(one, layout.shape) for one in placements], self._fits_gpus)
        flags = [f"-ot '{pattern}={CPU}'" for pattern, _ in layout.settings.placement.tensor_overrides]
        flags += (
            []
            if layout.settings.placement.gpu_layers is None
            else [f"-ngl {layout.settings.placement.gpu_layers}"]
        )
        log.warning("The model does not fit on the GPU, so it runs as with %s", " ".join(flags))
        return layout

    def _fits(self, layout: Layout) -> bool:
        return (
            self._fits_gpus(layout) and self._needs(layout)[CPU] <= (1 - _HOST_MARGIN) * self._room.free[CPU]
        )

    def _fits_gpus(self, layout: Layout) -> bool:
        margins, needs = layout.settings.fitting.margins_mib, self._needs(layout)
        return all(
            not needs[gpu]
            or needs[gpu] + (margins[min(index, len(margins) - 1)] << 20) <= self._room.free[gpu]
            for index, gpu in enumerate(device for device in self._room.free if device != CPU)
        )

    def _needs(self, layout: Layout) -> dict[str, int]:
        sizes = self._measure(layout)
        needs = {device: sum(sizes.get(device, {}).values()) for device in self._room.free}
        needs[CPU] -= sizes[CPU]["weights"] if self._room.maps_weights else 0
        return needs

    def _refusal(self, device: str, layout: Layout) -> str:
        levers = "-c, -np, -ub or --spec-draft-n-max" + ("" if device == CPU else ", or -ngl")
        return (
            f"{device} has {self._room.free[device] >> 20} MiB free, and these settings need "
            f"{describe_bytes(self._measure(layout)[device])}. Lower {levers}, or use -ctk q8_0 -ctv q8_0; "
            "--fit off tries it anyway"
        )


def _first(options: Sequence[T], fits: Callable[[T], bool]) -> T:
    """Returns the first option that fits, or the last if none does. Those that fit must all come last."""
    return options[bisect_left(options, True, hi=len(options) - 1, key=fits)]
