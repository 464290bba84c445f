"""Loading the drafter that goes with a model."""

import logging
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import numpy as np

from paceline.core.errors import ComputeError, ModelError
from paceline.core.settings import Settings
from paceline.drafting.draft_model import DraftModel
from paceline.drafting.drafter import N_CANDIDATES, Drafter
from paceline.drafting.own_cache import ChainedHeads, SingleHead
from paceline.drafting.shared_cache import SharedCacheHead
from paceline.drafting.trimmed import TrimmedHead
from paceline.loading.weights import Weights
from paceline.models.files import SHARED_CACHE_HEADS, ModelFile
from paceline.models.locate import Located
from paceline.models.trimming import common_tokens, embeddings_of, trimmed_head
from paceline.native.context import Context
from paceline.native.devices import gpus
from paceline.native.embeddings import Embeddings
from paceline.native.model import Model
from paceline.native.passes import Entry, Floats, Ids
from paceline.native.shape import SMALLEST_CONTEXT, ContextShape

log = logging.getLogger(__name__)

_HEAD_BATCH = 128  # one block gains little from more, and its buffers grow with it
_WORTH_TRIMMING = 0.9  # a trimmed head's step, as a share of the full one's
_SAMPLE_STRIDE = 97  # of the tokens that are compared between two vocabularies


