"""From settings to an engine that is ready to serve."""

import logging
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from paceline.core.errors import ModelError, UsageError
from paceline.core.events import ModelInfo
from paceline.core.pulse import Pulse
from paceline.core.settings import DRAFTERS, Drafting, Settings, value_at
from paceline.drafting.drafter import Drafter, NoDrafter
from paceline.drafting.speculator import Speculator
from paceline.engine.engine import Engine
from paceline.engine.heartbeat import Heartbeat
from paceline.loading.calibration import calibrate, warm_up
from paceline.loading.cost_file import CostFile
from paceline.loading.description import describe
from paceline.loading.drafters import DrafterLoader
from paceline.loading.exactness import why_inexact
from paceline.loading.footprint import footprint
from paceline.loading.layout import PLACEMENT, settle, without_missing_gpus
from paceline.loading.weights import Weights, fits_when_packed
from paceline.models.locate import Located, locate
from paceline.native.adapters import Adapters
from paceline.native.context import Context
from paceline.native.devices import add_rpc_worker, descriptions, gpus, spread_over_numa
from paceline.native.kernels import GGML, flat_kernels
from paceline.planning.planner import Planner

log = logging.getLogger(__name__)

_ALSO_BEARING_ON_COSTS = (
    "drafting.key_type",
    "drafting.value_type",
    "drafting.batch_size",
    "drafting.window",
    "drafting.vocabulary",
    "loading.repack",
    "compute.numa",
    "loading.metadata",
)


@dataclass(frozen=True)
class Loaded:
    engine: Engine
    target: Context
    speculator: Speculator
    cost_file: CostFile
    info: ModelInfo

    def keep_costs(self) -> None:
        if planner := self.speculator.planner:
            self.cost_file.keep_current(planner.costs)


def load(settings: Settings, resources: ExitStack, pulse: Pulse | None = None) -> Loaded:
    """What it allocates is freed when `resources` closes."""
    files = locate(settings.source, settings.drafting)
    if settings.compute.numa:
        spread_over_numa(settings.compute.numa)
    for address in settings.compute.rpc_workers:
        add_rpc_worker(address)
    settings = without_missing_gpus(settings)
    on_gpu = bool(gpus(settings.placement.devices))
    kernels = _choose_kernels(files, settings, on_gpu=on_gpu)
    log.info("Loading %s", files.target.path)
    settings, shape, rules, snapshot_share = settle(files, settings, on_gpu=on_gpu)
    weights = Weights(resources)
    model = weights.load(
        files.target, settings.loading, settings.placement, with_head=files.head is files.target
    )
    target = resources.enter_context(closing(Context(model, shape)))
    adapters = Adapters(target, [adapter.path for adapter in settings.loading.adapters])
    one_row_s = warm_up(target)
    inexact_because = why_inexact(files.target, target, kernels, on_gpu=on_gpu)
    loader = DrafterLoader(settings, target, weights, resources)
    drafter = _load_drafter(files, settings.drafting, target, loader)
    cost_file = CostFile(
        _circumstances(files, settings, target, drafter, kernels), target.shape.max_draft_length
    )
    speculator = _make_speculator(settings.drafting, target, drafter, cost_file)
    memory = footprint(target, loader.contexts, snapshot_share)
    info = describe(files, settings, target, speculator, kernels, inexact_because, memory)
    return Loaded(
        Engine(target, speculator, settings, rules, adapters, Heartbeat(pulse or Pulse(), one_row_s)),
        target,
        speculator,
        cost_file,
        info,
    )


def _choose_kernels(files: Located, settings: Settings, *, on_gpu: bool) -> str:
    if not settings.loading.repack and settings.compute.kernels not in ("auto", GGML):
        raise UsageError(
            f"--kernels {settings.compute.kernels} needs repacked weights, which --no-repack forbids"
        )
    wants_ggml = settings.compute.kernels == "auto" and (
        on_gpu or not (settings.loading.repack and fits_when_packed(files))
    )
    return flat_kernels().choose(GGML if wants_ggml else settings.compute.kernels)


def _load_drafter(files: Located, drafting: Drafting, target: Context, loader: DrafterLoader) -> Drafter:
    if not drafting.is_enabled:
        log.info("Decoding plainly: drafting is switched off.")
        return NoDrafter()
    if (files.head or files.draft_model) and not target.shape.max_draft_length:
        return NoDrafter()
    if files.draft_model:
        return loader.draft_model(files.draft_model)
    if files.head:
        try:
            return loader.head(files.head, built_in=files.head is files.target)
        except ModelError as error:
            if drafting.path:
                raise
            reason = f"the model's head is not usable: {error}"
    elif "head" in drafting.sources:
        reason = "the model has no MTP head, and there is no mtp-*.gguf beside it that fits"
    elif "model" in drafting.sources:
        reason = "-md names no draft model"
    else:
        return NoDrafter()
    copies = "copies" in drafting.sources and target.shape.max_draft_length
    log.log(
        logging.INFO if drafting.sources == DRAFTERS else logging.WARNING,
        "%s: %s.",
        *("Drafting only by copying" if copies else "Decoding plainly", reason),
    )
    return NoDrafter()


def _make_speculator(
    drafting: Drafting, target: Context, drafter: Drafter, cost_file: CostFile
) -> Speculator:
    copies = "copies" in drafting.sources and target.shape.max_draft_length > 0
    if drafting.fixed or not (copies or drafter.max_steps):
        return Speculator(drafter, None, copies=copies and not drafter.max_steps)
    if not (costs := cost_file.read()):
        log.info("Measuring what drafts cost on this machine, once")
        costs = calibrate(target, drafter)
        cost_file.keep_current(costs)
    return Speculator(drafter, Planner(costs), copies=copies)


def _circumstances(
    files: Located, settings: Settings, target: Context, drafter: Drafter, kernels: str
) -> tuple[object, ...]:
    """What the cost of a round depends on, besides its load."""
    models = [file.identity for file in (files.target, files.head, files.draft_model) if file]
    placement = [value_at(settings, name) for name in PLACEMENT + _ALSO_BEARING_ON_COSTS]
    return (
        models,
        descriptions(),
        kernels,
        replace(target.shape, n_cells=0),
        placement,
        type(drafter).__name__,
    )
