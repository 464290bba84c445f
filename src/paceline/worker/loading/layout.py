"""Where the weights go and how large the context is, settled before anything is allocated."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from paceline.core.cgroups import available_memory
from paceline.core.events import Footprint
from paceline.core.settings import (
    EXPERTS,
    USUAL_EXPERT_PLAN,
    ExpertPlan,
    Layout,
    Loading,
    Settings,
    TensorOverride,
    value_at,
    with_values,
)
from paceline.models.locate import Located
from paceline.native.devices import CPU, add_rpc_worker, free_bytes, gpus, spread_over_numa
from paceline.native.kernels import flat_kernels
from paceline.native.shape import ContextShape
from paceline.native.unused_gpu import why_unused
from paceline.worker.loading.description import check_flags
from paceline.worker.loading.dry_run import DryRun
from paceline.worker.loading.fitting import Fitter, Layers, Room
from paceline.worker.loading.projectors import ProjectorPlan, layout_with_projector, plan_projector
from paceline.worker.loading.sizing import asked_draft_cap, asked_shape, with_expert_plan
from paceline.worker.loading.weights import allow_packed_copies, load_mode, without_packing_if_short

log = logging.getLogger(__name__)

_PLACEMENT = (
    "placement.gpu_layers",
    "placement.devices",
    "placement.split_mode",
    "placement.tensor_split",
    "placement.main_gpu",
    "placement.tensor_overrides",
    "compute.expert_cache_mib",
    "drafting.placement.gpu_layers",
    "drafting.placement.devices",
    "drafting.placement.tensor_overrides",
)
SMALLEST_EXPERT_CACHE_MIB = 256
_CACHE_SHARE = 0.95  # of the room, since the cache also needs buffers
_NO_ROOM = "No memory is left for the drafter %s. Name it with -md to have room made for it."


class Settled(NamedTuple):
    """What was chosen for some settings. Those are never changed to match."""

    layout: Layout
    files: Located
    loading: Loading
    shape: ContextShape
    projector: ProjectorPlan | None = None
    warnings: Sequence[str] = ()  # of what had to give way
    fits: bool = True


def use_devices(settings: Settings) -> tuple[Settings, str]:
    """Sets the process up for a model. Returns the settings that can apply, and the kernels' name."""
    if settings.compute.numa:
        spread_over_numa(settings.compute.numa)
    for address in settings.compute.rpc_workers:
        add_rpc_worker(address)
    return without_missing_gpus(settings), flat_kernels().choose(settings.compute.kernels)


def without_missing_gpus(settings: Settings) -> Settings:
    if gpus():
        return settings
    wants_none = settings.placement.devices == () or settings.placement.gpu_layers == 0
    if not wants_none and (reason := why_unused()):
        log.warning("%s", reason)
    defaults = {name: value_at(Settings(), name) for name in _PLACEMENT}
    if any(value_at(settings, name) not in (default, 0, ()) for name, default in defaults.items()):
        log.warning("Ignoring the flags for GPU placement: this build of libllama finds no GPU.")
    return with_values(settings, defaults)