class DrafterLoader:
    def __init__(self, settings: Settings, target: Context, weights: Weights, resources: ExitStack) -> None:
        self._settings, self._target, self._weights, self._resources = settings, target, weights, resources
        self.contexts: list[Context] = []  # those that the drafter keeps
        # These two are for a file of the drafter's own.
        self._loading = replace(settings.loading, metadata={})
        self._placement = settings.drafting.placement_beside(settings.placement)
        self._max_steps = target.shape.max_draft_length
        self._shape = replace(
            target.shape,
            max_draft_length=1,
            key_type=settings.drafting.key_type or settings.context.key_type,
            value_type=settings.drafting.value_type or settings.context.value_type,
            expert_cache_mib=0,
        )

    def dry_run(self, files: Located) -> None:
        """Makes the contexts, and runs nothing in them."""
        if self._max_steps and files.draft_model:
            self._open_draft_model(files.draft_model)
        elif self._max_steps and files.head:
            built_in = files.head is files.target
            full = self._open_head(files.head, built_in)
            if (tokens := self._common_tokens(files.head, full)) is not None:
                with suppress(OSError):
                    self._open(
                        self._trimmed_model(files.head, tokens, built_in, self._weights),
                        full.shape,
                        self._target,
                    )

    def draft_model(self, file: ModelFile) -> Drafter:
        context = self._open_draft_model(file)
        ours, theirs = context.model.vocabulary, self._target.model.vocabulary
        for token in range(0, min(ours.size, theirs.size), _SAMPLE_STRIDE):
            if ours.piece(token) != theirs.piece(token) and token not in ours.specials | theirs.specials:
                raise ModelError(
                    f"the draft model {file.path} has another vocabulary: its token {token} differs"
                )
        if not (context.model.is_decoder and context.is_causal):
            raise ModelError(f"{file.path} is not a model that generates text token by token")
        self._use_the_device(context)
        return DraftModel(context, self._target, self._max_steps)

    def head(self, file: ModelFile, *, built_in: bool) -> Drafter:
        target, context = self._target, self._open_head(file, built_in)
        head: Drafter
        if file.architecture in SHARED_CACHE_HEADS:
            head = SharedCacheHead(context, target, self._max_steps)
        elif (n_heads := context.model.n_heads) > 1:
            head = ChainedHeads(context, target, min(self._max_steps, n_heads), self._window)
        elif trimmed := self._trim(file, context, built_in):
            head = TrimmedHead(context, *trimmed, target, self._max_steps, self._window)
        else:
            head = SingleHead(context, target, self._max_steps, self._window)
        for one in self.contexts:
            self._use_the_device(one, for_rows=isinstance(head, SingleHead))
        return head

    @property
    def _window(self) -> int:
        limits = self._settings.drafting.window, self._settings.drafting.max_depth, self._target.slot_cells
        return min(filter(None, limits))

    def _open(self, model: Model, shape: ContextShape, target: Context | None = None) -> Context:
        self.contexts.append(self._resources.enter_context(closing(Context(model, shape, target))))
        return self.contexts[-1]

    def _open_draft_model(self, file: ModelFile) -> Context:
        """Unified, so that slots with unequal backlogs share a pass. An idle slot may be one token ahead."""
        n_slots, n_cells = self._shape.n_slots, self._target.n_cells
        if deepest := self._settings.drafting.max_depth:
            n_cells = min(n_cells, n_slots * (deepest + self._max_steps))
        shape = replace(
            self._shape,
            n_cells=max(n_cells + n_slots, SMALLEST_CONTEXT),
            unified=True,
            max_draft_length=0,
            batch_size=self._batch_size(self._shape.batch_size),
            rope=(),
        )
        return self._open(
            self._weights.load(file, self._loading, self._placement, with_head=False, use="drafter"), shape
        )

    def _open_head(self, file: ModelFile, built_in: bool) -> Context:
        """A unified cache lets slots with unequal backlogs share a pass."""
        target, n_slots = self._target, self._shape.n_slots
        model = (
            target.model
            if built_in
            else self._weights.load(file, self._loading, self._placement, with_head=True, use="drafter")
        )
        if file.architecture in SHARED_CACHE_HEADS:
            return self._open(model, replace(target.shape, expert_cache_mib=0), target)
        unified, batch_size = model.n_heads == 1, self._batch_size(_HEAD_BATCH)
        # An idle slot may hold one entry more than the target does.
        most = target.n_cells + n_slots if unified else target.slot_cells * n_slots
        n_cells = min(most, n_slots * (self._window + batch_size + self._max_steps))
        return self._open(
            model, replace(self._shape, n_cells=n_cells, unified=unified, batch_size=batch_size), target
        )

    def _batch_size(self, default: int) -> int:
        wanted = self._settings.drafting.batch_size or default
        return min(self._shape.batch_size, max(wanted, self._shape.n_slots, self._max_steps + 2))

    def _common_tokens(self, file: ModelFile, full: Context) -> Ids | None:
        """A fixed draft uses the full head, so that its counters depend on the request alone."""
        wanted = (
            0
            if self._settings.drafting.fixed or full.model.n_heads > 1
            else self._settings.drafting.vocabulary
        )
        return common_tokens(file, self._target.model.vocabulary, wanted)

    def _trimmed_model(self, file: ModelFile, tokens: Ids, built_in: bool, weights: Weights) -> Model:
        loading = self._settings.loading if built_in else self._loading
        placement = self._settings.placement if built_in else self._placement
        return weights.load(trimmed_head(file, tokens), loading, placement, with_head=True, use="drafter")

    def _trim(self, file: ModelFile, full: Context, built_in: bool) -> tuple[Context, Ids] | None:
        if (tokens := self._common_tokens(file, full)) is None:
            return None
        with ExitStack() as trial:
            try:
                model = self._trimmed_model(file, tokens, built_in, Weights(trial))
                embeddings = trial.enter_context(closing(Embeddings(embeddings_of(file))))
                trimmed = trial.enter_context(closing(Context(model, full.shape, self._target, embeddings)))
                _check_trimmed(
                    full, trimmed, tokens, must_be_faster=self._settings.drafting.vocabulary is None
                )
            except (OSError, ModelError, ComputeError) as error:
                log.info("The head keeps its whole vocabulary: %s", error)
                return None
            self._resources.push(trial.pop_all())
        self.contexts.append(trimmed)
        return trimmed, tokens

    def _use_the_device(self, head: Context, *, for_rows: bool = False) -> None:
        """Where it cannot be done, the host does the same work."""
        if gpus(self._settings.placement.devices):
            picks = self._settings.drafting.picks_on_gpu and head.keep_best(N_CANDIDATES)
            rows = for_rows and self._target.share_device_rows(head)
            log.info(
                "On the device: hidden rows %s, the drafter's top-k %s",
                *(["no", "yes"][x] for x in (rows, picks)),
            )


def _check_trimmed(full: Context, trimmed: Context, tokens: Ids, *, must_be_faster: bool) -> None:
    trials = [(_trial_step(full), _trial_step(trimmed)) for _ in range(5)]
    (expected, _), (logits, _) = trials[0]
    if not np.abs(logits - expected[tokens]).max() < 0.02 * np.ptp(expected):
        raise ModelError("trimmed, it gives other logits")
    full_s, trimmed_s = (min(seconds for _, seconds in side) for side in zip(*trials, strict=True))
    if must_be_faster and trimmed_s > _WORTH_TRIMMING * full_s:
        raise ModelError("trimmed, it is no faster")


def _trial_step(head: Context) -> tuple[Floats, float]:
    row, started = np.sin(np.arange(head.model.width, dtype=np.float32)), time.perf_counter()
    logits = head.forward([Entry(0, 0, [100, 200], 1, [row, -row])])[0].logits[0]
    seconds = time.perf_counter() - started
    head.truncate(0, 0)
    return logits.copy(), seconds
