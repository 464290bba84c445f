"""From settings to an engine that is ready to serve."""

import logging
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import psutil

from paceline.core.errors import ModelError, UsageError
from paceline.core.events import ModelInfo
from paceline.core.requests import Sampling
from paceline.core.settings import Settings
from paceline.drafting.drafter import Drafter, NoDrafter
from paceline.drafting.own_cache import ChainedHeads, SingleHead
from paceline.drafting.shared_cache import SharedCacheHead
from paceline.engine.engine import Engine
from paceline.engine.exactness import why_inexact
from paceline.engine.sizing import choose_shape
from paceline.models.files import SHARED_CACHE_HEADS, ModelFile
from paceline.models.locate import Located, locate
from paceline.native.context import Context
from paceline.native.devices import gpus
from paceline.native.kernels import GGML, flat_kernels
from paceline.native.model import Model
from paceline.planning.cutoff import Cutoff

log = logging.getLogger(__name__)

_PACKING_GROWTH = 1.03  # Q4_K grows the most

# Sampling defaults that a GGUF file may carry, under `general.sampling`.
_FILE_SAMPLING = {
    "temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p",
    "penalty_last_n": "repeat_last_n", "penalty_repeat": "repeat_penalty",
}  # fmt: skip


@dataclass(frozen=True)
class Loaded:
    engine: Engine
    target: Context
    drafter: Drafter
    info: ModelInfo


def load(settings: Settings, resources: ExitStack) -> Loaded:
    """What it allocates is freed when `resources` closes."""
    files = locate(settings)
    on_gpu = bool(gpus(settings.devices))
    wants_ggml = settings.kernels == "auto" and (on_gpu or not _fits_when_packed(files))
    kernels = flat_kernels().choose(GGML if wants_ggml else settings.kernels)

    log.info("Loading %s", files.target.path)
    model = resources.enter_context(closing(_load_model(files.target, settings, files.head is files.target)))
    for token, _ in settings.sampling.get("logit_bias", ()):
        if token >= model.vocabulary.size:
            raise UsageError(
                f"--logit-bias names token {token}, and the model's last is {model.vocabulary.size - 1}"
            )
    shape = choose_shape(model, settings, settings.draft_max if files.head else 0, on_gpu=on_gpu)
    target = resources.enter_context(closing(Context(model, shape)))
    if not (model.is_decoder and target.is_causal):
        raise ModelError(f"{files.target.path} is not a model that generates text token by token")
    inexact_because = why_inexact(files.target, target, kernels, on_gpu=on_gpu)
    drafter = _load_drafter(files, settings, target, resources)
    engine = Engine(target, drafter, continuous_batching=settings.continuous_batching)
    return Loaded(
        engine, target, drafter, _describe(files, settings, target, drafter, kernels, inexact_because)
    )


def _fits_when_packed(files: Located) -> bool:
    """Packed weights are a copy in memory, which a model that only fits when mapped cannot afford."""
    distinct = {file.path: file for file in (files.target, files.head) if file}
    sizes = [tensor.size_bytes for file in distinct.values() for tensor in file.tensors.values()]
    # The largest is held once more while it is read, and again if it is a tied embedding.
    needed, free = _PACKING_GROWTH * sum(sizes) + 2 * max(sizes, default=0), psutil.virtual_memory().available
    if needed > free:
        log.warning(
            "Packing this model needs %.1f GB and %.1f GB is free, so it is mapped, and uses ggml's kernels.",
            *(needed / 1e9, free / 1e9),
        )
    return needed <= free


def _load_model(file: ModelFile, settings: Settings, with_head: bool) -> Model:
    if settings.load_mode == "auto" and any(map(flat_kernels().packs, file.tensors.values())):
        settings = replace(settings, load_mode="none")  # a mapped file would stay resident beside its copy
    return Model(file.path, settings, with_head=with_head)


def _load_drafter(files: Located, settings: Settings, target: Context, resources: ExitStack) -> Drafter:
    if settings.spec_type == "none" or settings.draft_max == 0:
        reason = "drafting is switched off"
    elif not files.head:
        reason = "the model has no MTP head, and there is no mtp-*.gguf beside it that fits"
    elif not target.max_rollback:
        reason = f"libllama cannot roll back the recurrent state of {files.target.architecture} models"
    else:
        try:
            return _load_head(files.head, files.head is files.target, settings, target, resources)
        except ModelError as error:
            if settings.head:
                raise
            reason = f"its head is not usable: {error}"
    log.log(
        logging.WARNING if settings.spec_type == "draft-mtp" else logging.INFO,
        "Decoding plainly: %s.",
        reason,
    )
    return NoDrafter()


def _load_head(
    file: ModelFile, built_in: bool, settings: Settings, target: Context, resources: ExitStack
) -> Drafter:
    model = target.model
    if not built_in:
        placement = replace(settings, gpu_layers=settings.head_gpu_layers)
        model = resources.enter_context(closing(_load_model(file, placement, with_head=True)))
    shape = replace(
        target.shape,
        key_type=settings.head_key_type or settings.key_type,
        value_type=settings.head_value_type or settings.value_type,
    )
    kind: type[SharedCacheHead | ChainedHeads | SingleHead]
    if file.architecture in SHARED_CACHE_HEADS:
        kind, shape = SharedCacheHead, target.shape
    elif model.n_heads > 1:
        n_cells, max_draft = target.slot_cells * shape.n_slots, min(shape.max_draft, model.n_heads)
        kind, shape = ChainedHeads, replace(shape, n_cells=n_cells, unified=False, max_draft=max_draft)
    else:
        # Unified, so that slots with unequal backlogs share a pass. An idle slot may hold one
        # entry more than the target does.
        kind, shape = SingleHead, replace(shape, n_cells=target.n_cells + shape.n_slots, unified=True)
    context = resources.enter_context(closing(Context(model, shape, target)))
    return kind(
        context, target, Cutoff(settings.draft_fixed, settings.draft_min, settings.draft_min_confidence)
    )


def _describe(
    files: Located,
    settings: Settings,
    target: Context,
    drafter: Drafter,
    kernels: str,
    inexact_because: str | None,
) -> ModelInfo:
    model, values = target.model, files.target.values
    from_file = {
        name: round(values[key], 6)
        for suffix, name in _FILE_SAMPLING.items()
        if isinstance(values.get(key := f"general.sampling.{suffix}"), int | float)
    }
    return ModelInfo(
        name=files.name,
        path=str(files.target.path),
        file_type=model.file_type,
        size_bytes=model.size_bytes,
        n_parameters=model.n_parameters,
        n_vocab=model.vocabulary.size,
        vocab_type=model.vocabulary.kind,
        width=model.width,
        trained_context=model.trained_context,
        chat_template=values.get("tokenizer.chat_template"),
        bos_text=model.vocabulary.bos_text,
        eos_text=model.vocabulary.eos_text,
        adds_bos=model.vocabulary.adds_bos,
        sampling=Sampling(**{**from_file, **settings.sampling}),
        n_slots=target.shape.n_slots,
        slot_context=min(target.slot_cells, model.trained_context),
        unified_cache=target.shape.unified,
        head_mode=drafter.mode,
        draft_max=drafter.max_length,
        kernels=kernels,
        inexact_because=inexact_because,
    )
