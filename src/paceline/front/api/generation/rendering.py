"""`/apply-template`: the prompt that a body of any of the three chat APIs would use."""

from typing import Any

from fastapi import APIRouter, Request

from paceline.core.media import NATIVE_MARKER
from paceline.front.api.bodies import Body
from paceline.front.api.errors import Json
from paceline.front.api.generation.anthropic import MessagesBody
from paceline.front.api.generation.chat import ChatBody
from paceline.front.api.generation.plans import plan
from paceline.front.api.generation.responses_input import ResponsesBody
from paceline.front.api.generation.shapes import warnings_field
from paceline.front.api.generation.turns import TurnBody

router = APIRouter()


class _Signs(Body):
    """What tells one API's body from another's. Whether it is valid is for that API to say."""

    may_hold_a_history = True

    input: Any = None
    messages: Any = None
    system: Any = None
    tools: Any = None

    def kind(self, request: Request) -> type[TurnBody]:
        if self.messages is None and self.input is not None:
            return ResponsesBody
        return MessagesBody if "anthropic-version" in request.headers or self._is_anthropics else ChatBody

    @property
    def _is_anthropics(self) -> bool:
        messages, tools = _objects(self.messages), _objects(self.tools)
        if any("function" in tool for tool in tools) or any("tool_calls" in one for one in messages):
            return False
        blocks = (block for message in messages for block in _objects(message.get("content")))
        return (
            self.system is not None
            or any("input_schema" in tool for tool in tools)
            or any(block.get("type") in ("tool_use", "tool_result") for block in blocks)
        )


@router.post("/apply-template")
async def apply_template(request: Request) -> Json:
    body = await (await _Signs.read(request)).kind(request).read(request)
    planned = await plan(request, body)
    prompt = "".join(part if isinstance(part, str) else NATIVE_MARKER for part in planned.prompt)
    return {"prompt": prompt, **warnings_field([*body.warnings, *planned.repairs])}


def _objects(listed: Any) -> list[Json]:
    return [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
