"""All of this package's routes. Each needs its model loaded and awake."""

from paceline.api.generation import chat, completion, openai, tokens

ROUTERS = (chat.router, completion.router, openai.router, tokens.router)
