"""Where the weights go and how large the context is, settled before anything is allocated."""

import logging
from contextlib import ExitStack
from typing import NamedTuple

import psutil

from paceline.core.events import Footprint
from paceline.core.settings import Settings, value_at, with_values
from paceline.loading.dry_run import DryRun
from paceline.loading.fitting import Fitter, Layout, Room
from paceline.loading.sizing import asked_shape, draft_policy
from paceline.loading.weights import load_mode
from paceline.models.locate import Located
from paceline.native.devices import CPU, free_bytes, gpus
from paceline.native.shape import ContextShape
from paceline.planning.limits import DraftPolicy

log = logging.getLogger(__name__)

PLACEMENT = (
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


class Settled(NamedTuple):
    settings: Settings
    shape: ContextShape
    policy: DraftPolicy
    snapshot_share: float  # the share of the target's cache that holds rollback snapshots


def without_missing_gpus(settings: Settings) -> Settings:
    if gpus():
        return settings
    defaults = {name: value_at(Settings(), name) for name in PLACEMENT}
    if any(value_at(settings, name) not in (default, 0, ()) for name, default in defaults.items()):
        log.warning("Ignoring the flags for GPU placement: this build of libllama finds no GPU.")
    return with_values(settings, defaults)


def settle(files: Located, settings: Settings, *, on_gpu: bool) -> Settled:
    free = free_bytes(settings.placement.devices) | {CPU: psutil.virtual_memory().available}
    with ExitStack() as resources:
        dry_run, known = DryRun(files, settings, resources), list[tuple[Layout, Footprint]]()

        def measure(layout: Layout) -> Footprint:
            if not (sizes := next((sizes for other, sizes in known if other == layout), None)):
                with ExitStack() as others:
                    same = layout.settings == settings
                    sizes = (dry_run if same else DryRun(files, layout.settings, others)).footprint(
                        layout.shape
                    )
                known.append((layout, sizes))
            return sizes

        can_draft = settings.drafting.is_enabled and (
            files.head or files.draft_model or "copies" in settings.drafting.sources
        )
        policy = draft_policy(dry_run, settings) if can_draft else None
        shape = asked_shape(
            dry_run.model, settings, policy.max_length_at_any_depth if policy else 0, on_gpu=on_gpu
        )
        room = Room(free, maps_weights=load_mode(files.target, settings.loading) in ("auto", "mmap"))
        n_layers, n_experts = (files.target.parameter(name) or 0 for name in ("block_count", "expert_count"))
        layout = Fitter(measure, room, n_layers, has_experts=n_experts > 0).fit(Layout(settings, shape))
        return Settled(
            *layout, policy or DraftPolicy(settings.drafting, 0), dry_run.snapshot_share(layout.shape)
        )
