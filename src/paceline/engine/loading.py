"""From settings to an engine that is ready to serve."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace

from paceline.core.errors import ModelError, UsageError
from paceline.core.events import ModelInfo
from paceline.core.requests import Sampling
from paceline.core.settings import DRAFTERS, Settings
from paceline.drafting.drafter import Drafter, NoDrafter
from paceline.drafting.speculator import Speculator
from paceline.engine.calibration import calibrate
from paceline.engine.cost_file import CostFile
from paceline.engine.drafters import DrafterLoader
from paceline.engine.engine import Engine
from paceline.engine.exactness import why_inexact
from paceline.engine.sizing import choose_shape, longest_draft
from paceline.engine.weights import fits_when_packed, load_model
from paceline.models.locate import Located, locate
from paceline.native.context import Context
from paceline.native.devices import descriptions, gpus
from paceline.native.kernels import GGML, flat_kernels
from paceline.native.model import Model
from paceline.planning.limits import Rules
from paceline.planning.planner import Planner

log = logging.getLogger(__name__)

_PLACEMENT = (
    "gpu_layers", "devices", "split_mode", "tensor_split", "main_gpu",
    "head_gpu_layers", "head_key_type", "head_value_type", "draft_window", "draft_vocabulary",
)  # fmt: skip
# Sampling defaults that a GGUF file may carry, under `general.sampling`.
_FILE_SAMPLING = {
    "temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p",
    "penalty_last_n": "repeat_last_n", "penalty_repeat": "repeat_penalty",
}  # fmt: skip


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


def load(settings: Settings, resources: ExitStack) -> Loaded:
    """What it allocates is freed when `resources` closes."""
    files = locate(settings)
    on_gpu = bool(gpus(settings.devices))
    wants_ggml = settings.kernels == "auto" and (on_gpu or not fits_when_packed(files))
    kernels = flat_kernels().choose(GGML if wants_ggml else settings.kernels)

    log.info("Loading %s", files.target.path)
    model = load_model(files.target, settings, resources, with_head=files.head is files.target)
    for token, _ in settings.sampling.get("logit_bias", ()):
        if token >= model.vocabulary.size:
            raise UsageError(
                f"--logit-bias names token {token}, and the model's last is {model.vocabulary.size - 1}"
            )
    can_draft = settings.may_draft and (files.head or files.draft_model or "copies" in settings.drafters)
    rules = Rules(settings, longest_draft(model, settings) if can_draft else 0)
    if can_draft and settings.draft_min > rules.capacity:
        log.warning(
            "--spec-draft-n-min is above the longest draft, %d, so nothing is drafted.", rules.capacity
        )
    target = _make_target(model, settings, rules.capacity if can_draft else 0, on_gpu=on_gpu)
    resources.callback(target.close)
    if not (model.is_decoder and target.is_causal):
        raise ModelError(f"{files.target.path} is not a model that generates text token by token")
    inexact_because = why_inexact(files.target, target, kernels, on_gpu=on_gpu)

    drafter = _load_drafter(
        files, settings, target, DrafterLoader(settings, target, resources, on_gpu=on_gpu)
    )
    cost_file = CostFile(_circumstances(files, settings, target, drafter, kernels), target.shape.max_draft)
    speculator = _make_speculator(settings, target, drafter, cost_file)
    engine = Engine(target, speculator, rules)
    info = _describe(files, settings, target, speculator, kernels, inexact_because)
    return Loaded(engine, target, speculator, cost_file, info)


def _make_target(model: Model, settings: Settings, max_draft: int, *, on_gpu: bool) -> Context:
    target = Context(model, choose_shape(model, settings, max_draft, on_gpu=on_gpu))
    if target.max_rollback == max_draft:
        return target
    log.warning("Decoding plainly: libllama cannot roll back this model's recurrent state.")
    target.close()
    return Context(model, choose_shape(model, settings, 0, on_gpu=on_gpu))


def _load_drafter(files: Located, settings: Settings, target: Context, loader: DrafterLoader) -> Drafter:
    if not settings.may_draft:
        log.info("Decoding plainly: drafting is switched off.")
        return NoDrafter()
    if (files.head or files.draft_model) and not target.shape.max_draft:
        return NoDrafter()
    if files.draft_model:
        return loader.draft_model(files.draft_model)
    if files.head:
        try:
            return loader.head(files.head, built_in=files.head is files.target)
        except ModelError as error:
            if settings.head:
                raise
            reason = f"the model's head is not usable: {error}"
    elif "head" in settings.drafters:
        reason = "the model has no MTP head, and there is no mtp-*.gguf beside it that fits"
    elif "model" in settings.drafters:
        reason = "-md names no draft model"
    else:
        return NoDrafter()
    copies = "copies" in settings.drafters and target.shape.max_draft
    log.log(
        logging.INFO if settings.drafters == DRAFTERS else logging.WARNING,
        "%s: %s.",
        *("Drafting only by copying" if copies else "Decoding plainly", reason),
    )
    return NoDrafter()


def _make_speculator(
    settings: Settings, target: Context, drafter: Drafter, cost_file: CostFile
) -> Speculator:
    copies = "copies" in settings.drafters and target.shape.max_draft > 0
    if settings.draft_fixed or not (copies or drafter.max_steps):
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
    placement = [getattr(settings, name) for name in _PLACEMENT]
    return (
        models,
        descriptions(),
        kernels,
        replace(target.shape, n_cells=0),
        placement,
        type(drafter).__name__,
    )


def _describe(
    files: Located,
    settings: Settings,
    target: Context,
    speculator: Speculator,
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
        drafter_mode=speculator.drafter.mode,
        copies=speculator.copies,
        draft_max=target.shape.max_draft if speculator.copies else speculator.drafter.max_steps,
        kernels=kernels,
        inexact_because=inexact_because,
    )
