"""All of this package's routes. Each needs its model loaded and awake."""

from paceline.front.api.generation import (
    anthropic,
    chat,
    completion,
    infill,
    openai,
    rendering,
    responses,
    tokens,
)

ROUTERS = tuple(
    module.router for module in (anthropic, chat, completion, infill, openai, rendering, responses, tokens)
)
