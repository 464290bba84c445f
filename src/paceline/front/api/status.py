"""Routes that describe the server. The front answers them even while the worker is busy or asleep."""

from fastapi import APIRouter, Request, Response

from paceline.core.errors import UnavailableError
from paceline.core.media import NATIVE_MARKER
from paceline.core.requests import Generate
from paceline.core.settings import Routing
from paceline.front.api.errors import Json
from paceline.front.api.generation.shapes import BUILD, generation_settings
from paceline.front.api.pieces import JsonReply
from paceline.front.api.serving import holding, instance_of, router_of
from paceline.front.chat.template import CHATML
from paceline.front.supervisor.instance import Instance, Status
from paceline.front.supervisor.router import STOPPING
from paceline.front.supervisor.supervisor import Supervisor

router = APIRouter()

HEALTH_PATHS = ("/health", "/v1/health")
_SERVER = {"build_info": BUILD, "ui_settings": {}, "cors_proxy_enabled": False}


async def health(request: Request) -> Json:
    """A router is healthy while its models load, but not while a worker has stalled or is being replaced."""
    models = router_of(request)
    if models.is_draining:
        raise UnavailableError(STOPPING)
    if models.only and not models.only.has_model_info:
        raise UnavailableError("Loading model")
    if health_problem := next(
        filter(None, (one.supervisor.health_problem for one in models.instances.values())), None
    ):
        raise UnavailableError(health_problem)
    return {"status": "ok"}


for path in HEALTH_PATHS:
    router.get(path)(health)
    router.head(path, include_in_schema=False)(health)


@router.get("/props")
async def props(request: Request) -> Response:
    models = router_of(request)
    if not (models.only or request.query_params.get("model")):
        return JsonReply(_router_props(models.settings.router))
    async with holding(request, uses_model=False):
        return JsonReply(await _model_props(instance_of(request)))


def _router_props(routing: Routing) -> Json:
    return {
        "role": "router",
        "max_instances": routing.max_models,
        "models_autoload": routing.autoload,
        "model_alias": "paceline",
        "model_path": "none",
        "default_generation_settings": {"params": None, "n_ctx": 0},
        **_SERVER,
    }


async def _model_props(instance: Instance) -> Json:
    supervisor = instance.supervisor
    model, settings = supervisor.model, supervisor.settings
    defaults = generation_settings(Generate((), model.sampling, settings.generation.max_tokens))
    return {
        "default_generation_settings": {"params": defaults, "n_ctx": model.slot_context},
        "total_slots": model.n_slots,
        "model_alias": model.name,
        "model_ftype": model.file_type,
        "model_path": model.path,
        "modalities": {
            "vision": "image" in model.media_kinds,
            "video": False,
            "audio": "audio" in model.media_kinds,
        },
        "media_marker": NATIVE_MARKER if model.media_kinds else "",
        "endpoint_slots": settings.http.slots_route,
        "endpoint_props": False,
        "endpoint_metrics": settings.http.metrics,
        "ui": settings.http.page,
        "chat_template": model.chat_template or CHATML,
        "chat_template_caps": (await supervisor.chats.describe(model)).caps,
        "bos_token": model.bos_text,
        "eos_token": model.eos_text,
        "is_sleeping": instance.status in (Status.SLEEPING, Status.WAKING),
        **_SERVER,
        "paceline": _how_it_runs(supervisor),
    }


def _how_it_runs(supervisor: Supervisor) -> Json:
    model = supervisor.model
    return {
        "kernels": model.kernels,
        "own_kernels": model.own_kernels,
        "exact": model.inexact_because is None,
        "inexact_because": model.inexact_because,
        "drafter": next(iter(model.drafter_modes), None),
        "drafters": model.drafter_modes,
        "copies": model.copies,
        "phrases": model.phrases,
        "draft_max": model.max_draft_length,
        "kv_unified": model.unified_cache,
        "pooling": model.embedder and model.embedder.pooling,
        "stepped_down": " ".join(supervisor.recovery.flags),
        "memory": model.memory,
        "costs": supervisor.costs and supervisor.costs._asdict(),
    }
