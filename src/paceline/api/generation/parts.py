"""The parts of a message's content, which become one text. `media.py` has made any media into markers."""

import re
import secrets
from collections.abc import Iterable, Sequence
from itertools import pairwise

from paceline.api.bodies import Body
from paceline.api.errors import Json
from paceline.core.errors import NotSupportedError, RequestError

MARKER = f"<__media_{secrets.token_hex(8)}_{{}}__>"  # It takes the medium's number.
MARKERS = re.compile(MARKER.format("([0-9]+)"))

_MEDIA = re.compile("image|audio|video|file|document")
_UNREAD = "paceline.unread"  # While a message is converted, this key lists its unreadable parts.


class Part(Body):
    type: str
    text: str | None = None
    refusal: str | None = None
    tool_name: str | None = None
    name: str | None = None

    def as_text(self, unread: "list[Part]") -> str:
        """A part that cannot be read joins `unread`, and the model is told that it was there."""
        match self.type:
            case "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text":
                text = self.text
            case "refusal":
                text = self.refusal
            case "tool_reference":  # this part names a tool that a tool search found
                text = self.tool_name or self.name
            case "unreadable_media":
                unread.append(self)
                return "[attachment left out: it could not be read]"
            case other:
                unread.append(self)
                media = _MEDIA.search(other)
                return f"[{media[0]} left out: this model cannot read it]" if media else ""
        if text is None:
            raise RequestError(f"content of type '{self.type}' needs its text")
        return text


def flat(content: str | Iterable[Part], unread: list[Part] | None = None) -> str:
    """As in llama-server, parts have a line break between them, but not beside a marker."""
    if isinstance(content, str):
        return content
    texts = [part.as_text([] if unread is None else unread) for part in content]
    breaks = ["" if any(map(MARKERS.fullmatch, pair)) else "\n" for pair in pairwise(texts)]
    return "".join(text + after for text, after in zip(texts, [*breaks, ""], strict=False))


def content_of(content: str | Iterable[Part]) -> Json:
    """Returns a message's fields for this content. The message must then go through `without_unread`."""
    unread: list[Part] = []
    return {"content": flat(content, unread)} | ({_UNREAD: unread} if unread else {})


def without_unread(messages: Sequence[Json], left_out: list[str]) -> Sequence[Json]:
    """Refuses a part that the question itself depends on. One in the history or in a result is left out."""
    last_answer = max((at for at, one in enumerate(messages) if one["role"] == "assistant"), default=-1)
    last_question = max((at for at, one in enumerate(messages) if one["role"] == "user"), default=-1)
    for at, message in enumerate(messages):
        is_question = last_answer < at == last_question and not (at and messages[at - 1]["role"] == "tool")
        for part in message.pop(_UNREAD, ()):
            if is_question or message["role"] in ("system", "developer"):
                raise _refusal(part)
            left_out.append(
                f"a part that cannot be read ({part.text})"
                if part.type == "unreadable_media"
                else f"content of type {part.type}"
            )
    return messages


def call(call_id: str, name: str, arguments: str | Json) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _refusal(part: Part) -> RequestError | NotSupportedError:
    if part.type == "unreadable_media":
        return RequestError(str(part.text))
    if not (media := _MEDIA.search(part.type)):
        return RequestError(f"content of type '{part.type}' is not supported")
    # Clients look for llama-server's words, and then go on without it.
    advice = " without its data and a projector (--mmproj)" if media[0] in ("image", "audio") else ""
    return NotSupportedError(
        f"{media[0]} input is not supported: content of type '{part.type}' cannot be read{advice}"
    )
