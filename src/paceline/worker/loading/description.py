"""What the front is told of a loaded model."""

import logging
from dataclasses import replace

from paceline.core.errors import RequestError, UsageError
from paceline.core.events import Footprint, ModelInfo, Origin
from paceline.core.requests import Sampling
from paceline.core.settings import ChatSettings, Layout, Settings
from paceline.models.locate import Located
from paceline.native.chat_templates import apply_template, template_names
from paceline.native.context import Context
from paceline.native.vocabulary import Vocabulary
from paceline.worker.drafting.speculator import Speculator
from paceline.worker.loading.sizing import longest_context
from paceline.worker.sampling.grammar import compile_grammar

log = logging.getLogger(__name__)

# Sampling defaults that a GGUF file may carry, under `general.sampling`.
_FILE_SAMPLING = {
    "temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p",
    "penalty_last_n": "repeat_last_n", "penalty_repeat": "repeat_penalty",
}  # fmt: skip


def check_flags(files: Located, settings: Settings, vocabulary: Vocabulary) -> None:
    """Refuses the flags that would start a healthy server, and then fail every request."""
    for token, _ in settings.generation.sampling.get("logit_bias", ()):
        if token >= vocabulary.size:
            raise UsageError(
                f"--logit-bias names token {token}, and the model's last is {vocabulary.size - 1}"
            )
    _is_built_in(settings.chat.template or files.target.values.get("tokenizer.chat_template"), settings.chat)
    if grammar := settings.generation.grammar:
        try:
            compile_grammar(grammar, vocabulary, (), after_reasoning=False)
        except RequestError as error:
            flag = "--json-schema" if grammar.kind == "json_schema" else "--grammar"
            raise UsageError(f"{flag} or {flag}-file: {error}") from None


def describe(
    files: Located,
    settings: Settings,
    target: Context,
    kernels: str,
    inexact_because: str | None,
    memory: Footprint,
    layout: Layout,
) -> ModelInfo:
    model, values = target.model, {**files.target.values, **settings.loading.metadata}
    if not (model.vocabulary.ends or files.target.is_encoder):
        log.warning("The model has no token that ends an answer.")
    template = settings.chat.template or values.get("tokenizer.chat_template")
    from_file = {
        name: round(values[key], 6)
        for suffix, name in _FILE_SAMPLING.items()
        if isinstance(values.get(key := f"general.sampling.{suffix}"), int | float)
    }
    return ModelInfo(
        name=files.name,
        path=str(files.target.path),
        files=files.paths,
        file_type=model.file_type,
        size_bytes=model.size_bytes,
        n_parameters=model.n_parameters,
        n_vocab=model.vocabulary.size,
        vocab_type=model.vocabulary.kind,
        width=model.width,
        trained_context=model.trained_context,
        chat_template=template,
        has_built_in_template=_is_built_in(template, settings.chat),
        bos_text=model.vocabulary.bos_text,
        eos_text=model.vocabulary.eos_text,
        adds_bos=model.vocabulary.adds_bos,
        sampling=Sampling(**{**from_file, **settings.generation.sampling}),
        n_slots=target.shape.n_slots,
        slot_context=min(target.slot_cells, longest_context(model, settings)),
        unified_cache=target.shape.unified,
        kernels=kernels,
        inexact_because=inexact_because,
        memory=memory,
        layout=layout,
        infill_tokens=model.vocabulary.infill_tokens,
    )


def with_drafting(info: ModelInfo, speculator: Speculator) -> ModelInfo:
    members = sorted(speculator.drafter.members, key=lambda one: bool(one.reads.layers))
    longest = max((one.max_length for one in members), default=0)
    return replace(
        info,
        drafter_modes=tuple(one.mode for one in members if one.mode),
        copies=speculator.copies,
        phrases=speculator.drafter.origin is Origin.PHRASE,
        max_draft_length=info.layout.max_draft_length if speculator.copies else longest,
    )


def _is_built_in(template: str | None, chat: ChatSettings) -> bool:
    if template in template_names():
        return True
    if chat.template and "{" not in chat.template:
        raise UsageError(f"--chat-template needs Jinja source, or one of {', '.join(template_names())}")
    if not chat.jinja and apply_template(template or "chatml", [("user", "")], opens=True) is None:
        raise UsageError("--no-jinja cannot be used: libllama has no template like this one")
    return not chat.jinja
