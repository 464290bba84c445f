"""The parts of a message's content, of which a model here reads only text."""

import re
from collections.abc import Iterable, Sequence

from paceline.api.bodies import Body
from paceline.api.errors import Json
from paceline.core.errors import NotSupportedError, RequestError

_MEDIA = re.compile("image|audio|video|file|document")
_UNREAD = "paceline.unread"  # While a message is converted, this key lists the types of its unreadable parts.


class Part(Body):
    type: str
    text: str | None = None
    refusal: str | None = None
    tool_name: str | None = None
    name: str | None = None

    def as_text(self, unread: list[str]) -> str:
        """A part that cannot be read joins `unread`, and the model is told that it was there."""
        match self.type:
            case "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text":
                text = self.text
            case "refusal":
                text = self.refusal
            case "tool_reference":  # this part names a tool that a tool search found
                text = self.tool_name or self.name
            case other:
                unread.append(other)
                return (
                    f"[{media[0]} left out: this model reads only text]"
                    if (media := _MEDIA.search(other))
                    else ""
                )
        if text is None:
            raise RequestError(f"content of type '{self.type}' needs its text")
        return text


def flat(content: str | Iterable[Part], unread: list[str] | None = None) -> str:
    unread = [] if unread is None else unread
    return content if isinstance(content, str) else "\n".join(part.as_text(unread) for part in content)


def content_of(content: str | Iterable[Part]) -> Json:
    """Returns a message's fields for this content. The message must then go through `without_unread`."""
    unread: list[str] = []
    return {"content": flat(content, unread)} | ({_UNREAD: unread} if unread else {})


def without_unread(messages: Sequence[Json], left_out: list[str]) -> Sequence[Json]:
    """Refuses a part that the question itself depends on. One in the history or in a result is left out."""
    last_answer = max((at for at, one in enumerate(messages) if one["role"] == "assistant"), default=-1)
    last_question = max((at for at, one in enumerate(messages) if one["role"] == "user"), default=-1)
    for at, message in enumerate(messages):
        is_question = last_answer < at == last_question and not (at and messages[at - 1]["role"] == "tool")
        for kind in message.pop(_UNREAD, ()):
            if is_question or message["role"] in ("system", "developer"):
                raise _refusal(kind)
            left_out.append(f"content of type {kind}")
    return messages


def call(call_id: str, name: str, arguments: str | Json) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _refusal(kind: str) -> RequestError | NotSupportedError:
    message = f"content of type '{kind}' is not supported, only text"
    if media := _MEDIA.search(kind):  # Clients look for llama-server's words, and then go on without it.
        return NotSupportedError(f"{media[0]} input is not supported: {message}")
    return RequestError(message)
