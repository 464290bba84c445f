"""An OpenAPI document of the routes and the bodies that they take."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from paceline.core.versions import VERSION
from paceline.front.api import embeddings, models, slots
from paceline.front.api.bodies import Body
from paceline.front.api.errors import Json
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
from paceline.front.api.generation.prompts import PromptBody
from paceline.front.api.generation.responses_input import ResponsesBody
from paceline.front.api.serving import ModelBody

# Each body maps to the routes that take it. An operation's id starts with the name of its route's function.
_BODIES: dict[type[Body], tuple[Callable[..., Any], ...]] = {
    completion.CompletionBody: (completion.complete,),
    PromptBody: (openai.complete_text,),
    infill.InfillBody: (infill.infill,),
    chat.ChatBody: (chat.complete_chat, chat.count_chat_tokens, rendering.apply_template),
    anthropic.MessagesBody: (anthropic.create_message, anthropic.count_message_tokens),
    ResponsesBody: (responses.create_response, responses.count_response_tokens),
    embeddings.EmbeddingsBody: (embeddings.embed, embeddings.embed_for_openai),
    embeddings.RerankBody: (embeddings.rerank,),
    tokens.TokenizeBody: (tokens.tokenize,),
    tokens.DetokenizeBody: (tokens.detokenize,),
    slots.FileBody: (slots.manage_slot,),
    ModelBody: (models.load_model, models.unload_model),
}
_ERRORS = {
    "4XX": "The request is wrong, is past a limit or lacks a key",
    "501": "It asks for what this server lacks, or has switched off",
    "503": "The same request may work later",
}


def operation_id(route: Any) -> str:
    return f"{route.name}{route.path}".replace("/", "-").replace("{", "").replace("}", "")


def document(app: FastAPI) -> Json:
    references, definitions = models_json_schema(
        [(body, "validation") for body in _BODIES], ref_template="#/components/schemas/{model}"
    )
    schemas = {
        route.__name__: references[body, "validation"] for body, routes in _BODIES.items() for route in routes
    }
    paths = app.openapi()["paths"]
    for operation in (operation for methods in paths.values() for operation in methods.values()):
        meanings = {"200": "JSON, or server-sent events if the request streams"} | _ERRORS
        operation["responses"] = {status: {"description": text} for status, text in meanings.items()}
        if schema := schemas.get(operation["operationId"].partition("-")[0]):
            operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
    info = {"title": "Paceline", "version": VERSION}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": definitions["$defs"]}}