def settle(
    files: Located, settings: Settings, earlier: Layout | None, experts: ExpertPlan = USUAL_EXPERT_PLAN
) -> Settled:
    """If the experts are to have a cache, it takes all the room that they would have had on the GPUs."""
    free, free_on_host = free_bytes(settings.placement.devices), available_memory()
    required = files.required_by(settings.drafting)
    loading = without_packing_if_short(required, settings)
    maps_weights = load_mode(files.target, loading, settings.placement) in ("auto", "mmap")
    n_layers, n_experts = (files.target.parameter(name) or 0 for name in ("block_count", "expert_count"))
    with ExitStack() as resources:
        dry_run = DryRun(files, settings, resources, loading)
        check_flags(files, settings, dry_run.model.vocabulary)
        # A model that is split by tensor has one device that stands for them all.
        in_use = {name: free[name] for name in dry_run.model.gpus if name in free} or free
        room = Room(in_use | {CPU: free_on_host}, maps_weights)

        def fitter_for(asked: Settled) -> Fitter:
            def measure(layout: Layout) -> Footprint:
                other = _changed_to(layout, asked, settings)
                memory = dry_run.footprint(other.shape, other.files, layout.placement)
                return asked.projector.added_to(memory) if asked.projector else memory

            return Fitter(settings, measure, room, Layers(n_layers, have_experts=n_experts > 0))

        asked = _as_asked(required, settings, loading, dry_run)
        asked = asked._replace(layout=replace(asked.layout, experts=experts._replace(cache_mib=0)))
        fitter = fitter_for(asked)
        layout = fitter.fit(asked.layout, earlier)
        projector = plan_projector(files.projector, settings, dry_run.model, asked.shape.batch_size)
        if projector:
            seeing = asked._replace(projector=projector)
            with_it = fitter_for(seeing)
            fitted = layout_with_projector(with_it, asked.layout, layout, earlier)
            if fitted:
                fitter, asked, layout = with_it, seeing, fitted
        if experts.cache_mib:
            layout = _with_expert_cache(layout, fitter, settings)
        complaints = fitter.complaints(layout) if settings.fitting.is_enabled else []
        warnings = [*_changes(asked.layout, layout), *(f"{one}. Trying it as it is." for one in complaints)]
        if files.layer_drafter and not asked.files.layer_drafter and layout.max_draft_length:
            whole = asked._replace(files=files)
            with_all = fitter_for(whole)
            if with_all.has_room_for(layout):
                fitter, asked = with_all, whole
            else:
                warnings.append(_NO_ROOM % files.layer_drafter.path)
        allow_packed_copies(settings, fitter.measure(layout)[CPU])
        return _changed_to(layout, asked, settings)._replace(warnings=warnings, fits=not complaints)


def _as_asked(files: Located, settings: Settings, loading: Loading, dry_run: DryRun) -> Settled:
    drafting = settings.drafting
    can_draft = drafting.is_enabled and (files.drafters or "copies" in drafting.sources)
    shape = asked_shape(dry_run.model, settings, asked_draft_cap(settings) if can_draft else 0)
    shape = dry_run.with_possible_drafts(shape)
    layout = Layout(settings.placement, shape.n_slots, shape.n_cells, shape.unified, shape.max_draft_length)
    return Settled(layout, files, loading, shape)


def _with_expert_cache(layout: Layout, fitter: Fitter, settings: Settings) -> Layout:
    """It is left as it is if the cache would be too small to help."""
    cached = layout
    if not settings.placement.tensor_overrides:
        cached = with_values(layout, {"placement.tensor_overrides": (TensorOverride(EXPERTS, CPU),)})
    n_mib = int(_CACHE_SHARE * fitter.spare_on_gpus(cached)) >> 20
    cached = replace(cached, experts=layout.experts._replace(cache_mib=n_mib))
    return cached if n_mib >= SMALLEST_EXPERT_CACHE_MIB and fitter.has_room_for(cached) else layout


def _changed_to(layout: Layout, asked: Settled, settings: Settings) -> Settled:
    cap = layout.max_draft_length
    shape = replace(asked.shape, n_slots=layout.n_slots, n_cells=layout.n_cells, max_draft_length=cap)
    shape = with_expert_plan(shape, settings, layout.experts)
    files = asked.files if cap else replace(asked.files, head=None)
    return asked._replace(layout=layout, files=files, shape=shape)


def _changes(asked: Layout, layout: Layout) -> Iterator[str]:
    if layout.slot_cells < asked.slot_cells:
        yield (
            "The model's whole context does not fit in memory. "
            f"Using {layout.n_cells} tokens; -c sets another."
        )
    if layout.unified and layout.n_slots < asked.n_slots:
        yield f"Memory is short, so it runs as with -np {layout.n_slots}. A shorter -c leaves more slots."
    if (n := layout.max_draft_length) < asked.max_draft_length:
        outcome = f"drafts have at most {n} tokens" if n else "nothing is drafted"
        yield f"Memory is short, so {outcome}. To keep longer drafts, set --spec-draft-n-max or a shorter -c."
    if (placement := layout.placement) != asked.placement:
        flags = [f"-ot '{pattern}={buffers}'" for pattern, buffers in placement.tensor_overrides]
        if placement.gpu_layers is not None:
            flags.append(f"-ngl {placement.gpu_layers}")
        if placement.tensor_split:
            flags.append(f"-ts {','.join(f'{share:g}' for share in placement.tensor_split)}")
        yield f"To fit in the GPUs' memory, the model runs as with {' '.join(flags)}"
