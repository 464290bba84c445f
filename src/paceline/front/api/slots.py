"""What each slot is doing, and saving, restoring and erasing what it holds."""

import re

from fastapi import APIRouter, Request, Response

from paceline.core.errors import NotSupportedError, RequestError, UnavailableError
from paceline.core.events import SlotManaged
from paceline.core.requests import Generate, ManageSlot
from paceline.front.api.bodies import Body
from paceline.front.api.errors import Json
from paceline.front.api.generation.shapes import generation_settings, text_of
from paceline.front.api.owners import key_of
from paceline.front.api.pieces import JsonReply
from paceline.front.api.serving import DESCRIBES_MODEL, USES_MODEL, supervisor_of, while_connected
from paceline.front.supervisor.supervisor import Supervisor
from paceline.front.supervisor.ticket import Ticket

router = APIRouter()

_COUNT_NAMES = {"save": ("n_saved", "n_written"), "restore": ("n_restored", "n_read")}  # tokens, bytes
_WITH_CLIENT_TEXT = ("stop", "dry_sequence_breakers", "logit_bias")  # of the settings


class FileBody(Body):
    filename: str


@router.get("/slots", dependencies=DESCRIBES_MODEL)
async def list_slots(request: Request) -> Response:
    supervisor = supervisor_of(request)
    if not supervisor.settings.http.slots_route:
        raise NotSupportedError("this server was started with --no-slots")
    slots = [_slot(supervisor, slot) for slot in range(supervisor.model.n_slots)]
    if request.query_params.get("fail_on_no_slot") and all(slot["is_processing"] for slot in slots):
        raise UnavailableError("no slot available")
    return JsonReply(slots)


@router.post("/slots/{slot}", dependencies=USES_MODEL)
async def manage_slot(request: Request, slot: str) -> Json:
    supervisor = supervisor_of(request)
    order = await _read_order(request, supervisor, slot)
    with supervisor.submit(order) as ticket:
        done = await while_connected(request, ticket.result())
    assert isinstance(done, SlotManaged)
    if order.action == "erase":
        return {"id_slot": order.slot, "n_erased": done.n_tokens}
    counts = dict(zip(_COUNT_NAMES[order.action], (done.n_tokens, done.n_bytes), strict=True))
    timings = {f"{order.action}_ms": done.ms}
    return {"id_slot": order.slot, "filename": order.file_name, **counts, "timings": timings}


async def _read_order(request: Request, supervisor: Supervisor, slot: str) -> ManageSlot:
    if not supervisor.settings.prompt_cache.slot_folder:
        raise NotSupportedError("start the server with --slot-save-path to use this route")
    if not re.fullmatch("[0-9]{1,19}", slot):
        raise RequestError(f"there is no slot {slot}; they are numbered from 0")
    match request.query_params.get("action"):
        case "erase":
            return ManageSlot(int(slot), "erase", key=key_of(request))
        case "save" | "restore" as action:
            return ManageSlot(int(slot), action, (await FileBody.read(request)).filename, key_of(request))
    raise RequestError("'action' must be save, restore or erase")


def _slot(supervisor: Supervisor, slot: int) -> Json:
    """Describes a slot. An idle slot still shows its last request."""
    model, ticket = supervisor.model, supervisor.latest_by_slot.get(slot)
    is_busy = bool(ticket and ticket.admission and ticket.status.has_slot and ticket.admission.slot == slot)
    state = {"id": slot, "n_ctx": model.slot_context, "speculative": model.max_draft_length > 0}
    return state | {"is_processing": is_busy} | (_progress(supervisor, ticket, is_busy) if ticket else {})


def _progress(supervisor: Supervisor, ticket: Ticket, is_busy: bool) -> Json:
    admission = ticket.admission
    assert admission and isinstance(ticket.request, Generate)
    limit, n_generated = ticket.request.max_tokens, len(ticket.tokens)
    n_read = admission.n_prompt if n_generated else ticket.progress.n_processed if ticket.progress else 0
    next_token = {
        "has_next_token": is_busy,
        "has_new_line": "\n" in text_of(ticket.tokens),
        "n_remain": -1 if limit is None or not is_busy else limit - n_generated,
        "n_decoded": n_generated,
    }
    plan = ticket.plan if is_busy else None
    settings = generation_settings(ticket.request)
    return {
        "id_task": ticket.id,
        "n_prompt_tokens": admission.n_prompt,
        "n_prompt_tokens_processed": max(n_read - admission.n_cached, 0),
        "n_prompt_tokens_cache": admission.n_cached,
        "params": {name: value for name, value in settings.items() if name not in _WITH_CLIENT_TEXT},
        "next_token": [next_token],
        "plan": plan
        and {
            "draft_length": plan.length,
            "drafter": plan.drafter,
            "reason": plan.reason.name.lower(),
            "why": plan.reason.value,
        },
    }
