"""Loading the drafter that goes with a model. `KINDS` has a row for each kind."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import NamedTuple

from paceline.core.errors import ModelError
from paceline.core.settings import Settings
from paceline.drafting.draft_model import DraftModel
from paceline.drafting.drafter import Drafter
from paceline.drafting.own_cache import ChainedHeads, SingleHead
from paceline.drafting.shared_cache import SharedCacheHead
from paceline.drafting.trimmed import TrimmedHead, common_tokens
from paceline.loading.drafter_shapes import DrafterShapes
from paceline.loading.footprint import DrafterParts
from paceline.loading.weights import Weights
from paceline.models.files import SHARED_CACHE_HEADS
from paceline.models.locate import Located
from paceline.native.context import Context
from paceline.native.model import Model
from paceline.native.shape import ContextShape
from paceline.native.shortlist import shortlist

log = logging.getLogger(__name__)

_SAMPLE_STRIDE = 97  # of the tokens that are compared between two vocabularies


class DrafterLoader:
    """`files` must have a head or a draft model. What it allocates is freed when `resources` closes."""

    def __init__(
        self, files: Located, settings: Settings, target: Context, weights: Weights, resources: ExitStack
    ) -> None:
        file = files.draft_model or files.head
        assert file, "there is nothing to draft with"
        self.file, self.is_head = file, not files.draft_model
        self._settings, self._target, self._resources = settings, target, resources
        self._shapes, self._max_length = (
            DrafterShapes(settings.drafting, target),
            target.shape.max_draft_length,
        )
        self._is_built_in = self.is_head and file is files.target
        self.model = target.model if self._is_built_in else self._load(weights)
        self._kind = next(kind for kind in KINDS if kind.applies(self))
        context = Context(self.model, self._kind.shape(self._shapes), target if self.is_head else None)
        self._context = resources.enter_context(closing(context))
        self.parts = DrafterParts(context)

    def dry_run(self) -> DrafterParts:
        """Make all that `load` would keep, and run nothing."""
        with suppress(ModelError):
            self._trim(is_dry_run=True)
        return self.parts

    def load(self) -> Drafter:
        drafter = self._kind.build(self, self._context)
        self._target.outputs.expose(drafter.reads)
        if self._target.model.gpus:
            self._use_the_device(self._context)
        return drafter

    def draft_model(self, context: Context) -> Drafter:
        ours, theirs, path = self.model.vocabulary, self._target.model.vocabulary, self.file.path
        for token in range(0, min(ours.size, theirs.size), _SAMPLE_STRIDE):
            if ours.piece(token) != theirs.piece(token) and token not in ours.specials | theirs.specials:
                raise ModelError(f"the draft model {path} has another vocabulary: its token {token} differs")
        if not (self.model.is_decoder and context.is_causal):
            raise ModelError(f"{path} is not a model that generates text token by token")
        return DraftModel(context, self._target, self._max_length)

    def shared_cache_head(self, context: Context) -> Drafter:
        return SharedCacheHead(context, self._max_length)

    def chained_heads(self, context: Context) -> Drafter:
        return ChainedHeads(context, min(self._max_length, self.model.n_heads), self._shapes.window)

    def single_head(self, context: Context) -> Drafter:
        try:
            tokens = self._trim(is_dry_run=False)
        except ModelError as error:
            log.info("The head keeps its whole vocabulary: %s", error)
        if self.parts.shortlist:
            return TrimmedHead(context, self.parts.shortlist, tokens, self._max_length, self._shapes.window)
        return SingleHead(context, self._max_length, self._shapes.window)

    def _load(self, weights: Weights) -> Model:
        """A drafter in a file of its own has flags of its own."""
        loading = replace(self._settings.loading, metadata={})
        placement = self._settings.drafting.placement_beside(self._settings.placement)
        return weights.load(self.file, loading, placement, with_head=self.is_head, use="drafter")

    def _trim(self, *, is_dry_run: bool) -> list[int]:
        """Returns the tokens that are kept. A fixed draft has all, so its counters depend on it alone."""
        drafting = self._settings.drafting
        count = drafting.vocabulary if self._kind.is_single_head and not drafting.fixed else 0
        if tokens := common_tokens(self._target.model.vocabulary, count):
            made = shortlist(self._context, tokens, None if is_dry_run else self.file.tensors)
            self.parts = DrafterParts(self._context, self._resources.enter_context(closing(made)))
        return tokens

    def _use_the_device(self, context: Context) -> None:
        """Where the device cannot do a thing, the host does the same work."""
        rows = self._kind.is_single_head and self._target.share_device_rows(context)
        log.info(
            "On the device: hidden rows %s, the drafter's top-k %s",
            *(["no", "yes"][x] for x in (rows, context.outputs.has_device_top_k)),
        )


class Kind(NamedTuple):
    applies: Callable[[DrafterLoader], bool]
    shape: Callable[[DrafterShapes], ContextShape]
    build: Callable[[DrafterLoader, Context], Drafter]
    is_single_head: bool = False  # only such a head can be trimmed, and read hidden rows on the device


# The first row that applies is used.
KINDS = (
    Kind(lambda it: not it.is_head, DrafterShapes.draft_model, DrafterLoader.draft_model),
    Kind(
        lambda it: it.file.architecture in SHARED_CACHE_HEADS,
        DrafterShapes.shared_cache_head,
        DrafterLoader.shared_cache_head,
    ),
    Kind(lambda it: it.model.n_heads > 1, DrafterShapes.chained_heads, DrafterLoader.chained_heads),
    Kind(lambda it: True, DrafterShapes.single_head, DrafterLoader.single_head, is_single_head=True),
)
