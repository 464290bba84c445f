"""Loading the drafter that goes with a model. `KINDS` has a row for each kind."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import NamedTuple

from paceline.core.drafter_names import SHARED_CACHE_HEADS
from paceline.core.errors import ModelError
from paceline.core.settings import Settings
from paceline.models.files import ModelFile
from paceline.models.layer_drafters import BlockLayout, layers_of
from paceline.models.locate import Located
from paceline.native.context import Context
from paceline.native.model import Model
from paceline.native.passes import Features
from paceline.native.shape import ContextShape
from paceline.native.shortlist import shortlist
from paceline.worker.drafting.device_steps import DeviceSteps
from paceline.worker.drafting.dflash import DFlash, DFlash2
from paceline.worker.drafting.draft_model import DraftModel
from paceline.worker.drafting.drafter import Drafter
from paceline.worker.drafting.eagle import Eagle
from paceline.worker.drafting.own_cache import ChainedHeads, SingleHead
from paceline.worker.drafting.shared_cache import SharedCacheHead
from paceline.worker.drafting.stepwise import StepwiseDrafter
from paceline.worker.drafting.trimming import Trimming, break_even, common_tokens
from paceline.worker.loading.drafter_shapes import DrafterShapes
from paceline.worker.loading.footprint import DrafterParts
from paceline.worker.loading.weights import Weights

log = logging.getLogger(__name__)

_SKETCH_SHARE = 1 / 3  # of the bytes of the rows that it estimates
_SAMPLE_STRIDE = 97  # of the tokens that are compared between two vocabularies


class DrafterLoader:
    """`file` is one of the drafters in `files`. What it allocates is freed when `resources` closes."""

    def __init__(
        self,
        file: ModelFile,
        files: Located,
        settings: Settings,
        target: Context,
        weights: Weights,
        resources: ExitStack,
    ) -> None:
        self.file, self.is_head, self.is_draft_model = file, file is files.head, file is files.draft_model
        self._settings, self._target, self._resources = settings, target, resources
        self._target_file = files.target
        self._shapes, self._max_length = (
            DrafterShapes(settings.drafting, target),
            target.shape.max_draft_length,
        )
        # EAGLE may read hidden rows too, and only on the host.
        self._is_beside_eagle = bool(files.layer_drafter and files.layer_drafter.architecture == "eagle3")
        self.model = target.model if self.is_head and file is files.target else self._load(weights)
        self._kind = next(kind for kind in KINDS if kind.applies(self))
        context = Context(self.model, self._kind.shape(self._shapes), None if self.is_draft_model else target)
        self._context = resources.enter_context(closing(context))
        self.parts = DrafterParts(context, n_layers_read=len(layers_of(file)))

    def dry_run(self) -> DrafterParts:
        """Make all that `load` would keep, and run nothing."""
        self._equip(is_dry_run=True)
        if self._kind.head_reads:
            self._target.outputs.expose(self._kind.head_reads)
            self._target.handle.plan_memory()
        return self.parts

    def load(self) -> Drafter:
        drafter = self._kind.build(self, self._context)
        self._target.outputs.expose(self._target.outputs.features.joined(drafter.reads))
        if self._target.traits.keeps_rows:
            self._use_the_device(self._context)
        if self._kind.head_reads:
            self._target.handle.plan_memory()  # Its hidden rows count in the footprint.
        return drafter

    def draft_model(self, context: Context) -> Drafter:
        self._require_same_vocabulary("the draft model")
        if not (self.model.is_decoder and context.is_causal):
            raise ModelError(f"{self.file.path} is not a model that generates text token by token")
        return DraftModel(context, self._target, self._max_length)

    def eagle(self, context: Context) -> Drafter:
        self._require_same_vocabulary("the drafter")
        return Eagle(context, self._target.model, layers_of(self.file), self._max_length, self._shapes.window)

    def dflash(self, context: Context) -> Drafter:
        self._require_same_vocabulary("the drafter")
        layout = BlockLayout.of(self.file)
        kind = DFlash2 if layout.kind == "dflash2" else DFlash
        return kind(context, layout, self._max_length, self._shapes.window)

    def shared_cache_head(self, context: Context) -> Drafter:
        return self._equipped(SharedCacheHead(context, self._max_length))

    def chained_heads(self, context: Context) -> Drafter:
        return ChainedHeads(context, min(self._max_length, self.model.n_heads), self._shapes.window)

    def single_head(self, context: Context) -> Drafter:
        return self._equipped(SingleHead(context, self._max_length, self._shapes.window))

    def _load(self, weights: Weights) -> Model:
        """A drafter in a file of its own has flags of its own."""
        placement = self._settings.drafting.placement_beside(self._target.model.placement)
        return weights.load_drafter(self.file, placement, is_head=self.is_head)

    def _require_same_vocabulary(self, title: str) -> None:
        ours, theirs = self.model.vocabulary, self._target.model.vocabulary
        for token in range(0, min(ours.size, theirs.size), _SAMPLE_STRIDE):
            if ours.piece(token) != theirs.piece(token) and token not in ours.specials | theirs.specials:
                raise ModelError(
                    f"{title} {self.file.path} has another vocabulary: its token {token} differs"
                )

    def _equipped(self, head: StepwiseDrafter) -> Drafter:
        head.trimming, head.device_steps = self._equip(is_dry_run=False)
        return head

    def _equip(self, *, is_dry_run: bool) -> tuple[Trimming | None, DeviceSteps | None]:
        """A fixed draft is not trimmed, so that its counters depend on it alone."""
        if not self._kind.repeats_one_step:
            return None, None
        drafting, vocabulary = self._settings.drafting, self._target.model.vocabulary
        tokens = common_tokens(vocabulary, 0 if drafting.fixed else drafting.vocabulary)
        trimming = self._trimming(tokens, is_dry_run=is_dry_run) if tokens else None
        n_scored, advances = len(tokens) if trimming else vocabulary.size, self._kind.is_single_head
        return trimming, DeviceSteps.of(self._context, n_scored, advances=advances, is_dry_run=is_dry_run)

    def _trimming(self, tokens: list[int], *, is_dry_run: bool) -> Trimming | None:
        try:
            made = shortlist(self._context, tokens, None if is_dry_run else self.file.tensors)
        except ModelError as error:
            log.log(
                logging.DEBUG if is_dry_run else logging.INFO,
                "The head keeps its whole vocabulary: %s",
                error,
            )
            return None
        self.parts = DrafterParts(self._context, self._resources.enter_context(closing(made)))
        n_vocab = self._target.model.vocabulary.size
        # On the host, a sketch stands in for most of the rows that are kept too.
        share_left_out = 1 - len(tokens) / n_vocab * (_SKETCH_SHARE if made.n_bytes else 1)
        return Trimming(made, tokens, n_vocab, break_even(self._target_file, self.file, share_left_out))

    def _use_the_device(self, context: Context) -> None:
        """Where the device cannot do a thing, the host does the same work."""
        if self.file.architecture == "dflash":
            rows = self._target.share_device_layers(context)
        else:
            can_share = self._kind.is_single_head and not self._is_beside_eagle
            rows = can_share and self._target.share_device_rows(context)
        log.info(
            "On the device: hidden rows %s, the drafter's top-k %s",
            *(["no", "yes"][x] for x in (rows, context.outputs.has_device_top_k)),
        )


class Kind(NamedTuple):
    applies: Callable[[DrafterLoader], bool]
    shape: Callable[[DrafterShapes], ContextShape]
    build: Callable[[DrafterLoader, Context], Drafter]
    head_reads: Features | None = None
    repeats_one_step: bool = False  # Only such a head can be trimmed, and take several steps in a pass.
    is_single_head: bool = False  # Only such a head can read hidden rows on the device.


# The first row that applies is used.
KINDS = (
    Kind(lambda it: it.is_draft_model, DrafterShapes.draft_model, DrafterLoader.draft_model),
    Kind(lambda it: it.file.architecture == "eagle3", DrafterShapes.eagle, DrafterLoader.eagle),
    Kind(lambda it: it.file.architecture == "dflash", DrafterShapes.dflash, DrafterLoader.dflash),
    Kind(
        lambda it: it.file.architecture in SHARED_CACHE_HEADS,
        DrafterShapes.shared_cache_head,
        DrafterLoader.shared_cache_head,
        SharedCacheHead.reads,
        repeats_one_step=True,
    ),
    Kind(
        lambda it: it.model.n_heads > 1,
        DrafterShapes.chained_heads,
        DrafterLoader.chained_heads,
        ChainedHeads.reads,
    ),
    Kind(
        lambda it: True,
        DrafterShapes.single_head,
        DrafterLoader.single_head,
        SingleHead.reads,
        repeats_one_step=True,
        is_single_head=True,
    ),
)
