"""Finding an earlier answer's reasoning, under whichever name a client sends it back."""

from collections.abc import Iterable, Sequence

from paceline.front.api.errors import Json
from paceline.front.api.generation.parts import Part, content_of

# DeepSeek's, vLLM's, Copilot's, Ollama's, OpenRouter's and LiteLLM's. One text may come under several.
FIELDS = (
    "reasoning_content",
    "reasoning",
    "reasoning_text",
    "thinking",
    "reasoning_details",
    "thinking_blocks",
)
_PART_TYPES = "thinking", "redacted_thinking", "reasoning", "reasoning_text"
_TEXT_KEYS = "thinking", "text", "reasoning", "content", "summary"


def answer_of(content: str | Sequence[Part], fields: Json | None) -> Json:
    """Returns `content_of` an assistant's message, with any reasoning in its parts or its other fields."""
    parts = [] if isinstance(content, str) else list(content)
    thoughts = [vars(part) | (part.model_extra or {}) for part in parts if part.type in _PART_TYPES]
    said = content if isinstance(content, str) else [part for part in parts if part.type not in _PART_TYPES]
    reasoning = _first_text(fields or {}, FIELDS) or _text_in(thoughts)
    return content_of(said) | ({"reasoning_content": reasoning} if reasoning else {})


def _first_text(fields: Json, keys: Iterable[str]) -> str:
    return next(filter(None, (_text_in(fields[key]) for key in keys if fields.get(key))), "")


def _text_in(value: object) -> str:
    if isinstance(value, list):
        return "".join(map(_text_in, value))
    if isinstance(value, dict):
        return _first_text(value, _TEXT_KEYS)
    return value if isinstance(value, str) else ""
