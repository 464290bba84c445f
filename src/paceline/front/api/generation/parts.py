"""The parts of a message's content, which become one text. `media.py` has made any media into markers."""

import re
import secrets
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from paceline.core.errors import NotSupportedError, PacelineError, RequestError
from paceline.front.api.bodies import Body
from paceline.front.api.errors import Json
from paceline.front.chat.arguments import to_json
from paceline.front.chat.translation import LANGUAGE_FIELDS

MARKER = f"<__media_{secrets.token_hex(8)}_{{}}__>"  # It takes the medium's number.
MARKERS = re.compile(MARKER.format("([0-9]+)"))

_TEXT_TYPES = "text", "input_text", "output_text", "reasoning_text", "summary_text"
_MEDIA = re.compile("image|audio|video|file|document")
# While a message is converted, this key lists its unreadable parts. No client can have sent it.
_UNREAD = f"unread_{secrets.token_hex(8)}"


class Unread(NamedTuple):
    """A part that the model cannot be shown."""

    what: str  # completes "... was left out"
    refusal: PacelineError  # for a request that makes no sense without it


class Part(Body):
    type: str
    text: str | None = None
    refusal: str | None = None
    tool_name: str | None = None
    name: str | None = None

    @property
    def is_media(self) -> bool:
        return bool(_MEDIA.search(self.type))

    def as_text(self, unread: list[Unread]) -> str:
        """A part that cannot be read joins `unread`, and the model is told that it was there."""
        match self.type:
            case name if name in _TEXT_TYPES:
                text = self.text
            case "refusal":
                text = self.refusal
            case "tool_reference":  # this part names a tool that a tool search found
                text = self.tool_name or self.name
            case "unreadable_media":
                unread.append(
                    Unread(f"a part that cannot be read ({self.text})", RequestError(str(self.text)))
                )
                return "[attachment left out: it could not be read]"
            case other:
                unread.append(Unread(f"content of type {other}", _refusal_of_type(other)))
                media = _MEDIA.search(other)
                return f"[{media[0]} left out: this model cannot read it]" if media else ""
        if text is None:
            refusal = RequestError(f"content of type '{self.type}' needs its text")
            unread.append(Unread("a part with no text", refusal))
        return text or ""


def as_result(content: Any) -> Any:
    """Clients pass on whatever a tool returned. What is neither text nor a part is shown as JSON."""
    items = content if isinstance(content, list) else [content]
    if items and not any(map(_is_part, items)):
        return _as_text(content)
    return [item if _is_part(item) else {"type": "text", "text": _as_text(item)} for item in items]


def _is_part(item: Any) -> bool:
    """A tool's own data may have a `type` too, as each entry does in a listing of files."""
    match item:
        case {"type": str(name)} if all(isinstance(item.get(key), str | None) for key in Part.model_fields):
            if _MEDIA.search(name):
                keys = name, "source", "data", "image_url", "file_data", "file_id", "file_url"
                return any(map(item.get, keys)) or item.keys() <= {"type", "url"}
            if name == "resource":  # MCP's, which has a text or else base64
                return isinstance(item.get(name), dict) and "blob" in item[name]
            return "text" in item if name in _TEXT_TYPES else name in ("tool_reference", "search_result")
    return False


def flat(content: str | Iterable[Part], unread: list[Unread]) -> str:
    """As in llama-server, parts have a line break between them, but not beside a marker."""
    if isinstance(content, str):
        return content
    texts = [part.as_text(unread) for part in content]
    breaks = ["" if any(map(MARKERS.fullmatch, pair)) else "\n" for pair in pairwise(texts)]
    return "".join(text + after for text, after in zip(texts, [*breaks, ""], strict=False))


def content_of(content: str | Sequence[Part] | None) -> Json:
    """Returns a message's fields for this content. The message must then go through `without_unread`."""
    if content is None:
        refusal = RequestError("a message needs 'content'")
        return {"content": "", _UNREAD: [Unread("a message's missing content", refusal)]}
    unread: list[Unread] = []
    extras = [] if isinstance(content, str) else [part.model_extra or {} for part in content]
    languages = {field: extra[field] for extra in extras for field in LANGUAGE_FIELDS if field in extra}
    return {"content": flat(content, unread), **languages} | ({_UNREAD: unread} if unread else {})


def extend(message: Json, more: Json) -> None:
    """Adds more content, and any reasoning, to a message."""
    for key, value in more.items():
        if key == _UNREAD:
            message[key] = message.get(key, []) + value
        else:
            message[key] = "\n".join(filter(None, (message.get(key), str(value))))


def without_unread(messages: Sequence[Json], left_out: list[str]) -> Sequence[Json]:
    """Refuses a part that the question or the system prompt depends on. One in the history is left out."""
    roles = [message["role"] for message in messages]
    last_answer = max((at for at, role in enumerate(roles) if role == "assistant"), default=-1)
    last_question = max((at for at, role in enumerate(roles) if role == "user"), default=-1)
    n_opening = next((at for at, role in enumerate(roles) if role not in ("system", "developer")), len(roles))
    for at, message in enumerate(messages):
        is_question = last_answer < at == last_question and not (at and roles[at - 1] == "tool")
        for what, refusal in message.pop(_UNREAD, ()):
            if is_question or at < n_opening:
                raise refusal
            left_out.append(what)
    return messages


def call(call_id: str, name: str, arguments: object) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)


def _refusal_of_type(name: str) -> PacelineError:
    if not (media := _MEDIA.search(name)):
        return RequestError(f"content of type '{name}' is not supported")
    # Clients look for llama-server's words, and then go on without it.
    advice = " without its data and a projector (--mmproj)" if media[0] in ("image", "audio") else ""
    return NotSupportedError(
        f"{media[0]} input is not supported: content of type '{name}' cannot be read{advice}"
    )
