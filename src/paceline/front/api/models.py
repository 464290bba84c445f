"""Listing the models, following their status, and loading and unloading them."""

import json
from collections.abc import AsyncIterator

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from paceline.core.errors import NotSupportedError, RequestError
from paceline.front.api.errors import Json, refusal
from paceline.front.api.serving import ModelBody, holding, router_of, while_connected
from paceline.front.supervisor.instance import Instance, Status
from paceline.front.supervisor.router import Change, Router

router = APIRouter()
management = APIRouter()  # a server with one model lacks these routes

_SUCCESS = {"success": True}


@router.get("/v1/models")
@router.get("/models")
async def list_models(request: Request) -> Json:
    models = router_of(request)
    if only := models.only:
        async with holding(request, uses_model=False):
            return {"object": "list", "data": [_entry(only)], "models": [_ollama_entry(only)]}
    if request.query_params.get("reload"):
        await models.reload()
    return {
        "object": "list",
        "data": [_entry(instance) | _router_fields(instance) for instance in models.listed()],
    }


@router.get("/models/sse")
async def follow_models(request: Request) -> Response:
    events = (f"data: {json.dumps(event)}\n\n" async for event in _events(router_of(request)))
    return StreamingResponse(events, headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})


@management.post("/models/load", response_model=None)
async def load_model(request: Request) -> Json | Response:
    models, name = router_of(request), (await ModelBody.read(request)).model
    if not (instance := models.find(name)):
        return refusal(404, models.why_not_found(name))
    if instance.status is not Status.UNLOADED:
        raise RequestError("model is already running")
    await while_connected(request, models.load(instance))
    return _SUCCESS


@management.post("/models/unload")
async def unload_model(request: Request) -> Json:
    models, name = router_of(request), (await ModelBody.read(request)).model
    if not (instance := models.find(name)):
        raise RequestError(models.why_not_found(name))
    if instance.status is Status.UNLOADED:
        raise RequestError("model is not running")
    await models.unload(instance)
    return _SUCCESS


@management.api_route("/models", methods=["POST", "DELETE"], include_in_schema=False)
async def change_cache() -> None:
    raise NotSupportedError(
        "downloading and deleting are not supported: name the model in a preset with 'hf'"
    )


async def _events(models: Router) -> AsyncIterator[Json]:
    with models.watching() as watcher:
        if only := models.only:  # a client that comes late still learns where the load stands
            yield _status_event(Change(only, only.status, failed=False))
        while (change := await watcher.get()) != "stopped":
            if change == "reloaded":
                yield {"model": "*", "event": "models_reload"}
                continue
            event = _status_event(change)
            if change.status is Status.LOADING and not only:
                yield event | {"event": "model_status"}
            yield event


def _status_event(change: Change) -> Json:
    data: Json = {"status": _status_name(change.status)}
    if change.status is Status.UNLOADED:
        data["exit_code"] = int(change.failed)
    if change.status is Status.LOADED:
        data["info"] = _entry(change.instance)
    return {"model": _name(change.instance), "event": "status_change", "data": data}


def _status_name(status: Status) -> str:
    return "loading" if status is Status.WAKING else status.name.lower()


def _name(instance: Instance) -> str:
    return instance.supervisor.model.name if instance.has_model_info else instance.listing.name


def _entry(instance: Instance) -> Json:
    """Returns the model's entry in OpenAI's format, with the fields that llama-server adds."""
    supervisor, name = instance.supervisor, _name(instance)
    entry: Json = {
        "id": name,
        "aliases": sorted({name, *supervisor.settings.source.other_aliases}),
        "tags": sorted(supervisor.settings.source.tags),
        "object": "model",
        "architecture": {"input_modalities": ["text", *instance.media_kinds], "output_modalities": ["text"]},
        "created": int(supervisor.totals.started),
        "owned_by": "paceline",
    }
    if instance.has_model_info:
        model = supervisor.model
        entry["meta"] = {
            "vocab_type": model.vocab_type,
            "n_vocab": model.n_vocab,
            "n_ctx": model.slot_context,
            "n_ctx_train": model.trained_context,
            "n_embd": model.width,
            "n_params": model.n_parameters,
            "size": model.size_bytes,
            "ftype": model.file_type,
        }
    return entry


def _router_fields(instance: Instance) -> Json:
    listing = instance.listing
    status: Json = {
        "value": _status_name(instance.status),
        "args": listing.arguments,
        "preset": listing.preset,
    }
    if instance.failure and instance.status is Status.UNLOADED:
        status |= {"failed": True, "exit_code": 1}
    return {
        "aliases": sorted(listing.settings.source.other_aliases),
        "status": status,
        "source": listing.source,
        "can_remove": False,
        **({"context_length": instance.supervisor.model.trained_context} if instance.has_model_info else {}),
    }


def _ollama_entry(instance: Instance) -> Json:
    """Ollama's clients expect every field, even if it is empty."""
    name, model = _name(instance), instance.supervisor.model
    details = dict.fromkeys(("parent_model", "family", "parameter_size", "quantization_level"), "")
    return {
        "name": name,
        "model": name,
        "type": "model",
        "capabilities": ["completion"] + ["multimodal"] * bool(model.media_kinds),
        **dict.fromkeys(("modified_at", "size", "digest", "description", "parameters"), ""),
        "tags": [""],
        "details": {"format": "gguf", "families": [""], **details},
    }
