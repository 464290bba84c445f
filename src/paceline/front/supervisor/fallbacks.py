"""Stepping down: safer settings to fall back to, one after another, while a fault keeps coming back.

`model` is None until a worker has loaded it. Every step that may apply is then taken to.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from paceline.core.events import ModelInfo
from paceline.core.pulse import Stage
from paceline.core.settings import Settings, value_at, with_values

_SHORT, _CONFIDENT, _SMALL_BATCH = 2, 0.9, 128
_IMAGE_BATCH = 256  # Gemma 3's image must fit in one.
_COMMON_TYPES = (None, "f16", "q8_0")
_TYPE_FLAGS = {
    "context.key_type": "-ctk",
    "context.value_type": "-ctv",
    "drafting.key_type": "-ctkd",
    "drafting.value_type": "-ctvd",
}


class Fallback(NamedTuple):
    settings: Settings
    flags: str  # the flags that would make the same change


def _shorter_drafts(settings: Settings, model: ModelInfo | None) -> Fallback:
    if not (settings.drafting.is_enabled and model and model.max_draft_length):
        return Fallback(settings, "")
    longest = min(model.max_draft_length, _SHORT)
    confidence = max(settings.drafting.min_confidence, _CONFIDENT)
    drafting = replace(
        settings.drafting, max_length=longest, tail_max_length=None, min_length=0, min_confidence=confidence
    )
    changed = replace(settings, drafting=drafting)
    return Fallback(changed, f"--spec-draft-n-max {longest} --spec-draft-p-min {confidence:g}")


def _smaller_batch(settings: Settings, model: ModelInfo | None) -> Fallback:
    size = _SMALL_BATCH if model and not model.media_kinds else _IMAGE_BATCH
    is_large = settings.compute.pass_size() > size
    return Fallback(
        with_values(settings, {"compute.batch_size": size}) if is_large else settings,
        f"--batch-size {size}",
    )


def _one_batch_at_a_time(settings: Settings, model: ModelInfo | None) -> Fallback:
    has_several = not model or model.n_slots > 1
    return Fallback(
        with_values(settings, {"compute.continuous_batching": False}) if has_several else settings,
        "--no-cont-batching",
    )


def _no_drafts(settings: Settings, model: ModelInfo | None) -> Fallback:
    drafts = model.max_draft_length if model else settings.drafting.is_enabled
    return Fallback(
        with_values(settings, {"drafting.sources": ()}) if drafts else settings, "--spec-type none"
    )


def _picks_on_the_host(settings: Settings, model: ModelInfo | None) -> Fallback:
    changes = {"compute.picks_on_gpu": False, "drafting.picks_on_gpu": False}
    return Fallback(
        with_values(settings, changes) if not model or len(model.memory) > 1 else settings,
        "--no-backend-sampling --no-spec-draft-backend-sampling",
    )


def _common_caches(settings: Settings, model: ModelInfo | None) -> Fallback:
    rare = {name: "q8_0" for name in _TYPE_FLAGS if value_at(settings, name) not in _COMMON_TYPES}
    return Fallback(with_values(settings, rare), " ".join(f"{_TYPE_FLAGS[name]} q8_0" for name in rare))


def _ggml_kernels(settings: Settings, model: ModelInfo | None) -> Fallback:
    return Fallback(
        settings if model and model.kernels == "ggml" else with_values(settings, {"compute.kernels": "ggml"}),
        "--kernels ggml",
    )


_Change = Callable[[Settings, ModelInfo | None], Fallback]
_USUAL = (_shorter_drafts, _smaller_batch, _one_batch_at_a_time, _no_drafts)
_BY_STAGE: dict[Stage, tuple[_Change, ...]] = {
    Stage.LOAD: (_no_drafts, _smaller_batch),
    Stage.PREFILL: (_smaller_batch, _one_batch_at_a_time, _no_drafts),
    Stage.DRAFT: (_shorter_drafts, _no_drafts, _smaller_batch, _one_batch_at_a_time),
}
_LAST = (_picks_on_the_host, _common_caches, _ggml_kernels)  # the last two change the arithmetic


def next_fallback(settings: Settings, model: ModelInfo | None, failed: Stage) -> Fallback | None:
    fallbacks = (change(settings, model) for change in (*_BY_STAGE.get(failed, _USUAL), *_LAST))
    return next((fallback for fallback in fallbacks if fallback.settings != settings), None)


def safest_to_load(settings: Settings) -> Settings:
    """Returns the settings after every step that a first load can take."""
    while fallback := next_fallback(settings, None, Stage.LOAD):
        settings = fallback.settings
    return settings
