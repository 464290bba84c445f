"""Loading the drafter that goes with a model."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from paceline.core.errors import ComputeError, ModelError
from paceline.core.settings import Settings
from paceline.drafting.draft_model import DraftModel
from paceline.drafting.drafter import N_CANDIDATES, Drafter
from paceline.drafting.own_cache import ChainedHeads, SingleHead
from paceline.drafting.shared_cache import SharedCacheHead
from paceline.drafting.trimmed import TrimmedHead
from paceline.engine.sizing import SMALLEST_CONTEXT
from paceline.engine.weights import load_model
from paceline.models.files import SHARED_CACHE_HEADS, ModelFile
from paceline.models.trimming import common_tokens, embeddings_of, trimmed_head
from paceline.native.context import Context
from paceline.native.embeddings import Embeddings
from paceline.native.passes import Entry, Floats, Ids
from paceline.native.shape import ContextShape

log = logging.getLogger(__name__)

_HEAD_BATCH = 128  # one block gains little from more, and its buffers grow with it
_WORTH_TRIMMING = 0.9  # a trimmed head's step, as a share of the full one's
_SAMPLE_STRIDE = 97  # of the tokens that are compared between two vocabularies


class DrafterLoader:
    def __init__(self, settings: Settings, target: Context, resources: ExitStack, *, on_gpu: bool) -> None:
        self._settings, self._target, self._resources, self._on_gpu = settings, target, resources, on_gpu
        self._placement = replace(settings, gpu_layers=settings.head_gpu_layers)  # for a file of its own
        self._max_steps = target.shape.max_draft
        self._shape = replace(
            target.shape,
            max_draft=1,
            key_type=settings.head_key_type or settings.key_type,
            value_type=settings.head_value_type or settings.value_type,
        )

    def draft_model(self, file: ModelFile) -> Drafter:
        model = load_model(file, self._placement, self._resources, with_head=False)
        ours, theirs = model.vocabulary, self._target.model.vocabulary
        for token in range(0, min(ours.size, theirs.size), _SAMPLE_STRIDE):
            if ours.piece(token) != theirs.piece(token) and not (
                ours.is_special(token) or theirs.is_special(token)
            ):
                raise ModelError(
                    f"the draft model {file.path} has another vocabulary: its token {token} differs"
                )
        n_slots, n_cells = self._shape.n_slots, self._target.n_cells
        if deepest := self._settings.draft_max_depth:
            n_cells = min(n_cells, n_slots * (deepest + self._max_steps))
        # Unified, so that slots with unequal backlogs share a pass. An idle slot may be one token ahead.
        shape = replace(
            self._shape, n_cells=max(n_cells + n_slots, SMALLEST_CONTEXT), unified=True, max_draft=0
        )
        context = self._resources.enter_context(closing(Context(model, shape)))
        if not (model.is_decoder and context.is_causal):
            raise ModelError(f"{file.path} is not a model that generates text token by token")
        self._use_the_device(context)
        return DraftModel(context, self._target, self._max_steps)

    def head(self, file: ModelFile, *, built_in: bool) -> Drafter:
        target, resources = self._target, self._resources
        model = target.model if built_in else load_model(file, self._placement, resources, with_head=True)
        if file.architecture in SHARED_CACHE_HEADS:
            context = resources.enter_context(closing(Context(model, target.shape, target)))
            shared = SharedCacheHead(context, target, self._max_steps)
            self._use_the_device(context)
            return shared
        window, shape = self._window(unified=model.n_heads == 1)
        context = resources.enter_context(closing(Context(model, shape, target)))
        if model.n_heads > 1:
            chained = ChainedHeads(context, target, min(self._max_steps, model.n_heads), window)
            self._use_the_device(context)
            return chained
        head: SingleHead
        if trimmed := self._trim(file, context, self._settings if built_in else self._placement):
            head = TrimmedHead(context, *trimmed, target, self._max_steps, window)
        else:
            head = SingleHead(context, target, self._max_steps, window)
        for one in {context, head.context}:
            self._use_the_device(one, for_rows=True)
        return head

    def _window(self, *, unified: bool) -> tuple[int, ContextShape]:
        """A unified cache lets slots with unequal backlogs share a pass."""
        settings, target, n_slots = self._settings, self._target, self._shape.n_slots
        window = min(n for n in (settings.draft_window, settings.draft_max_depth, target.slot_cells) if n)
        batch_size = min(target.shape.batch_size, max(_HEAD_BATCH, n_slots, self._max_steps + 2))
        # An idle slot may hold one entry more than the target does.
        most = target.n_cells + n_slots if unified else target.slot_cells * n_slots
        n_cells = min(most, n_slots * (window + batch_size + self._max_steps))
        return window, replace(self._shape, n_cells=n_cells, unified=unified, batch_size=batch_size)

    def _trim(self, file: ModelFile, full: Context, placement: Settings) -> tuple[Context, Ids] | None:
        """A fixed draft uses the full head, so that its counters depend on the request alone."""
        wanted = 0 if self._settings.draft_fixed else self._settings.draft_vocabulary
        if (tokens := common_tokens(file, self._target.model.vocabulary, wanted)) is None:
            return None
        with ExitStack() as trial:
            try:
                model = load_model(trimmed_head(file, tokens), placement, trial, with_head=True)
                embeddings = trial.enter_context(closing(Embeddings(embeddings_of(file))))
                trimmed = trial.enter_context(closing(Context(model, full.shape, self._target, embeddings)))
                _check_trimmed(full, trimmed, tokens, must_be_faster=wanted is None)
            except (OSError, ModelError, ComputeError) as error:
                log.info("The head keeps its whole vocabulary: %s", error)
                return None
            self._resources.push(trial.pop_all())
        return trimmed, tokens

    def _use_the_device(self, head: Context, *, for_rows: bool = False) -> None:
        """Where it cannot be done, the host does the same work."""
        if self._on_gpu:
            picks = head.keep_best(N_CANDIDATES)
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
