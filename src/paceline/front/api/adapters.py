"""Routes for the LoRA adapters' scales, which apply to requests that give none of their own."""

from fastapi import APIRouter, Request
from pydantic import TypeAdapter, ValidationError

from paceline.core.errors import RequestError
from paceline.front.api.bodies import Body
from paceline.front.api.errors import Json
from paceline.front.api.serving import DESCRIBES_MODEL, supervisor_of

router = APIRouter(dependencies=DESCRIBES_MODEL)


class Scale(Body):
    id: int = -1
    scale: float = 0.0


@router.get("/lora-adapters")
async def list_adapters(request: Request) -> list[Json]:
    supervisor = supervisor_of(request)
    pairs = zip(supervisor.settings.loading.adapters, supervisor.adapter_scales, strict=True)
    return [
        {"id": index, "path": str(adapter.path), "scale": scale, "task_name": "", "prompt_prefix": ""}
        for index, (adapter, scale) in enumerate(pairs)
    ]


@router.post("/lora-adapters")
async def scale_adapters(request: Request) -> Json:
    """As in llama-server, an adapter that is left out is switched off, and an unknown id is ignored."""
    try:
        given = {each.id: each.scale for each in TypeAdapter(list[Scale]).validate_json(await request.body())}
    except ValidationError:
        raise RequestError('the body must be a list such as [{"id": 0, "scale": 0.5}]') from None
    supervisor = supervisor_of(request)
    supervisor.adapter_scales = tuple(
        given.get(index, 0.0) for index in range(len(supervisor.adapter_scales))
    )
    return {"success": True}
