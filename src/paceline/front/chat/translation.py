"""Templates that translate, as TranslateGemma's does. Each question to one names two languages."""

from collections.abc import Mapping, Sequence
from typing import Any

from paceline.front.chat.conversation import Message

LANGUAGE_FIELDS = "source_lang_code", "target_lang_code"
USUAL_LANGUAGE = "en-GB"  # as in llama-server


def translates(source: str) -> bool:
    return all(field in source for field in LANGUAGE_FIELDS)


def _named_languages(message: Message, variables: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those that the request names. A message's own come before the template's variables."""
    named = {field: message.get(field) or variables.get(field) for field in LANGUAGE_FIELDS}
    return {field: language for field, language in named.items() if language}


def language_warnings(messages: Sequence[Message], variables: Mapping[str, Any]) -> list[str]:
    question = next((message for message in reversed(messages) if message["role"] == "user"), {})
    missing = [field for field in LANGUAGE_FIELDS if field not in _named_languages(question, variables)]
    return [f"'chat_template_kwargs' has no '{field}', so it is {USUAL_LANGUAGE}" for field in missing]


def with_languages(message: Message, variables: Mapping[str, Any]) -> Message:
    """Makes a question's text into the one part that such a template takes."""
    if message["role"] != "user" or not isinstance(message["content"], str):
        return message
    languages = dict.fromkeys(LANGUAGE_FIELDS, USUAL_LANGUAGE) | _named_languages(message, variables)
    return {**message, "content": [{"type": "text", "text": message["content"], **languages}]}
