"""From settings to an engine that is ready to serve."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from threading import Thread

from paceline.core.cache_folder.contents import remove_orphans
from paceline.core.cache_folder.derived import derived_folder
from paceline.core.clock import Clock
from paceline.core.drafter_names import SHARED_CACHE_HEADS
from paceline.core.errors import ModelError
from paceline.core.events import ModelInfo
from paceline.core.paths import cache_folder
from paceline.core.pulse import Pulse
from paceline.core.requests import Generate
from paceline.core.settings import Drafting, Layout, Settings, value_at
from paceline.models.identity import MappedFiles
from paceline.models.locate import Located, find_files, reopen
from paceline.native.adapters import Adapters
from paceline.native.context import Context
from paceline.native.devices import descriptions
from paceline.native.kernels import flat_kernels
from paceline.native.model import Model
from paceline.native.shape import ContextShape
from paceline.native.vocabulary import Vocabulary
from paceline.worker.drafting.drafter import Drafter
from paceline.worker.drafting.pair import Pair
from paceline.worker.drafting.speculator import Speculator
from paceline.worker.embedding.embedder import Embedder
from paceline.worker.engine.engine import Engine
from paceline.worker.engine.heartbeat import Heartbeat
from paceline.worker.engine.job import Job
from paceline.worker.engine.prompt import check_passes
from paceline.worker.loading.calibration import calibrate, guessed_costs, warm_up
from paceline.worker.loading.cost_file import CostFile
from paceline.worker.loading.description import describe, with_drafting
from paceline.worker.loading.embedders import EmbedderLoader
from paceline.worker.loading.exactness import why_inexact
from paceline.worker.loading.experts import settle_by_measuring
from paceline.worker.loading.footprint import footprint
from paceline.worker.loading.gpu_kernels import use_own_kernels
from paceline.worker.loading.identity import Identity
from paceline.worker.loading.layout import Settled, use_devices
from paceline.worker.loading.lineup import load_drafters
from paceline.worker.loading.projectors import load_projector
from paceline.worker.loading.sizing import usual_max_length
from paceline.worker.loading.weights import Weights
from paceline.worker.media.store import MediaStore
from paceline.worker.planning.acceptance import Acceptance
from paceline.worker.planning.costs import ONE_SLOT, LoadCosts
from paceline.worker.planning.fixed import FixedPlanner
from paceline.worker.planning.limits import DraftPolicy
from paceline.worker.planning.planner import Planner
from paceline.worker.planning.switching import ON_A_CPU, ON_A_GPU
from paceline.worker.prompt_cache.disk.drafters import DrafterParts
from paceline.worker.prompt_cache.disk.tier import DiskTier

log = logging.getLogger(__name__)

_BEARING_ON_COSTS = (
    "drafting.placement",
    "drafting.key_type",
    "drafting.value_type",
    "drafting.batch_size",
    "drafting.window",
    "drafting.vocabulary",
    "compute.numa",
    "loading.metadata",
)


@dataclass(frozen=True)
class LoadedModel:
    engine: Engine
    target: Context
    speculator: Speculator
    cost_file: CostFile
    info: ModelInfo
    embedder: Embedder | None
    media: MediaStore | None
    identity: Identity
    mapped: MappedFiles
    disk: DiskTier

    @property
    def vocabulary(self) -> Vocabulary:
        return self.target.model.vocabulary

    def new_job(self, request_id: int, request: Generate, *, may_shift: bool = False) -> Job:
        """Any thread may call it."""
        job = Job(request_id, request, self.vocabulary, self.info.slot_context, may_shift, self.media)
        check_passes(job.chunks.values(), self.target.rules.max_tokens)
        job.on_disk = self.disk.look_up(job.text, job.resumable(len(job.tokens)))
        return job

    def keep_costs(self) -> None:
        """Call it after each round. The file is written soon after the last answer, and rarely during one."""
        drafter, planner = self.speculator.drafter, self.speculator.planner
        is_as_at_start = not isinstance(drafter, Pair) or drafter.active is drafter.first
        if isinstance(planner, Planner) and is_as_at_start:
            self.cost_file.write(planner.costs, planner.acceptance, 60 if self.engine.has_work else 1)


def load_model(
    settings: Settings,
    resources: ExitStack,
    pulse: Pulse | None = None,
    clock: Clock = time.perf_counter,
    *,
    earlier: Layout | None = None,
    files: Located | None = None,
) -> LoadedModel:
    """Loads a model that generates. What it allocates is freed when `resources` closes.

    `earlier` is the layout that the last worker found for these settings, which is kept if it still fits.
    """
    files = files or find_files(settings)
    try:
        return _load(files, settings, resources, pulse or Pulse(), clock, earlier)
    except (ModelError, OSError):
        reopen(files.paths, settings.drafting)  # If a file went missing meanwhile, this says so.
        raise


def _load(
    found: Located,
    settings: Settings,
    resources: ExitStack,
    pulse: Pulse,
    clock: Clock,
    earlier: Layout | None,
) -> LoadedModel:
    settings, kernels = use_devices(settings)
    log.info("Loading %s", found.target.path)
    identity = Identity.before_loading(found, settings)
    derived = derived_folder(found.target.fingerprint, found.target.path)
    settled = settle_by_measuring(found, settings, earlier, derived, clock)
    layout, files, loading, shape, projector, warnings, _ = settled
    for warning in warnings:
        log.warning("%s", warning)
    flat_kernels().pack_on(shape.batch_threads)
    weights = Weights(loading, resources)
    model = weights.load_target(files, layout.placement)
    own_kernels = use_own_kernels(model.gpus, files.target, settings, derived)
    target = resources.enter_context(closing(_target_context(model, shape, files)))
    adapters = Adapters(model, [adapter.path for adapter in settings.loading.adapters])
    adapters.apply(target, (1.0,) * len(settings.loading.adapters))  # so that costs are measured with them
    one_row_s = warm_up(target)
    heartbeat = Heartbeat(pulse, one_row_s)
    moves_cells = _moves_cells(settings, target)
    inexact_because = "--cache-reuse is given" if moves_cells else why_inexact(files.target, target, kernels)
    # Looking for a model on a network drive that is gone can take any time.
    Thread(target=remove_orphans, args=[cache_folder()], daemon=True).start()
    drafter, drafter_parts = load_drafters(files, settings, target, weights, resources, derived)
    circumstances = _circumstances(settled, settings, target, drafter, kernels), own_kernels
    cost_file = CostFile(derived, circumstances, shape.max_draft_length)
    speculator = _make_speculator(settings.drafting, target, drafter, cost_file, clock)
    media, memory = load_projector(projector, model, resources), footprint(target, drafter_parts)
    identity = identity.as_loaded(cost_file.key + " moved" * moves_cells, files.target, target, projector)
    info = with_drafting(
        describe(found, settings, target, kernels, inexact_because, memory, layout), speculator
    )
    info = replace(
        info,
        own_kernels=own_kernels,
        weights_identity=identity.weights.digest(),
        projector_identity=identity.projector.digest(),
    )
    if media and projector:
        info = replace(info, memory=projector.added_to(memory), media_kinds=media.projector.kinds)
    embedder = None
    if settings.embedding.is_enabled or settings.embedding.reranks:
        loader = EmbedderLoader(files.target, model, shape, settings, adapters, resources)
        embedder = loader.load(info.slot_context, heartbeat, media)
        info = replace(info, embedder=embedder.info)
    if n_bytes := flat_kernels().n_bytes_copied:
        log.info("Packed copies of the weights in main memory take %d MiB more.", n_bytes >> 20)
    for context in (target, *(parts.context for parts in drafter_parts)):
        context.waits = heartbeat
    disk = DiskTier(settings.prompt_cache, identity, derived.name, DrafterParts(drafter), target.forgets)
    resources.callback(disk.close)
    policy = DraftPolicy(settings.drafting, usual_max_length(settings))
    engine = Engine(target, speculator, settings, policy, adapters, heartbeat, clock, disk, media)
    engine.pool.restores.guess_prefill(one_row_s)
    return LoadedModel(
        engine, target, speculator, cost_file, info, embedder, media, identity, weights.mapped, disk
    )


def _make_speculator(
    drafting: Drafting, target: Context, drafter: Drafter, cost_file: CostFile, clock: Clock
) -> Speculator:
    copies = "copies" in drafting.sources and target.shape.max_draft_length > 0
    if drafting.fixed or not (copies or drafter.max_length):
        return Speculator(drafter, FixedPlanner(), clock, copies=copies and not drafter.max_length)
    costs, acceptance = cost_file.read() or (guessed_costs(target.shape.max_draft_length), Acceptance())
    if not cost_file.is_calibrated:
        log.info("Measuring what drafts cost on this machine, once")
        prices = calibrate(target, drafter, clock)
        if prices:
            costs.loads[ONE_SLOT], cost_file.is_calibrated = LoadCosts(prices), True
            cost_file.write(costs, acceptance)
        else:
            log.info("The machine was too busy for that, so costs will be learnt from the first answers.")
    planner = Planner(costs, acceptance, ON_A_GPU if target.traits.records_graphs else ON_A_CPU)
    return Speculator(drafter, planner, clock, copies=copies)


def _target_context(model: Model, shape: ContextShape, files: Located) -> Context:
    """libllama lays a cache out before it finds that a device lacks flash attention.

    A head that shares the cache would then take its values for transposed, and guess wrongly.
    """
    target = Context(model, shape)
    is_shared = files.head and files.head.architecture in SHARED_CACHE_HEADS
    if is_shared and shape.flash_attention == "auto" and not target.has_flash_attention():
        target.close()
        return Context(model, replace(shape, flash_attention="off"))
    return target


def _moves_cells(settings: Settings, target: Context) -> bool:
    if settings.prompt_cache.shortest_move and not target.can_move_cells:
        log.warning("--cache-reuse has no effect, since this model's cache cannot be moved.")
    return bool(settings.prompt_cache.shortest_move) and target.can_move_cells


def _circumstances(
    settled: Settled, settings: Settings, target: Context, drafter: Drafter, kernels: str
) -> tuple[object, ...]:
    """What the cost of a round depends on, besides its load."""
    models = [(file.fingerprint, file.values) for file in (settled.files.target, *settled.files.drafters)]
    return (
        models,
        descriptions(),
        kernels,
        replace(target.shape, n_cells=0),
        (settled.layout.placement, settled.loading.repack),
        [value_at(settings, name) for name in _BEARING_ON_COSTS],
        " ".join(type(one).__name__ for one in drafter.members or [drafter]),
    )
