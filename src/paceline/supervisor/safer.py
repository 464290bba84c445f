"""Safer settings, to try one after another while a fault keeps coming back."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from paceline.core.events import ModelInfo
from paceline.core.pulse import Stage
from paceline.core.settings import Settings

_SHORT, _CONFIDENT, _SMALL_BATCH = 2, 0.9, 128
_COMMON_TYPES = (None, "f16", "q8_0")
_TYPE_FLAGS = {"key_type": "-ctk", "value_type": "-ctv", "head_key_type": "-ctkd", "head_value_type": "-ctvd"}


class Step(NamedTuple):
    settings: Settings
    flags: str  # that would give the same


def _shorter_drafts(settings: Settings, model: ModelInfo) -> Step:
    if not (settings.may_draft and model.draft_max):
        return Step(settings, "")
    longest, confidence = min(model.draft_max, _SHORT), max(settings.draft_min_confidence, _CONFIDENT)
    changed = replace(
        settings, draft_max=longest, tail_max=None, draft_min=0, draft_min_confidence=confidence
    )
    return Step(changed, f"--spec-draft-n-max {longest} --spec-draft-p-min {confidence:g}")


def _smaller_batch(settings: Settings, model: ModelInfo) -> Step:
    is_large = min(settings.batch_size, settings.micro_batch_size) > _SMALL_BATCH
    return Step(
        replace(settings, batch_size=_SMALL_BATCH) if is_large else settings, f"--batch-size {_SMALL_BATCH}"
    )


def _one_batch_at_a_time(settings: Settings, model: ModelInfo) -> Step:
    return Step(
        replace(settings, continuous_batching=False) if model.n_slots > 1 else settings, "--no-cont-batching"
    )


def _no_drafts(settings: Settings, model: ModelInfo) -> Step:
    return Step(replace(settings, drafters=()) if model.draft_max else settings, "--spec-type none")


def _common_caches(settings: Settings, model: ModelInfo) -> Step:
    rare: dict[str, Any] = {
        name: "q8_0" for name in _TYPE_FLAGS if getattr(settings, name) not in _COMMON_TYPES
    }
    return Step(replace(settings, **rare), " ".join(f"{_TYPE_FLAGS[name]} q8_0" for name in rare))


def _ggml_kernels(settings: Settings, model: ModelInfo) -> Step:
    return Step(settings if model.kernels == "ggml" else replace(settings, kernels="ggml"), "--kernels ggml")


_Change = Callable[[Settings, ModelInfo], Step]
_USUAL = (_shorter_drafts, _smaller_batch, _one_batch_at_a_time, _no_drafts)
_BY_STAGE: dict[Stage, tuple[_Change, ...]] = {
    Stage.LOAD: (_no_drafts, _smaller_batch),
    Stage.PREFILL: (_smaller_batch, _one_batch_at_a_time, _no_drafts),
    Stage.DRAFT: (_shorter_drafts, _no_drafts, _smaller_batch, _one_batch_at_a_time),
}
_LAST = (_common_caches, _ggml_kernels)  # they change the arithmetic, and so the answers


def next_step(settings: Settings, model: ModelInfo, failed: Stage) -> Step | None:
    steps = (change(settings, model) for change in (*_BY_STAGE.get(failed, _USUAL), *_LAST))
    return next((step for step in steps if step.settings != settings), None)
