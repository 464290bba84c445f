"""The embedder of a model that also generates, and loading an encoder, which has nothing else."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple

from paceline.core.events import EmbedderInfo, ModelInfo
from paceline.core.pulse import Pulse
from paceline.core.settings import POOLINGS, Layout, Settings, with_values
from paceline.models.files import ModelFile
from paceline.models.identity import MappedFiles
from paceline.models.locate import Located
from paceline.native.adapters import Adapters
from paceline.native.context import Context
from paceline.native.model import Model
from paceline.native.shape import ContextShape
from paceline.native.vocabulary import Vocabulary
from paceline.worker.embedding.contexts import Contexts
from paceline.worker.embedding.embedder import Embedder
from paceline.worker.engine.heartbeat import Heartbeat
from paceline.worker.loading.calibration import warm_up
from paceline.worker.loading.description import describe
from paceline.worker.loading.exactness import why_inexact
from paceline.worker.loading.footprint import footprint
from paceline.worker.loading.layout import use_devices
from paceline.worker.loading.sizing import asked_shape, longest_context
from paceline.worker.loading.weights import Weights
from paceline.worker.media.store import MediaStore

log = logging.getLogger(__name__)


class LoadedEncoder(NamedTuple):
    embedder: Embedder
    vocabulary: Vocabulary
    info: ModelInfo
    mapped: MappedFiles


class EmbedderLoader:
    """What it allocates is freed when `resources` closes. `shape` has the flags' sizes."""

    def __init__(
        self,
        file: ModelFile,
        model: Model,
        shape: ContextShape,
        settings: Settings,
        adapters: Adapters,
        resources: ExitStack,
    ) -> None:
        self._pooling, self._file, self._width = _pooling(file, settings), file, model.width
        shape = replace(shape, max_draft_length=0, device_top_k=0, prefill_size=0, expert_cache_mib=0)
        shape = replace(shape, embeds="scores" if self._pooling == "rank" else "rows")
        contexts = Contexts(model, shape, adapters, is_causal=not file.is_encoder)
        self.contexts = resources.enter_context(closing(contexts))

    def load(self, longest_input: int, heartbeat: Heartbeat, media: MediaStore | None = None) -> Embedder:
        template = self._file.values.get("tokenizer.chat_template.rerank")
        info = EmbedderInfo(self._pooling, longest_input, self._width, template, _why_no_scores(self._file))
        return Embedder(self.contexts, info, heartbeat, media)


def load_encoder(files: Located, settings: Settings, resources: ExitStack, pulse: Pulse) -> LoadedEncoder:
    """It needs no flag, and is not fitted to memory: beside its weights it takes only a pass's buffers."""
    settings, kernels = use_devices(settings)
    log.info("Loading %s", files.target.path)
    weights = Weights(settings.loading, resources)
    model = weights.load_target(files, settings.placement)
    longest = min(settings.context.size or model.trained_context, longest_context(model, settings))
    shape = asked_shape(model, with_values(settings, {"context.size": None}), max_draft_length=0)
    adapters = Adapters(model, [adapter.path for adapter in settings.loading.adapters])
    loader = EmbedderLoader(files.target, model, shape, settings, adapters, resources)
    context: Context = loader.contexts.with_room_for(1, tuple(one.scale for one in settings.loading.adapters))
    embedder = loader.load(longest, Heartbeat(pulse, one_row_s=warm_up(context)))
    layout = Layout(settings.placement, 1, longest, unified=False, max_draft_length=0)
    inexact_because, memory = why_inexact(files.target, context, kernels), footprint(context, [])
    info = describe(files, settings, context, kernels, inexact_because, memory, layout)
    info = replace(info, generates=False, embedder=embedder.info, n_slots=1, slot_context=longest)
    return LoadedEncoder(embedder, model.vocabulary, info, weights.mapped)


def _pooling(file: ModelFile, settings: Settings) -> str:
    """The flags decide, and then the file."""
    problem, own = _why_no_scores(file), file.parameter("pooling_type")
    asked = "rank" if settings.embedding.reranks else settings.embedding.pooling
    if asked == "rank" and problem:
        log.warning("Not reranking: %s %s.", file.path.name, problem)
    choices = asked, POOLINGS[own] if own in range(len(POOLINGS)) else None, "rank", "none"
    return next(one for one in choices if one and not (problem and one == "rank"))


def _why_no_scores(file: ModelFile) -> str | None:
    """Completes "the file ...", if it cannot rerank. libllama would just skip what is missing."""
    pooler, classifier = file.tensors.get("cls.weight"), file.tensors.get("cls.output.weight")
    if pooler and not classifier and pooler.shape[1] == 1:  # Jina's files have their classifier there.
        pooler, classifier = None, pooler
    if not classifier:
        return "has no classifier"
    if "bert" in file.architecture and not pooler:
        return "lacks the pooler that its classifier reads, which its conversion to GGUF has dropped"
    if file.is_encoder and classifier.shape[1] > 1:
        return f"has a classifier for {classifier.shape[1]} labels, and no score of relevance"
    return None
