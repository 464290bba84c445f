"""Routes that describe the server. The front answers them, however busy the worker is."""

from fastapi import APIRouter, Request

from paceline.api.errors import Json
from paceline.api.generation.shapes import BUILD, generation_settings, text_of
from paceline.api.serving import supervisor_of
from paceline.chat.template import template_source
from paceline.core.errors import NotSupportedError
from paceline.core.requests import Generate
from paceline.supervisor.ticket import Ticket

router = APIRouter()


@router.api_route("/health", methods=["GET", "HEAD"])
@router.api_route("/v1/health", methods=["GET", "HEAD"])
async def health(request: Request) -> Json:
    _ = supervisor_of(request).model  # 503 until it is loaded
    return {"status": "ok"}


@router.get("/props")
async def props(request: Request) -> Json:
    supervisor = supervisor_of(request)
    model, settings = supervisor.model, supervisor.settings
    defaults = generation_settings(Generate((), model.sampling, settings.max_tokens))
    return {
        "default_generation_settings": {"params": defaults, "n_ctx": model.slot_context},
        "total_slots": model.n_slots,
        "model_alias": model.name,
        "model_ftype": model.file_type,
        "model_path": model.path,
        "modalities": {"vision": False, "audio": False},
        "endpoint_slots": settings.slots_route,
        "endpoint_props": False,
        "endpoint_metrics": settings.metrics,
        "chat_template": template_source(model),
        "bos_token": model.bos_text,
        "eos_token": model.eos_text,
        "build_info": BUILD,
        "is_sleeping": False,
        "paceline": {
            "kernels": model.kernels,
            "exact": model.inexact_because is None,
            "inexact_because": model.inexact_because,
            "drafter": model.drafter_mode,
            "copies": model.copies,
            "draft_max": model.draft_max,
            "kv_unified": model.unified_cache,
        },
    }


@router.get("/v1/models")
@router.get("/models")
async def models(request: Request) -> Json:
    """`data` is OpenAI's list, and `models` is Ollama's."""
    supervisor = supervisor_of(request)
    model = supervisor.model
    meta = {
        "vocab_type": model.vocab_type,
        "n_vocab": model.n_vocab,
        "n_ctx": model.slot_context,
        "n_ctx_train": model.trained_context,
        "n_embd": model.width,
        "n_params": model.n_parameters,
        "size": model.size_bytes,
        "ftype": model.file_type,
    }
    entry = {"id": model.name, "aliases": [model.name], "tags": [], "object": "model", "meta": meta}
    return {
        "object": "list",
        "data": [entry | {"created": int(supervisor.totals.started), "owned_by": "paceline"}],
        "models": [
            {"name": model.name, "model": model.name, "type": "model", "capabilities": ["completion"]}
        ],
    }


@router.get("/slots")
async def slots(request: Request) -> list[Json]:
    supervisor = supervisor_of(request)
    if not supervisor.settings.slots_route:
        raise NotSupportedError("this server was started with --no-slots")
    model = supervisor.model
    busy = {t.admission.slot: t for t in supervisor.tickets.values() if t.admission and t.has_slot}
    common = {"n_ctx": model.slot_context, "speculative": model.draft_max > 0}
    return [
        {
            "id": slot,
            **common,
            "is_processing": slot in busy,
            **(_progress(busy[slot]) if slot in busy else {}),
        }
        for slot in range(model.n_slots)
    ]


def _progress(ticket: Ticket) -> Json:
    assert ticket.admission and isinstance(ticket.request, Generate)
    limit, n_generated = ticket.request.max_tokens, len(ticket.tokens)
    next_token = {
        "has_next_token": True,
        "has_new_line": "\n" in text_of(ticket.tokens),
        "n_remain": -1 if limit is None else limit - n_generated,
        "n_decoded": n_generated,
    }
    return {
        "id_task": ticket.id,
        "n_prompt_tokens": ticket.admission.n_prompt,
        "n_prompt_tokens_cache": ticket.admission.n_cached,
        "params": generation_settings(ticket.request),
        "next_token": [next_token],
        "plan": ticket.plan
        and {
            "draft_length": ticket.plan.length,
            "reason": ticket.plan.reason.name.lower(),
            "why": ticket.plan.reason.value,
        },
    }
