"""Loading the drafter that goes with a model. `KINDS` has a row for each kind."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paceline.core.errors import ComputeError, ModelError
from paceline.core.settings import Settings
from paceline.drafting.draft_model import DraftModel
from paceline.drafting.drafter import Drafter
from paceline.drafting.own_cache import ChainedHeads, SingleHead
from paceline.drafting.shared_cache import SharedCacheHead
from paceline.drafting.trimmed import TrimmedHead
from paceline.loading.drafter_shapes import DrafterShapes
from paceline.loading.weights import Weights
from paceline.models.files import SHARED_CACHE_HEADS, ModelFile
from paceline.models.locate import Located
from paceline.models.trimming import common_tokens, embeddings_of, trimmed_head
from paceline.native.context import Context
from paceline.native.embeddings import Embeddings
from paceline.native.model import Model
from paceline.native.passes import Entry, Floats, Ids, on_host
from paceline.native.shape import ContextShape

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
        self._settings, self._target, self._weights, self._resources = settings, target, weights, resources
        self._shapes, self._max_length = (
            DrafterShapes(settings.drafting, target),
            target.shape.max_draft_length,
        )
        self._is_built_in = self.is_head and file is files.target
        self.model = target.model if self._is_built_in else self._load(file, weights)
        self._kind = next(kind for kind in KINDS if kind.applies(self))
        self.contexts = [self._open(self.model, self._kind.shape(self._shapes))]  # all that the drafter keeps

    def dry_run(self) -> None:
        """Make every context that `load` would keep, and run nothing in them."""
        if (tokens := self._common_tokens()) is not None:
            with suppress(OSError):
                model = self._load(trimmed_head(self.file, tokens), self._weights)
                self.contexts.append(self._open(model, self.contexts[0].shape))

    def load(self) -> Drafter:
        drafter = self._kind.build(self, self.contexts[0])
        self._target.outputs.expose(drafter.reads)
        for context in self.contexts if self._target.model.gpus else ():
            self._use_the_device(context)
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

    def single_head(self, full: Context) -> Drafter:
        if (tokens := self._common_tokens()) is not None and (trimmed := self._trim(full, tokens)):
            return TrimmedHead(full, trimmed, tokens, self._max_length, self._shapes.window)
        return SingleHead(full, self._max_length, self._shapes.window)

    def _load(self, file: ModelFile, weights: Weights) -> Model:
        """A built-in head's trimmed copy goes where the target is. A file of its own has flags of its own."""
        loading, placement = self._settings.loading, self._settings.placement
        if not self._is_built_in:
            loading, placement = (
                replace(loading, metadata={}),
                self._settings.drafting.placement_beside(placement),
            )
        return weights.load(file, loading, placement, with_head=self.is_head, use="drafter")

    def _open(self, model: Model, shape: ContextShape) -> Context:
        return self._resources.enter_context(
            closing(Context(model, shape, self._target if self.is_head else None))
        )

    def _common_tokens(self) -> Ids | None:
        """A fixed draft uses the full head, so that its counters depend on the request alone."""
        drafting = self._settings.drafting
        count = drafting.vocabulary if self._kind.is_single_head and not drafting.fixed else 0
        return common_tokens(self.file, self._target.model.vocabulary, count)

    def _trim(self, full: Context, tokens: Ids) -> Context | None:
        with ExitStack() as attempt:
            try:
                model = self._load(trimmed_head(self.file, tokens), Weights(attempt))
                embeddings = attempt.enter_context(closing(Embeddings(embeddings_of(self.file))))
                trimmed = attempt.enter_context(closing(Context(model, full.shape, self._target, embeddings)))
                expected, logits = _some_logits(full), _some_logits(trimmed)
                if not np.abs(logits - expected[tokens]).max() < 0.02 * np.ptp(expected):
                    raise ModelError("trimmed, it gives other logits")
            except (OSError, ModelError, ComputeError) as error:
                log.info("The head keeps its whole vocabulary: %s", error)
                return None
            self._resources.push(attempt.pop_all())
        self.contexts.append(trimmed)
        return trimmed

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


def _some_logits(head: Context) -> Floats:
    row = np.sin(np.arange(head.model.width, dtype=np.float32))
    logits = on_host(head.forward([Entry(0, 0, [100, 200], 1, [row, -row])])[0].logits[0]).copy()
    head.truncate(0, 0)
    return logits
